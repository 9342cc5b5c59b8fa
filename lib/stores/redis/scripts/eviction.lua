-- Under a volatile-* policy, a full Redis evicts keys that have a TTL, and every lock has one. So each
-- lock is copied into a hash without a TTL, and is copied back if its key is missing before its time.
-- A backup is 'expiry fields', with the lock's fields as JSON.

-- About a hundred shared holders. Copying more on each of their operations would stall the server.
local MAX_BACKUP_FIELDS = 320

-- 'none', 'volatile', or the name of a policy that could evict the backups too. A server that does
-- not tell is taken for 'volatile', the default of the hosts that keep it to themselves.
local function read_eviction()
  local memory = info('memory')
  local policy = field(memory, 'maxmemory_policy')
  if policy == 'noeviction' or policy and field(memory, 'maxmemory') == '0' then return 'none' end
  if not policy or policy:find('^volatile') then return 'volatile' end
  return precautions.allowEviction and 'none' or policy
end

local eviction, backups = precautions.eviction or read_eviction(), precautions.backups

local function expiry_of(backup)
  return tonumber(backup:match('^%d+')) or 0
end

local function restore_if_evicted(key)
  local backup = call('HGET', backups, key)
  if not backup or call('EXISTS', key) == 1 then return end
  -- A delete comes first, since a full Redis then allows the other writes.
  call('HDEL', backups, key)
  -- On a server that has evicted nothing, somebody removed the key on purpose.
  if expiry_of(backup) <= now or field(info('stats'), 'evicted_keys') == '0' then return end
  call('HSET', key, unpack(cjson.decode(backup:match(' (.*)'))))
  call('PEXPIRE', key, digits(expiry_of(backup) - now))
  call('HSET', backups, key, backup)
end

-- The backup of a lock that expires is left behind. Each new one pays for a look at a few others,
-- from a random place, which keeps the dead ones to a fraction of the live ones.
local function drop_expired_backups(key)
  local cursor = tonumber(redis.sha1hex(key .. digits(now_us)):sub(1, 7), 16)
  local page = call('HSCAN', backups, digits(cursor), 'COUNT', 4)[2]
  for i = 1, #page, 2 do
    if expiry_of(page[i + 1]) <= now then call('HDEL', backups, page[i]) end
  end
end

local function back_up(key)
  local fields = call('HLEN', key) <= MAX_BACKUP_FIELDS and call('HGETALL', key) or {}
  local is_wanted = #fields > 0
  -- An earlier release would resume a ticket and leave its backup, which could be resumed again.
  for i = 1, #fields, 2 do is_wanted = is_wanted and not runs_no_work(fields[i]) end
  if not is_wanted then return call('HDEL', backups, key) end
  local backup = digits(now + call('PTTL', key)) .. ' ' .. cjson.encode(fields)
  if call('HSET', backups, key, backup) == 1 then drop_expired_backups(key) end
end

local CHANGES_LOCK = { acquire = true, renew = true, reinstate = true, transfer = true, release = true }

local function run_with_backup(name, key, ...)
  restore_if_evicted(key)
  local result = operations[name](key, ...)
  -- The reply of each of these, or its first element, is a positive number if it changed the lock.
  local count = type(result) == 'table' and result[1] or result
  if CHANGES_LOCK[name] and type(count) == 'number' and count > 0 then back_up(key) end
  return result
end

if eviction == 'volatile' then run = run_with_backup end

function refuse_grant()
  if eviction ~= 'none' and eviction ~= 'volatile' then return 'EVICTS maxmemory-policy is ' .. eviction end
  return read_hold_off().refusal
end

-- survey(): returns [the server's id or '', ms of hold-off left or -1 if unknown, its eviction].
function operations.survey()
  return { read_hold_off().id, read_hold_off().left, eviction }
end
