#!lua flags=allow-oom

-- Seals a shard with the note in ARGV[1], or with no arguments opens it.
if ARGV[1] then
  redis.call('HSET', KEYS[1] .. 'clock', 'seal', ARGV[1], 'draining', ARGV[2])
else
  redis.call('HDEL', KEYS[1] .. 'clock', 'seal', 'draining')
end
return 1
