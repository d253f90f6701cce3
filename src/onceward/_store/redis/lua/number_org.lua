#!lua flags=allow-oom

-- A number for an org, which no other has and which does not change.
local orgs = KEYS[1] .. 'copy:orgs'
redis.call('HSETNX', orgs, ARGV[1], redis.call('HLEN', orgs))
return tonumber(redis.call('HGET', orgs, ARGV[1]))
