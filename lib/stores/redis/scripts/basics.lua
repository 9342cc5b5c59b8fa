-- Lua's own conversion rounds large numbers, '%.0f' is slow, and one '%d' may have only 32 bits.
local function digits(number)
  if number < 1e9 then return format('%d', number) end
  return format('%d%09d', floor(number / 1e9), number % 1e9)
end

local function error_text(caught)
  return tostring(type(caught) == 'table' and caught.err or caught)
end

-- The server's time, in microseconds and in milliseconds. It stands still for the batch.
local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = floor(now_us / 1000)

-- Whether the owner is a ticket, or the probe of an app that starts.
local function runs_no_work(owner)
  return owner:sub(-2) == ':0'
end

-- An occupancy is who has, or is promised, a key: their kind and the sum of their weights. A kind is
-- 'mode:limit', where the limit 0 means none.
local FOREIGN = 'foreign'

local function admits(occupancy, kind, weight)
  if not occupancy.kind then return true end
  if occupancy.kind ~= kind then return false end
  local limit = tonumber(kind:match('%d+'))
  return limit == 0 or occupancy.weight + weight <= limit
end

local function add(occupancy, kind, weight)
  occupancy.kind = (not occupancy.kind or occupancy.kind == kind) and kind or 'mixed'
  occupancy.weight = occupancy.weight + weight
end
