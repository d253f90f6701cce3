#!lua flags=allow-oom

-- Deletes up to ARGV[1] counters of expired buckets, and gives how many went.
local limit, swept, due = tonumber(ARGV[1]), 0, shard .. 'tallies-due'
for _, bucket in ipairs(redis.call('ZRANGE', due, '-inf', now, 'BYSCORE', 'LIMIT', 0, limit)) do
  for _, name in ipairs(redis.call('HKEYS', shard .. bucket)) do
    if swept == limit then
      return swept
    end
    swept = swept + redis.call('HDEL', shard .. bucket, name)
    note_change('tallies', bucket, name)
  end
  redis.call('ZREM', due, bucket)
end
return swept
