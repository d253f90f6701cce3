#!lua

-- For each name, document, org's list and subject's list: adds the change unless it has been, and
-- keeps its place in the org's list.
local shard = KEYS[1]
for at = 1, #ARGV, 4 do
  local name, document, of_org, of_subject = unpack(ARGV, at, at + 3)
  if redis.call('HEXISTS', shard .. 'copy:places', name) == 0 then
    redis.call('INCR', shard .. 'changes')
    redis.call('LPUSH', shard .. of_subject, document)
    redis.call('HSET', shard .. 'copy:places', name, redis.call('LPUSH', shard .. of_org, document))
  end
end
return 1
