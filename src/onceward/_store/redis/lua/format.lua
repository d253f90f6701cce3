-- The store's format version, its number of shards, and the oldest version that may still use it.
-- A new store takes those in ARGV[1], and so does an older one with as many shards, since every
-- format reads the records of those before it.
local name = KEYS[1] .. 'version'
local found = redis.call('GET', name)
if found then
  local version, shards = string.match(found, '^(%d+) (%d+)')
  local our_version, our_shards = string.match(ARGV[1], '^(%d+) (%d+)')
  if shards ~= our_shards or tonumber(version) >= tonumber(our_version) then
    return found
  end
end
redis.call('SET', name, ARGV[1])
return ARGV[1]
