#!lua flags=allow-oom

-- Adds a document to its org's list and to its subject's.
note_change('changes', ARGV[2], redis.call('LPUSH', shard .. ARGV[2], ARGV[1]))
redis.call('LPUSH', shard .. ARGV[3], ARGV[1])
redis.call('INCR', shard .. 'changes')
