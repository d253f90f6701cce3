-- With no flags, a full server still replays, and refuses only at the first write of a new claim.

-- For each claim: 1 if its owner now holds the key, or else the record in its way, or in a list
-- the note of a seal that lets only steps begin.
local answers, opened = {}, {}
for place, claim in ipairs(ARGV) do
  local id, owner, replaces_lapsed, replaces_done, lease_ms, details, body_at =
    struct.unpack('>c16c8c8c8dI4c0', claim)
  local bucket = bucket_of(id)
  local old = redis.call('HGET', bucket, id)
  local free, was_finished, started_at = true, false, now
  answers[place] = 1
  if old then
    local holder, state, first_started_at, _, ends_at = struct.unpack(HEAD, old)
    was_finished = state ~= UNFINISHED
    if was_finished then
      free = ends_at <= now or holder == replaces_done
    else
      free = ends_at <= now and holder == replaces_lapsed
      started_at = first_started_at
    end
    if not free and holder ~= owner then
      answers[place] = shown(id, old)
    end
  end
  if free and seal and not string.find((struct.unpack('>Hc0', claim, body_at + 12)), '/steps$') then
    answers[place] = {clock[3]}
  elseif free then
    local lease_ends_at = now + lease_ms
    local head = struct.pack(HEAD, owner, UNFINISHED, started_at, 0, lease_ends_at)
    local record = head .. string.sub(claim, body_at)
    if old or #details > 0 then
      keep(id, id, record, details_field(id), details)
    else
      keep(id, id, record)
    end
    if was_finished then
      unlist_finished(id, old)
    end
    gather(opened, org_of(record), lease_ends_at, id)
  end
end
apply('ZADD', 'open:', opened)
return answers
