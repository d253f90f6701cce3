#!lua flags=allow-oom

-- Format 1 kept no order of time. Adds some of its keys to that, and gives the cursor to go on from.
local org = ARGV[1]
local done = shard .. 'done:' .. org
local ordered = redis.call('ZCARD', shard .. 'by_time:done:' .. org)
  + redis.call('ZCARD', shard .. 'by_time:failed:' .. org)
if ordered >= redis.call('ZCARD', done) then
  return '0'
end
local page = redis.call('ZSCAN', done, ARGV[2], 'COUNT', 1000)
for at = 1, #page[2], 2 do
  local id = page[2][at]
  local set, entry = place_in_time(id, redis.call('HGET', bucket_of(id), id))
  redis.call('ZADD', set, 0, entry)
end
return page[1]
