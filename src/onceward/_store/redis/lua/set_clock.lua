#!lua flags=allow-oom

return redis.call('HSET', KEYS[1] .. 'clock', 'offset_ms', ARGV[1], 'frozen_at', ARGV[2])
