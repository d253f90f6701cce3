#!lua flags=allow-oom

-- With 1, has the scripts note what they change. With 0, stops that and deletes the named notes.
if ARGV[1] == '1' then
  redis.call('HSET', KEYS[1] .. 'clock', 'tracked', 1)
  return 1
end
redis.call('HDEL', KEYS[1] .. 'clock', 'tracked')
for at = 2, #ARGV do
  redis.call('UNLINK', KEYS[1] .. ARGV[at])
end
return 1
