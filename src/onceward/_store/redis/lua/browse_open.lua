#!lua flags=no-writes

-- Some of an org's running or unknown keys, in the order of their leases.
local set, lowest, highest = range_of(ARGV[1], ARGV[2])
local rows = {}
for place, id in ipairs(redis.call('ZRANGE', set, lowest, highest, 'BYSCORE', 'LIMIT', ARGV[3], ARGV[4])) do
  rows[place] = listed(id, redis.call('HGET', bucket_of(id), id))
end
return rows
