-- Makes wrk's requests and judges every reply. Its argument is a Lua file that gives a table:
--   body      the request's body
--   events    how many events, each with a new random id, to send in its place
--   tag       if set, each request has an Idempotency-Key with this in it
--   cycle     if set, the keys repeat after this many
--   method    GET or POST
--   cookie    if set, the Cookie header
--   seed      for the random ids
--   expect    text that each reply must hold

local load, head, under_way
local parts = {}
local minute = os.date("!%Y-%m-%dT%H:%M", os.time() - 60)
sent, wrong, replayed, example = 0, 0, 0, ""

function init(args)
  load = dofile(args[1])
  math.randomseed(load.seed)
  head = load.method .. " " .. wrk.path .. " HTTP/1.1\r\n"
  wrk.headers["Cookie"] = load.cookie
  for name, value in pairs(wrk.headers) do head = head .. name .. ": " .. value .. "\r\n" end
end

-- Events differ in more than their ids, so that they compress no better than real ones.
local function event()
  local random = math.random
  return string.format(
    '{"transaction_id":"%08x-%04x-4000-8000-%04x%08x","customer_id":"cus_%08x",'
      .. '"event_type":"api_call","timestamp":"%s:%02d.%03dZ",'
      .. '"properties":{"region":"eu-west-%d","tokens":%d}}',
    random(0, 2^32 - 1), random(0, 2^16 - 1), random(0, 2^16 - 1), random(0, 2^32 - 1),
    random(1000) * 2654435761 % 2^32, minute, random(0, 59), random(0, 999),
    random(3), random(100000))
end

function request()
  local body, key = load.body, ""
  if load.events then
    for i = 1, load.events do parts[i] = event() end
    body = "[" .. table.concat(parts, ",") .. "]"
  end
  if load.tag then
    local n = load.cycle and sent % load.cycle or sent
    key = string.format("Idempotency-Key: %08x-%s-4000-8000-%012x\r\n",
      n * 2654435761 % 2^32, load.tag, n)
  end
  sent = sent + 1
  return head .. key .. "Content-Length: " .. #body .. "\r\n\r\n" .. body
end

function response(status, headers, body)
  if not under_way then
    under_way = true
    print("The first reply has come.")
    io.flush()
  end
  if status >= 300 or not body:find(load.expect, 1, true) then
    wrong, example = wrong + 1, status .. " " .. body:sub(1, 200)
  end
  for name in pairs(headers) do
    if name:find("eplayed", 1, true) then replayed = replayed + 1 end
  end
end

local thread
function setup(only) thread = only end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    'RESULT {"answered": %d, "seconds": %f, "p99_ms": %f, "lost": %d, "sent": %d, '
      .. '"wrong": %d, "replayed": %d}\n%s',
    summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.timeout,
    thread:get("sent"), thread:get("wrong"), thread:get("replayed"), thread:get("example")))
end
