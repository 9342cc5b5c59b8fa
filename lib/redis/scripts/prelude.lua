-- One script runs every operation, a batch at a time. docs/redis-format.md specifies the data.
--
-- KEYS[1]       the token counter
-- KEYS[2n]      the lock key of operation n
-- KEYS[2n + 1]  its queue key
-- ARGV[1]       the id of the calling app
-- ARGV[2]       the wake-up channels' prefix; an app listens on prefix .. id
-- ARGV[3]       '1' on Cluster
-- ARGV[4]       the operations as JSON: [[name, ...arguments], ...]
--
-- Returns one result for each operation. A string is that operation's error.

local app, wake_prefix, clustered = ARGV[1], ARGV[2], ARGV[3] == '1'
local call = redis.call
local operations = {}

local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Lua's own conversion rounds numbers of this size.
local function digits(number)
  return string.format('%.0f', number)
end

-- A load is who has, or is promised, a key: their kind and the sum of their weights. A kind is
-- 'mode:limit', where the limit 0 means none.
local EXCLUSIVE, FOREIGN = 'write:1', 'foreign'

local function admits(load, kind, weight)
  if not load.kind then return true end
  if load.kind ~= kind then return false end
  local limit = tonumber(kind:match('%d+'))
  return limit == 0 or load.weight + weight <= limit
end

local function add(load, kind, weight)
  load.kind = (not load.kind or load.kind == kind) and kind or 'mixed'
  load.weight = load.weight + weight
end
