#!lua flags=no-writes

-- One step of a scan over a table of this shard. Gives the server, the next cursor, and where each
-- record is. A cursor means nothing to another run of the server, so there the scan starts again.
local shard, what = KEYS[1], ARGV[1]
local server = string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
local pattern = shard .. (what == 'keys' and 'k' or what) .. ':*'
local scanned = redis.call('SCAN', server == ARGV[2] and ARGV[3] or 0, 'MATCH', pattern, 'COUNT', 1000)
local reply = {server, scanned[1]}
for _, holder in ipairs(scanned[2]) do
  local name = string.sub(holder, #shard + 1)
  if what ~= 'changes' then
    for _, field in ipairs(redis.call('HKEYS', holder)) do
      if what ~= 'keys' or #field == 16 then
        reply[#reply + 1] = {name, field}
      end
    end
  elseif not string.find(name, ':.*:') then -- An org's list has all that its subjects' have.
    for place = 1, redis.call('LLEN', holder) do
      reply[#reply + 1] = {name, place}
    end
  end
end
return reply
