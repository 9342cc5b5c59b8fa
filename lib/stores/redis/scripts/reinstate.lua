-- The time of a confirmation is known only from this request, which may have been under way this long.
local TRANSIT_MS = 1000

local function newest_token(key)
  local fields, newest = call('HGETALL', key), 0
  for i = 1, #fields, 2 do
    if fields[i]:sub(1, #HOLDER) == HOLDER then newest = math.max(newest, tonumber(fields[i + 1]:match('^%d+'))) end
  end
  return newest
end

-- reinstate(kind, token, unconfirmed_ms, owner, lease, label, weight): during a hold-off, puts back a
-- grant that the server has forgotten. Returns 1, or 0 if somebody else may have had the key.
function operations.reinstate(key, queue, kind, token, unconfirmed_ms, ...)
  local claim = read_claims({ ... })[1]
  if read_grant(key, claim.owner) then return operations.renew(key, queue, claim.owner, claim.lease, '') end
  if not read_hold_off then return 0 end
  local state = read_hold_off()
  if state.left < 0 then return state.refusal end
  if state.left == 0 then return 0 end
  -- What survives a loss is from before the missing write, be that the grant or a renewal. A later
  -- token was given out after the loss, by an app that knew of no hold-off, and perhaps for this key.
  local missing_write_us = math.max(token, (now - unconfirmed_ms - TRANSIT_MS) * 1000)
  if (tonumber(call('GET', COUNTER)) or 0) >= missing_write_us then return 0 end

  local holders = read_holders(key)
  if holders.dead_setnx or holders.kind == FOREIGN then return 0 end
  if not admits(holders, kind, claim.weight) then
    -- An old snapshot may have earlier holders. Those that exclude this one had gone before it came.
    local shares = holders.kind == kind and kind ~= EXCLUSIVE
    if shares or newest_token(key) >= token then return 0 end
    call('DEL', key)
  end
  grant(key, kind, claim, token)
  return read_grant(key, claim.owner) and 1 or 0
end
