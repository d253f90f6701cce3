#!lua flags=allow-oom

-- Forgets a key that this owner holds. Gives 1 if there was one.
local id, owner, even_if_done = struct.unpack('>c16c8B', ARGV[1])
local record = redis.call('HGET', bucket_of(id), id)
if not record then
  return 0
end
local holder, state, _, _, ends_at = struct.unpack(HEAD, record)
if holder ~= owner or is_expired(state, ends_at) then
  return 0
elseif state == UNFINISHED then
  redis.call('ZREM', shard .. 'open:' .. org_of(record), id)
elseif even_if_done == 1 then
  unlist_finished(id, record)
else
  return 0
end
return redis.call('HDEL', bucket_of(id), id)
