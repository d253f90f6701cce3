#!lua flags=allow-oom

-- For each completion: 1 if its owner has the key, which is now finished, or else 0.
-- A full server takes it all the same, because the work has already happened.
local answers, closed, done, failed, first_expiry = {}, {}, {}, {}, {}
for place, completion in ipairs(ARGV) do
  local id, owner, retention_ms, is_error, outcome_at = struct.unpack('>c16c8dB', completion)
  local bucket = bucket_of(id)
  local old = redis.call('HGET', bucket, id)
  answers[place] = 0
  if old then
    local holder, state, started_at, _, ends_at = struct.unpack(HEAD, old)
    if holder == owner and not is_expired(state, ends_at) then
      answers[place] = 1
    end
    if holder == owner and state == UNFINISHED then
      local org, expiry = org_of(old), now + retention_ms
      local head = struct.pack(HEAD, owner, is_error == 1 and FAILED or DONE, started_at, now, expiry)
      local record = head .. string.sub(old, BODY_AT) .. string.sub(completion, outcome_at)
      redis.call('HSET', bucket, id, record)
      gather(closed, org, id)
      gather(done, org, expiry, id)
      if is_error == 1 then
        gather(failed, org, expiry, id)
      end
      first_expiry[org] = math.min(expiry, first_expiry[org] or expiry)
    end
  end
end
apply('ZREM', 'open:', closed)
apply('ZADD', 'done:', done)
apply('ZADD', 'failed:', failed)
for org, expiry in pairs(first_expiry) do
  redis.call('ZADD', shard .. 'due', 'LT', expiry, org)
end
return answers
