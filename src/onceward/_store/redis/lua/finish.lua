#!lua flags=allow-oom

-- For each completion: 1 if its owner has the key, which is now finished, or else 0.
-- A full server takes it all the same, because the work has already happened.
local answers, closed, first_expiry = {}, {}, {}
local done, failed, done_by_time, failed_by_time = {}, {}, {}, {}
local finished_now = struct.pack('>d', now)

local function expire_steps(prefix, expiry)
  local bucket = bucket_of(prefix)
  for _, id in ipairs(redis.call('HKEYS', bucket)) do
    if #id == 16 and string.sub(id, 1, #prefix) == prefix then
      local step = redis.call('HGET', bucket, id)
      local owner, state, started_at, finished_at, ends_at = struct.unpack(HEAD, step)
      local org = org_of(step)
      if state == UNFINISHED then
        redis.call('ZREM', shard .. 'open:' .. org, id)
        forget(id)
      elseif not is_expired(state, ends_at) then
        local head = struct.pack(HEAD, owner, state, started_at, finished_at, expiry)
        keep(id, id, head .. string.sub(step, BODY_AT))
        redis.call('ZADD', shard .. 'done:' .. org, expiry, id)
        if state == FAILED then
          redis.call('ZADD', shard .. 'failed:' .. org, expiry, id)
        end
        first_expiry[org] = math.min(expiry, first_expiry[org] or expiry)
      end
    end
  end
end

local steps_to_expire = {}
for place, completion in ipairs(ARGV) do
  local id, owner, retention_ms, is_error, has_details, steps_length, details_length, steps_at =
    struct.unpack('>c16c8dBBBI4', completion)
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
      local details_at = steps_at + steps_length
      local outcome_at = details_at + details_length
      local head = struct.pack(HEAD, owner, is_error == 1 and FAILED or DONE, started_at, now, expiry)
      local record = head .. string.sub(old, BODY_AT) .. string.sub(completion, outcome_at)
      keep(id, id, record)
      if has_details == 1 then
        keep(id, details_field(id), string.sub(completion, details_at, outcome_at - 1))
      end
      if steps_length > 0 then
        steps_to_expire[string.sub(completion, steps_at, details_at - 1)] = expiry
      end
      gather(closed, org, id)
      gather(done, org, expiry, id)
      gather(is_error == 1 and failed_by_time or done_by_time, org, '0', finished_now .. id)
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
apply('ZADD', 'by_time:done:', done_by_time)
apply('ZADD', 'by_time:failed:', failed_by_time)
for prefix, expiry in pairs(steps_to_expire) do
  expire_steps(prefix, expiry)
end
for org, expiry in pairs(first_expiry) do
  redis.call('ZADD', shard .. 'due', 'LT', expiry, org)
end
return answers
