#!lua flags=no-writes

-- For each id, how many fields of its bucket belong to other ids.
local answers = {}
for place, id in ipairs(ARGV) do
  local bucket = bucket_of(id)
  local own = redis.call('HEXISTS', bucket, id) + redis.call('HEXISTS', bucket, details_field(id))
  answers[place] = redis.call('HLEN', bucket) - own
end
return answers
