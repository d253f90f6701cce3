#!lua flags=no-writes

-- One step of a scan over this shard's keys. Gives the next cursor, and then the id, outcome and
-- details of each key. One that is unfinished has an empty outcome.
local scanned = redis.call('SCAN', ARGV[1], 'MATCH', shard .. 'k:*', 'COUNT', 100)
local reply = {scanned[1]}
for _, bucket in ipairs(scanned[2]) do
  for _, id in ipairs(redis.call('HKEYS', bucket)) do
    if #id == 16 then
      local record, details = unpack(redis.call('HMGET', bucket, id, details_field(id)))
      reply[#reply + 1] = {id, string.sub(record, #without_outcome(record) + 1), details or ''}
    end
  end
end
return reply
