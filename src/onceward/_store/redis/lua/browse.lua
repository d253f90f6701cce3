#!lua flags=no-writes

-- Looks at a bounded number of an org's finished keys, from below one entry down to another.
-- Gives the entry that it stopped at, or '' at the end, and then those keys that hold a needle.
local MOST_LOOKED_AT = 2000
local set, below, lowest, limit = shard .. ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])

local function holds_needle(row)
  for at = 5, #ARGV do
    if string.find(row, ARGV[at], 1, true) then
      return true
    end
  end
  return #ARGV < 5
end

local wanted = #ARGV < 5 and math.min(limit, MOST_LOOKED_AT) or MOST_LOOKED_AT
local entries = redis.call('ZRANGE', set, '(' .. below, '[' .. lowest, 'BYLEX', 'REV', 'LIMIT', 0, wanted)
local reply = {#entries == wanted and entries[wanted] or ''}
for _, entry in ipairs(entries) do
  local id = string.sub(entry, 9)
  local record = redis.call('HGET', bucket_of(id), id)
  local _, state, _, _, ends_at = struct.unpack(HEAD, record)
  local row = listed(id, record)
  if not is_expired(state, ends_at) and holds_needle(row) then
    reply[#reply + 1] = row
    if #reply > limit then
      reply[1] = entry
      break
    end
  end
end
return reply
