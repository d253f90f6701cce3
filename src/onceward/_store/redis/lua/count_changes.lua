#!lua flags=no-writes

return tonumber(redis.call('GET', KEYS[1] .. 'changes') or 0)
