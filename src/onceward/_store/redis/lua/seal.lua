#!lua flags=allow-oom

-- Seals a shard with the note in ARGV[1], or with no arguments opens it.
if ARGV[1] then
  return redis.call('HSET', KEYS[1] .. 'clock', 'seal', ARGV[1], 'draining', ARGV[2])
end
return redis.call('HDEL', KEYS[1] .. 'clock', 'seal', 'draining')
