#!lua

-- For each id, record and details: replaces what the key holds. An empty record deletes it.
for at = 1, #ARGV, 3 do
  local id, record, details = unpack(ARGV, at, at + 2)
  local old = redis.call('HGET', bucket_of(id), id)
  if old then
    redis.call('ZREM', shard .. 'open:' .. org_of(old), id)
    unlist_finished(id, old)
    forget(id)
  end
  if #record > 0 then
    local org, _, state, _, _, ends_at = org_of(record), struct.unpack(HEAD, record)
    keep(id, id, record)
    if #details > 0 then
      keep(id, details_field(id), details)
    end
    redis.call('ZADD', shard .. (state == UNFINISHED and 'open:' or 'done:') .. org, ends_at, id)
    if state ~= UNFINISHED then
      local by_time, entry = place_in_time(id, record)
      redis.call('ZADD', by_time, 0, entry)
      redis.call('ZADD', shard .. 'due', 'LT', ends_at, org)
    end
    if state == FAILED then
      redis.call('ZADD', shard .. 'failed:' .. org, ends_at, id)
    end
  end
end
return {1}
