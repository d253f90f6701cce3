#!lua flags=no-writes

-- For each id that has a record, expired or not: the id, and then the record and its details, or if
-- a 0 follows the id only their size.
local found = {}
for at = 1, #ARGV, 2 do
  local id = ARGV[at]
  local record, details = unpack(redis.call('HMGET', bucket_of(id), id, details_field(id)))
  if record then
    details = details or ''
    found[#found + 1] = ARGV[at + 1] == '1' and {id, record, details} or {id, #record + #details}
  end
end
return found
