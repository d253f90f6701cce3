#!lua flags=allow-oom

-- Replaces the details of an unfinished key that this owner holds. Gives 1 if there was one.
local id, owner, details_at = struct.unpack('>c16c8', ARGV[1])
local record = redis.call('HGET', bucket_of(id), id)
if not record then
  return 0
end
local holder, state = struct.unpack(HEAD, record)
if holder ~= owner or state ~= UNFINISHED then
  return 0
end
keep(id, details_field(id), string.sub(ARGV[1], details_at))
return 1
