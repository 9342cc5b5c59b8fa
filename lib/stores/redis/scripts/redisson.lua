-- Redisson's waiters get a moment's head start after a release, or an app that releases and asks
-- again in one batch would keep them out for ever.
local HEAD_START_MS = 10

local function give_head_start(queue)
  write_place(queue, REDISSON, 0, HEAD_START_MS, FOREIGN, 1, 1, 0, '')
end

-- note_listeners(channel, PUBLISH's reply, SPUBLISH's reply): ends a release. Returns 1.
function operations.note_listeners(_, queue, channel, heard, heard_on_shard)
  if type(heard) == 'table' then
    results[size + 1], heard = { 'redisson', heard.err }, 0
    -- An ACL may deny that channel alone. Nobody listens to this one, which shows whether it did.
    publish(wake_prefix .. 'probe', '')
  end
  -- A monitoring tool that subscribes to a pattern hears the message too, but is no waiter.
  local waits = heard > 0 and try_call('PUBSUB', 'NUMSUB', channel)[2] ~= 0
  -- Before Redis 7 there is no sharded pub/sub, and Redisson does not use it either.
  if waits or type(heard_on_shard) == 'number' and heard_on_shard > 0 then give_head_start(queue) end
  return 1
end

local function wake_redisson(key, queue)
  local channel = key:find('{', 1, true) and REDISSON_CHANNEL .. key or REDISSON_CHANNEL .. '{' .. key .. '}'
  local heard = try_call('PUBLISH', channel, '0')
  operations.note_listeners(key, queue, channel, heard, topology == 'cluster' and try_call('SPUBLISH', channel, '0'))
end

-- With several servers, PUBLISH counts only this one's listeners, and older Redisson listens on any.
-- So a hold that spanned the start of such a period is followed by a break: if the app asks again
-- in the same batch, Redisson gets its head start unasked.
local BREAK_EVERY_MS = 250
local needs_break = {}

local function note_end_of_hold(key, owner)
  local began = (call('HGET', key, HOLDER .. owner) or ''):match('^%d+ (%d+)')
  needs_break[key] = began and tonumber(began) < now - now % BREAK_EVERY_MS
end
