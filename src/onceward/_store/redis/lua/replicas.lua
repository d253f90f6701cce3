#!lua flags=allow-oom

-- How many replicas a single server should have. Redis forgets one whose link is lost, which is
-- just when it matters, so the most that were seen is kept here.
local name = KEYS[1]
local linked, syncs, history, promoted_from = tonumber(ARGV[1]), ARGV[2], ARGV[3], ARGV[4]
local kept = redis.call('HMGET', name, 'count', 'syncs', 'history')
local count = tonumber(kept[1]) or 0
if kept[3] == promoted_from then
  count = 0 -- This server was one of those replicas.
elseif syncs ~= '0' and syncs ~= kept[2] then
  count = math.max(count, 1) -- One has been here since the last look, though it may have left.
end
count = math.max(count, linked)
local changed = tostring(count) ~= kept[1] or syncs ~= kept[2] or history ~= kept[3]
if changed and (count > 0 or kept[1]) then
  redis.call('HSET', name, 'count', count, 'syncs', syncs, 'history', history)
end
return count
