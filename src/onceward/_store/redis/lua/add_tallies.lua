#!lua flags=allow-oom

-- ARGV holds a bucket, a name, an amount and an expiry (empty for never) for each counter.
for at = 1, #ARGV, 4 do
  redis.call('HINCRBY', shard .. ARGV[at], ARGV[at + 1], ARGV[at + 2])
  note_change('tallies', ARGV[at], ARGV[at + 1])
  if ARGV[at + 3] ~= '' then
    redis.call('ZADD', shard .. 'tallies-due', ARGV[at + 3], ARGV[at])
  end
end
