#!lua flags=allow-oom

-- Deletes up to ARGV[1] expired keys, and gives how many went.
local limit, swept, due = tonumber(ARGV[1]), 0, shard .. 'due'
while swept < limit do
  local org = redis.call('ZRANGE', due, '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not org then
    break
  end
  local done = shard .. 'done:' .. org
  local ids = redis.call('ZRANGE', done, '-inf', now, 'BYSCORE', 'LIMIT', 0, limit - swept)
  if #ids > 0 then
    for _, id in ipairs(ids) do
      redis.call('ZREM', place_in_time(id, redis.call('HGET', bucket_of(id), id)))
      forget(id)
    end
    redis.call('ZREMRANGEBYRANK', done, 0, #ids - 1)
    redis.call('ZREM', shard .. 'failed:' .. org, unpack(ids))
    swept = swept + #ids
  end
  local next_expiry = redis.call('ZRANGE', done, 0, 0, 'WITHSCORES')[2]
  if next_expiry then
    redis.call('ZADD', due, next_expiry, org)
  else
    redis.call('ZREM', due, org)
  end
end
return swept
