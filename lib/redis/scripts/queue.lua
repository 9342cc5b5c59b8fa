-- The queue key: a hash of the apps that wait, each with a place that expires unless refreshed.

local PLACE_MS = 1000
-- Redisson's waiters know nothing of the queue, so one place stands in for them all.
local GUESTS, GUEST_MS = 'guests', 10

-- The live places, in order of arrival.
local function read_places(queue)
  local fields, places = call('HGETALL', queue), {}
  for i = 1, #fields, 2 do
    local ticket, expires, kind, weight, size, waiting =
      fields[i + 1]:match('^(%d+) (%d+) (%S+) (%d+) (%d+) (%d+)')
    if ticket and tonumber(expires) >= now then
      places[#places + 1] = {
        app = fields[i], ticket = tonumber(ticket), expires = tonumber(expires), kind = kind,
        weight = tonumber(weight), size = tonumber(size), waiting = tonumber(waiting),
      }
    else
      call('HDEL', queue, fields[i])
    end
  end
  if #places > 1 then table.sort(places, function(a, b) return a.ticket < b.ticket end) end
  return places
end

-- `kind` and `weight` are the first claim's; `size` is how many claims the place stands for.
local function write_place(queue, name, ticket, ms, kind, weight, size, waiting)
  local format = '%.0f %.0f %s %.0f %.0f %.0f'
  call('HSET', queue, name, format:format(ticket, now + ms, kind, weight, size, waiting))
  expire_no_sooner(queue, ms)
end

-- Wakes each app at the head of the queue that can get in now. Wake-ups are hints, so a user
-- without the right to publish is no error.
local function wake_next(key, queue)
  local places = read_places(queue)
  if #places == 0 then return end
  local load = read_load(key)
  for _, place in ipairs(places) do
    if place.app ~= GUESTS then
      if not admits(load, place.kind, place.weight) then return end
      add(load, place.kind, place.weight)
      redis.pcall('PUBLISH', wake_prefix .. place.app, key)
    end
  end
end

local function listeners(command, channel)
  local count = redis.pcall(command, channel, '0')
  return type(count) == 'number' and count or 0
end

local function make_way(queue)
  write_place(queue, GUESTS, 0, GUEST_MS, FOREIGN, 1, 1, 0)
end

-- On Cluster, PUBLISH counts only this node's listeners, and older Redisson listens on any node.
-- So an app that releases a key and asks again in one batch also makes way unasked, if its hold
-- spanned the start of such a period.
local BREAK_EVERY_MS = 250
local owes_break = {}

local function note_end_of_hold(key, owner)
  local since = (call('HGET', key, HOLDER .. owner) or ''):match('^%d+ (%d+)')
  owes_break[key] = since and tonumber(since) < now - now % BREAK_EVERY_MS
end

-- Tells Redisson's waiters that the key is free. If there are any, they get a moment's head
-- start, or an app that releases and asks again in one batch would keep them out for ever.
local function wake_guests(key, queue)
  local channel = 'redisson_lock__channel:' .. (key:find('{', 1, true) and key or '{' .. key .. '}')
  local count = listeners('PUBLISH', channel)
  if count > 0 then
    -- A monitoring tool that subscribes to a pattern is no waiter.
    count = redis.pcall('PUBSUB', 'NUMSUB', channel)[2] or count
  end
  if clustered then count = count + listeners('SPUBLISH', channel) end
  if count > 0 then make_way(queue) end
end

-- leave(): gives up the app's place. Returns 1.
function operations.leave(key, queue)
  if call('HDEL', queue, app) == 1 then wake_next(key, queue) end
  return 1
end
