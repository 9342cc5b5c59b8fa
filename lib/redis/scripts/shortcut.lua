-- Takes or releases an exclusive lock that nobody waits for, just as the full operation would.
-- Returns nothing, and changes nothing, in any other case. Cluster needs more: see guests.lua.
local function shortcut(key, queue, name, ...)
  if clustered then return end

  if name == 'acquire' then
    local kind, claims, spare_tokens = ...
    if kind ~= EXCLUSIVE or call('EXISTS', key, queue) > 0 then return end
    read_clock()
    local token = reserve_tokens(1 + spare_tokens)
    write_holder(key, kind, claims[1], token)
    call('PEXPIRE', key, digits(claims[1][2]))
    return token
  end

  if name == 'release' and call('EXISTS', queue) == 0 then
    local fields = redis.pcall('HMGET', key, ..., 'nest:kind')
    if not fields[1] or fields[2] ~= EXCLUSIVE then return end
    call('DEL', key)
    local heard = redis.pcall('PUBLISH', redisson_channel(key), '0')
    if heard ~= 0 then load_operations().yield(key, queue, heard) end
    return 1
  end
end
