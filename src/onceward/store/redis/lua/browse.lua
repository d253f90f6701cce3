#!lua flags=no-writes

-- An org's newest keys in a state. Unfinished keys are kept in the order of their leases, so the
-- newest by start are picked from those whose leases end last. That bounds the server's pause.
local MAX_UNFINISHED = 10000
local org, state, limit = ARGV[1], ARGV[2], tonumber(ARGV[3])
local unfinished = state == 'running' or state == 'unknown'
local set, lowest, highest = range_of(org, state)
local wanted = unfinished and math.max(limit, MAX_UNFINISHED) or limit

local found = {}
for place, id in ipairs(redis.call('ZRANGE', set, highest, lowest, 'BYSCORE', 'REV', 'LIMIT', 0, wanted)) do
  local record = redis.call('HGET', bucket_of(id), id)
  local _, _, started_at = struct.unpack(HEAD, record)
  found[place] = {started_at = started_at, row = listed(id, record)}
end
if unfinished then
  table.sort(found, function(a, b) return a.started_at > b.started_at end)
end
local rows = {}
for place = 1, math.min(limit, #found) do
  rows[place] = found[place].row
end
return rows
