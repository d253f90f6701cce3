#!lua flags=no-writes

-- An org's keys with one id prefix. A popular text has many, so they are read a few at a time.
local ID_BYTES = 16
local org, bucket, limit = ARGV[1], bucket_of(ARGV[2]), tonumber(ARGV[3])
local rows, seen, cursor = {}, {}, '0'
repeat
  local page = redis.call('HSCAN', bucket, cursor)
  cursor = page[1]
  for at = 1, #page[2], 2 do
    local id, record = page[2][at], page[2][at + 1]
    if #id == ID_BYTES and #rows < limit and not seen[id] and org_of(record) == org then
      local _, state, _, _, ends_at = struct.unpack(HEAD, record)
      seen[id] = true
      if not is_expired(state, ends_at) then
        rows[#rows + 1] = listed(id, record)
      end
    end
  end
until cursor == '0' or #rows == limit
return rows
