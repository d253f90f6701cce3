#!lua flags=allow-oom

-- Adds a document to its org's list and to its subject's.
redis.call('LPUSH', KEYS[1] .. ARGV[2], ARGV[1])
redis.call('LPUSH', KEYS[1] .. ARGV[3], ARGV[1])
redis.call('INCR', KEYS[1] .. 'changes')
