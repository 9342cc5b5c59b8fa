-- renew(owner, ms, holder): makes the grant last at least `ms` more, so a late renewal can't
-- shorten it. `holder` is a new description, or ''. Returns 1, or 0 if the grant is gone.
function operations.renew(key, _, owner, ms, holder)
  local held, expires, weight = read_grant(key, owner)
  if not held then return 0 end
  -- Always a write, so that a WAIT has something to wait for. It comes first because Redis allows
  -- it, and whatever follows it, even when memory is full.
  call('PEXPIRE', key, digits(math.max(call('PTTL', key), ms, 1)))
  if expires and expires < now + ms then
    call('HSET', key, SHARE .. owner, digits(now + ms) .. ' ' .. digits(weight))
  end
  if holder ~= '' then call('HSET', key, HOLDER .. owner, holder) end
  return 1
end

-- transfer(from, to, lease, label): replaces an exclusive grant, and the key stays held throughout.
-- Returns the token of `to`, also if an earlier request gave it the key, or 0 if `from` holds nothing.
function operations.transfer(key, _, from, to, lease, label)
  -- A server that has lost data may have a ticket that was resumed, so resuming counts as a grant.
  local refusal = refuse_grant and not runs_no_work(to) and refuse_grant()
  if refusal then return refusal end
  if call('TYPE', key).ok ~= 'hash' then return 0 end
  local kind, held, repeated = unpack(call('HMGET', key, 'nest:kind', from, HOLDER .. to))
  if repeated then return tonumber(repeated:match('^%d+')) end
  if kind ~= EXCLUSIVE or not held then return 0 end
  local token = reserve_tokens(1)
  write_holder(key, EXCLUSIVE, to, label, token)
  count_token(to)
  call('PEXPIRE', key, digits(lease))
  call('HDEL', key, from, HOLDER .. from)
  return token
end

-- touch(): a write that changes nothing, for a WAIT to wait for. Returns 1.
function operations.touch()
  call('INCRBY', COUNTER, 0)
  return 1
end
