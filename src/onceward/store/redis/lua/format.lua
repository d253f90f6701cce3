-- The store's format version and number of shards. A new store takes those in ARGV[1].
local name = KEYS[1] .. 'version'
local found = redis.call('GET', name)
if not found then
  redis.call('SET', name, ARGV[1])
end
return found or ARGV[1]
