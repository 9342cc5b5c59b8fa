-- The lock key: a hash that Redisson can read, with our own fields beside the owners.

local SHARE = 'nest:share:'
local SWEEP_FIELDS, RESWEEP_MS = '300', 1000

local function parse_share(text)
  local expires, weight = text:match('^(%d+) (%d+)')
  return tonumber(expires), tonumber(weight)
end

local function expire_no_sooner(key, ms)
  if call('PTTL', key) < ms then call('PEXPIRE', key, digits(ms)) end
end

-- Tokens follow the clock as well as the counter, so they still rise after the counter is lost.
local last_token, counts_token
local function reserve_tokens(count)
  last_token = last_token or tonumber(call('GET', COUNTER)) or 0
  local first = last_token < now_us and now_us or last_token + 1
  last_token = first + count - 1
  return first
end

-- For after the grant, which a full Redis may refuse. A token that no work runs under is left out of
-- the counter. So a probe leaves nothing behind, and a hand-over does not stop reinstate.lua.
local function count_token(owner)
  counts_token = counts_token or not runs_no_work(owner)
end

-- Returns the number of new fields.
-- `mode` is always 'write': Redisson's read-write lock takes any other hash for one it may enter.
local function write_holder(key, kind, owner, label, token)
  local holder = digits(token) .. ' ' .. digits(now) .. ' ' .. label
  return call('HSET', key, 'mode', 'write', owner, '1', 'nest:kind', kind, HOLDER .. owner, holder)
end

-- Drops the expired holders in one page of the hash. Returns the next cursor, the weight that was
-- dropped, and the first and last expiry of the others.
local function sweep_page(key, cursor)
  local page = call('HSCAN', key, cursor, 'MATCH', SHARE .. '*', 'COUNT', SWEEP_FIELDS)
  local fields, dropped, earliest, latest = page[2], 0, math.huge, 0
  for i = 1, #fields, 2 do
    local expires, weight = parse_share(fields[i + 1])
    local owner = fields[i]:sub(#SHARE + 1)
    if expires >= now then
      earliest, latest = math.min(earliest, expires), math.max(latest, expires)
    elseif call('HDEL', key, owner, HOLDER .. owner, fields[i]) > 0 then
      dropped = dropped + weight
    end
  end
  return page[1], dropped, earliest, latest
end

-- Drops shared holders whose time is up, and returns the weight that is left and whether it has
-- more to read. It stops at a page without any, and the next operation goes on from there, so live
-- holders cost one page at most.
local function sweep(key)
  local due, progress = unpack(call('HMGET', key, 'nest:sweep', 'nest:scan'))
  local started_at, cursor, earliest = (progress or ''):match('^(%d+) (%S+) (%d+)')
  -- An earlier release sweeps all at once, which changes nest:sweep and leaves nest:scan behind.
  if started_at ~= due then cursor, earliest = '0', nil end
  local is_whole, latest, left = cursor == '0', 0, nil
  earliest = tonumber(earliest) or math.huge
  repeat
    local dropped, first, last
    cursor, dropped, first, last = sweep_page(key, cursor)
    earliest, latest = math.min(earliest, first), math.max(latest, last)
    left = call('HINCRBY', key, 'nest:weight', digits(-dropped))
  until cursor == '0' or dropped == 0

  -- A holder that comes during the sweep may be missed by it, so the next one is due soon.
  if not (is_whole and cursor == '0') then earliest = math.min(earliest, now + RESWEEP_MS) end
  if left <= 0 or is_whole and cursor == '0' and latest == 0 then
    call('DEL', key)
    return 0
  elseif cursor ~= '0' then
    call('HSET', key, 'nest:scan', due .. ' ' .. cursor .. ' ' .. digits(earliest))
  else
    if progress then call('HDEL', key, 'nest:scan') end
    if is_whole then call('PEXPIRE', key, digits(latest - now + 1)) end
    call('HSET', key, 'nest:sweep', digits(earliest))
  end
  return left, cursor ~= '0'
end

-- A SETNX lock's value is its expiry. Without a TTL and past that time, its holder died between
-- its two commands. Only 13 digits pass for a time, so that a counter is never taken for a lock.
local function is_dead_setnx(key)
  if call('PTTL', key) ~= -1 then return false end
  local expires = call('GETRANGE', key, 0, 13)
  return #expires == 13 and not expires:find('%D') and tonumber(expires) < now
end

-- The occupancy of the key's holders. `due` is when the first shared one may expire. While
-- `is_sweeping`, the weight may include some that have.
local function read_holders(key, is_swept, is_sweeping)
  local fields = try_call('HMGET', key, 'nest:kind', 'nest:weight', 'nest:sweep')
  if fields.err and not fields.err:find('WRONGTYPE') then error(fields) end
  local kind, weight, due = fields[1], fields[2], fields[3]
  local type = kind and 'hash' or call('TYPE', key).ok
  if type == 'none' then return { weight = 0 } end
  if type == 'string' and is_dead_setnx(key) then return { weight = 0, dead_setnx = true } end
  if not kind then return { kind = FOREIGN, weight = 1, type = type } end

  if due and tonumber(due) < now and not is_swept then
    return read_holders(key, true, select(2, sweep(key)))
  end
  return {
    kind = kind, weight = tonumber(weight) or 1, type = type,
    due = tonumber(due), is_sweeping = is_sweeping,
  }
end

-- Whether the owner's grant stands; for a shared one, also its expiry and weight.
local function read_grant(key, owner)
  local fields = try_call('HMGET', key, owner, SHARE .. owner)
  if fields.err then
    if fields.err:find('WRONGTYPE') then return false end
    error(fields)
  end
  if not fields[1] or not fields[2] then return fields[1] ~= false end
  local expires, weight = parse_share(fields[2])
  return expires >= now, expires, weight
end
