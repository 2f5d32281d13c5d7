-- Sends one kind of request. Arguments: a file of templates separated by NUL,
-- the number of users, the number of endpoints, a seed, and optionally a file
-- of user keys. In a template, <user-> and <ep> and <apikey> are drawn at
-- random, and <nonce-> is new in every request. A template's own length does
-- not change, except by <apikey>, which is never in a body. <same-> repeats the last user.

local templates, keys, users, endpoints = {}, {}, 1, 1
local random, format, concat = math.random, string.format, table.concat
local nonce, user = 0, 0

local fill = {
  ["user-"] = function() user = 999999 + random(users) return user end,
  ["same-"] = function() return user end,
  ["ep"] = function() return 999 + random(endpoints) end,
  ["apikey"] = function() return keys[random(#keys)] end,
  ["nonce-"] = function() return nonce end,
}

local function compile(text)
  local parts, slots, from = {}, {}, 1
  for start, name, after in text:gmatch("()<([%a-]+)>()") do
    parts[#parts + 1] = text:sub(from, start - 1)
    parts[#parts + 1] = ""
    slots[#slots + 1] = fill[name]
    from = after
  end
  parts[#parts + 1] = text:sub(from)
  return { parts = parts, slots = slots }
end

function init(args)
  for text in io.open(args[1]):read("*a"):gmatch("[^%z]+") do templates[#templates + 1] = compile(text) end
  users, endpoints = tonumber(args[2]), tonumber(args[3])
  math.randomseed(tonumber(args[4]))
  if args[5] then
    for line in io.lines(args[5]) do keys[#keys + 1] = line end
  end
end

function request()
  local template = templates[random(#templates)]
  nonce = format("%08x", random(0x7fffffff))
  for i, slot in ipairs(template.slots) do template.parts[2 * i] = slot() end
  return concat(template.parts)
end

local threads = {}
function setup(thread) threads[#threads + 1] = thread end

function done(summary, latency)
  local errors = summary.errors
  io.write(format('\nRESULT {"Requests":%d,"Refused":%d,"Broken":%d,"Settled":%d,"Micros":%d,"P50":%d,"P99":%d,"Max":%d}\n',
    summary.requests, errors.status, errors.connect + errors.read + errors.write + errors.timeout,
    threads[1]:get("settled") or 0, summary.duration, latency:percentile(50), latency:percentile(99), latency.max))
end
