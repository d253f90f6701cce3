-- A shard holds:
--   k:<id prefix>  a hash of records by id. One key's text shares it in every scope.
--                  A record's details, if it has any, are under its id and a +.
--   open:<org>     the ids of unfinished keys, by the end of their lease
--   done:<org>     the ids of finished keys, by expiry
--   failed:<org>   those of them whose outcome is an error
--   by_time:done:<org>, by_time:failed:<org>   when each finished and its id, in order of bytes
--   due            orgs, by a time no later than their first expiry
-- Nothing has a TTL: the store's clock decides, and a sweep deletes.
--
-- A record is HEAD: owner, state, started_at, finished_at, and the end of its lease or its expiry.
-- Then come LENGTHS, the org, label, fingerprint and credentials, and once finished the outcome.
local HEAD, BODY_AT = '>c8Bddd', 34
local LENGTHS, ORG_LENGTH_AT, TEXTS_AT = '>I4I4I4H', 46, 48
local UNFINISHED, DONE, FAILED = 0, 1, 2

local function bucket_of(id)
  return shard .. 'k:' .. string.sub(id, 1, 6)
end

local function org_of(record)
  return (struct.unpack('>Hc0', record, ORG_LENGTH_AT))
end

local function is_expired(state, ends_at)
  return state ~= UNFINISHED and ends_at <= now
end

local function details_field(id)
  return id .. '+'
end

-- Every change to a record or its details goes through one of these two.
local function keep(id, ...)
  redis.call('HSET', bucket_of(id), ...)
  note_change('keys', 'k', id)
end

local function forget(id)
  redis.call('HDEL', bucket_of(id), id, details_field(id))
  note_change('keys', 'k', id)
end

-- A record as Python reads it, after whether its lease has lapsed, its age and its details.
local function shown(id, record)
  local _, state, started_at, _, ends_at = struct.unpack(HEAD, record)
  local lapsed = (state == UNFINISHED and ends_at <= now) and 1 or 0
  local details = redis.call('HGET', bucket_of(id), details_field(id)) or ''
  return struct.pack('>BdI4', lapsed, now - started_at, #details) .. details .. record
end

local function without_outcome(record)
  local label, fingerprint, credentials, org = struct.unpack(LENGTHS, record, BODY_AT)
  return string.sub(record, 1, TEXTS_AT - 1 + org + label + fingerprint + credentials)
end

-- The same for a list: with its id, and without its outcome, which may be large.
local function listed(id, record)
  return id .. shown(id, without_outcome(record))
end

-- The set that orders a finished key by time, and its entry there.
local function place_in_time(id, record)
  local _, state, _, finished_at = struct.unpack(HEAD, record)
  local set = shard .. (state == FAILED and 'by_time:failed:' or 'by_time:done:') .. org_of(record)
  return set, struct.pack('>d', finished_at) .. id
end

-- The sorted set that holds an org's keys in a state, and their lowest and highest score.
local function range_of(org, state)
  local at = string.format('%d', now)
  if state == 'unknown' then
    return shard .. 'open:' .. org, '-inf', at
  end
  return shard .. (state == 'running' and 'open' or state) .. ':' .. org, '(' .. at, '+inf'
end

-- Changes to a sorted set are gathered by org, so that a group needs one command for each.
local function gather(by_org, org, first, second)
  local list = by_org[org]
  if not list then
    by_org[org] = {first, second}
  else
    local length = #list
    list[length + 1] = first
    list[length + 2] = second
  end
end

local function apply(command, set, by_org)
  for org, list in pairs(by_org) do
    redis.call(command, shard .. set .. org, unpack(list))
  end
end

local function unlist_finished(id, record)
  local org = org_of(record)
  redis.call('ZREM', shard .. 'done:' .. org, id)
  redis.call('ZREM', shard .. 'failed:' .. org, id)
  redis.call('ZREM', place_in_time(id, record))
end
