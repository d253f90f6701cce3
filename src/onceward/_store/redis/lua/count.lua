#!lua flags=no-writes

local count = redis.call('ZCOUNT', range_of(ARGV[1], ARGV[2]))
if ARGV[2] == 'done' then
  return count - redis.call('ZCOUNT', range_of(ARGV[1], 'failed'))
end
return count
