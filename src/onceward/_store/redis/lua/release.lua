#!lua flags=allow-oom

-- Forgets unfinished keys that these owners hold. Gives 1 for each that there was, or else 0.
local answers = {}
for place, held in ipairs(ARGV) do
  local id, owner = struct.unpack('>c16c8', held)
  local record = redis.call('HGET', bucket_of(id), id)
  answers[place] = 0
  if record then
    local holder, state = struct.unpack(HEAD, record)
    if holder == owner and state == UNFINISHED then
      redis.call('ZREM', shard .. 'open:' .. org_of(record), id)
      forget(id)
      answers[place] = 1
    end
  end
end
return answers
