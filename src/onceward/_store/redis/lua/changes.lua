#!lua flags=no-writes

-- Positions count from the list's oldest end, so new changes do not move them.
local list, before, limit = KEYS[1] .. ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local length = redis.call('LLEN', list)
local newest = before > 0 and math.min(before - 1, length) or length
local first = length - newest
return {newest, redis.call('LRANGE', list, first, first + limit - 1)}
