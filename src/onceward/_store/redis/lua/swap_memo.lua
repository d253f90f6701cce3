#!lua flags=allow-oom

-- Replaces a copy's memo, ARGV[1], by ARGV[2]. Gives 0 if somebody else has replaced it.
local memo = redis.call('GET', KEYS[1] .. 'copy') or ''
if memo ~= ARGV[1] and memo ~= ARGV[2] then
  return 0
end
redis.call('SET', KEYS[1] .. 'copy', ARGV[2])
return 1
