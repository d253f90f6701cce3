#!lua flags=allow-oom

-- For each lease: 1 if its owner still holds the unfinished key and its end has moved, or else 0.
local answers, moved = {}, {}
for place, lease in ipairs(ARGV) do
  local id, owner, lease_ms = struct.unpack('>c16c8d', lease)
  local bucket = bucket_of(id)
  local old = redis.call('HGET', bucket, id)
  answers[place] = 0
  if old then
    local holder, state, started_at = struct.unpack(HEAD, old)
    if holder == owner and state == UNFINISHED then
      local head = struct.pack(HEAD, owner, UNFINISHED, started_at, 0, now + lease_ms)
      keep(id, id, head .. string.sub(old, BODY_AT))
      gather(moved, org_of(old), now + lease_ms, id)
      answers[place] = 1
    end
  end
end
apply('ZADD', 'open:', moved)
return answers
