-- The store's time in milliseconds: the server's own, unless a test has moved it.
local shard = KEYS[1]
local clock = redis.call('HMGET', shard .. 'clock', 'offset_ms', 'frozen_at')
local now = tonumber(clock[2])
if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000) + (clock[1] or 0)
end
