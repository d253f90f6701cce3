#!lua flags=allow-oom

-- Replaces the outcome and details of a finished key of this owner's. Gives 1 if there was one.
local id, owner, details, outcome_at = struct.unpack('>c16c8I4c0', ARGV[1])
local record = redis.call('HGET', bucket_of(id), id)
if not record then
  return 0
end
local holder, state = struct.unpack(HEAD, record)
if holder ~= owner or state == UNFINISHED then
  return 0
end
local rewritten = without_outcome(record) .. string.sub(ARGV[1], outcome_at)
keep(id, id, rewritten, details_field(id), details)
return 1
