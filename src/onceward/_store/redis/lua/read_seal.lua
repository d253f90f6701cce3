#!lua flags=no-writes

return redis.call('HMGET', KEYS[1] .. 'clock', 'seal', 'draining')
