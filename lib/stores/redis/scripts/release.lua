-- Deletes the key, which `gone` was the last to hold, and wakes whoever is next.
local function free(key, queue, gone)
  call('DEL', key)
  wake_redisson(key, queue)
  wake_next(key, read_places(queue), gone)
end

local SOLE_HOLDER = { kind = EXCLUSIVE, weight = 1 }

local function drop_share(key, queue, owner, weight)
  local kind, before = unpack(call('HMGET', key, 'nest:kind', 'nest:weight'))
  call('HDEL', key, owner, HOLDER .. owner, SHARE .. owner)
  local left = call('HINCRBY', key, 'nest:weight', digits(-weight))
  -- The key's TTL is its latest holder's. That may have been this one, so it is worked out anew,
  -- unless that means reading a crowd of holders at every release.
  if left > 0 and call('HLEN', key) < 100 then left = sweep(key) end
  local gone = { kind = kind, weight = before - left }
  if left <= 0 then return free(key, queue, gone) end
  -- While readers without a limit remain, nobody new fits.
  if kind ~= 'read:0' then wake_next(key, read_places(queue), gone) end
end

-- release(owner): returns 1, or 0 if the grant was gone already.
function operations.release(key, queue, owner)
  local held, expires, weight = read_grant(key, owner)
  if not held then return 0 end
  if topology ~= '' and not expires then note_end_of_hold(key, owner) end
  if expires then drop_share(key, queue, owner, weight) else free(key, queue, SOLE_HOLDER) end
  return 1
end

-- evict(value): removes a SETNX lock, if it still has that value. Returns 1 if it did.
function operations.evict(key, queue, value)
  if try_call('GET', key) ~= value then return 0 end
  free(key, queue, SOLE_HOLDER)
  return 1
end
