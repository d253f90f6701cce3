#!lua flags=allow-oom

-- Runs plain commands on names in this shard. Before each in ARGV stands its number of words.
local replies, at = {}, 1
while at <= #ARGV do
  local last = at + ARGV[at]
  replies[#replies + 1] = redis.call(ARGV[at + 1], KEYS[1] .. ARGV[at + 2], unpack(ARGV, at + 3, last))
  at = last + 1
end
return replies
