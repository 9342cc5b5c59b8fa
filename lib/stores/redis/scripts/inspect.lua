-- is_locked(): returns 1 or 0.
function operations.is_locked(key)
  return read_holders(key).kind and 1 or 0
end

-- inspect(): returns 0 if the key is free, and otherwise
-- [TTL in ms or -1, other apps' waiting calls, type, the hash's fields or the string's start].
function operations.inspect(key, queue)
  local holders = read_holders(key)
  while holders.is_sweeping do holders = read_holders(key) end
  if not holders.kind then return 0 end
  local waiting = 0
  for _, place in ipairs(read_places(queue)) do
    if place.app ~= app then waiting = waiting + place.waiting end
  end
  local content = {}
  if holders.type == 'hash' then content = call('HGETALL', key) end
  if holders.type == 'string' then content = { call('GETRANGE', key, 0, 13) } end
  return { call('PTTL', key), waiting, holders.type, content }
end
