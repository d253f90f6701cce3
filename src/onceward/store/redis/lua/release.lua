#!lua flags=allow-oom

-- Forgets an unfinished key that this owner holds. Gives 1 if there was one.
local id, owner = struct.unpack('>c16c8', ARGV[1])
local record = redis.call('HGET', bucket_of(id), id)
if not record then
  return 0
end
local holder, state = struct.unpack(HEAD, record)
if holder ~= owner or state ~= UNFINISHED then
  return 0
end
redis.call('ZREM', shard .. 'open:' .. org_of(record), id)
forget(id)
return 1
