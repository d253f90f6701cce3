-- The store's time in milliseconds: the server's own, unless a test has moved it.
local shard = KEYS[1]
local clock = redis.call('HMGET', shard .. 'clock', 'offset_ms', 'frozen_at', 'seal', 'draining', 'tracked')
-- The seal is kept with the clock, which every script reads anyway.
local seal = not past_seal and clock[3] and redis.error_reply('SEALED ' .. clock[3])
if seal and clock[4] == '0' then
  return seal
end
local now = tonumber(clock[2])
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000) + (clock[1] or 0)
end

-- While the store is being copied, says where a table has changed: in which hash or list, and where.
local function note_change(what, name, field)
  if clock[5] then
    redis.call('XADD', shard .. 'copy:' .. what, '*', name, field)
  end
end
