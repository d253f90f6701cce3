#!lua flags=no-writes

local id = ARGV[1]
local record = redis.call('HGET', bucket_of(id), id)
if not record then
  return false
end
local _, state, _, _, ends_at = struct.unpack(HEAD, record)
return not is_expired(state, ends_at) and shown(id, record)
