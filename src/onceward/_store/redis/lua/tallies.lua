#!lua flags=no-writes

local buckets = {}
for place, bucket in ipairs(ARGV) do
  buckets[place] = redis.call('HGETALL', KEYS[1] .. bucket)
end
return buckets
