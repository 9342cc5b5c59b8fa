-- Most exclusive acquires and releases meet no contention. They end here, with the same effect as the
-- full operation, and whatever is unusual is left to that. They share one look at the clock and the
-- counter, and one command looks for all that must not exist: the queues, and the wanted keys.
if ARGV[2] == '' then
  -- On a Cluster most batches have one operation, for which these tables would only be garbage.
  local is_alone, all_absent
  if size > 1 then
    local absent, count = {}, 0
    is_alone = {}
    for n = 1, size do
      local key, letter = KEYS[2 * n - 1], byte(letters, n)
      is_alone[key] = is_alone[key] == nil
      if letter ~= JSON and is_alone[key] then
        count = count + 1
        absent[count] = KEYS[2 * n]
        if letter ~= RELEASE then
          count = count + 1
          absent[count] = key
        end
      end
    end
    all_absent = count > 0 and try_call('EXISTS', unpack(absent)) == 0
  end

  local settings, token, token_digits, since = FIXED + size - 2, nil, nil, nil
  for n = 1, size do
    local key, queue, owner, letter = KEYS[2 * n - 1], KEYS[2 * n], ARGV[FIXED + n], byte(letters, n)
    if letter == NEW_ACQUIRE then settings = settings + 3 end

    if letter == JSON or is_alone and not is_alone[key] then
      -- Operations on one key must run in order, so they all take the full path.
    elseif letter == RELEASE then
      local fields = (all_absent or try_call('EXISTS', queue) == 0) and try_call('HMGET', key, owner, 'nest:kind')
      if fields and fields[1] and fields[2] == EXCLUSIVE and try_call('DEL', key) == 1 then
        local channel = key:find('{', 1, true) and REDISSON_CHANNEL .. key or REDISSON_CHANNEL .. '{' .. key .. '}'
        local heard = try_call('PUBLISH', channel, '0')
        local heard_on_shard = topology == 'cluster' and try_call('SPUBLISH', channel, '0')
        if heard == 0 and (type(heard_on_shard) ~= 'number' or heard_on_shard == 0) then
          results[n], unanswered = 1, unanswered - 1
        else
          replaced = replaced or {}
          replaced[n] = { 'note_listeners', channel, heard, heard_on_shard }
        end
      end
    elseif all_absent or try_call('EXISTS', key, queue) == 0 then
      if not token then
        local time, counter = call('TIME'), try_call('GET', COUNTER)
        local now_us = time[1] * 1000000 + time[2]
        token = type(counter) ~= 'table' and math.max(tonumber(counter) or 0, now_us - 1)
        since = format(' %s%03d ', time[1], time[2] / 1000)
      end
      if token then
        token = token + 1
        local digits = format('%d%09d', floor(token / 1e9), token % 1e9)
        local holder = digits .. since .. ARGV[settings + 1]
        local added = try_call('HSET', key, 'mode', 'write', owner, '1', 'nest:kind', EXCLUSIVE, HOLDER .. owner, holder)
        if added == 4 then
          token_digits = digits
          call('PEXPIRE', key, ARGV[settings])
        end
        results[n], unanswered = added == 4 and token or added.err, unanswered - 1
      end
    end
  end
  if token_digits then call('SET', COUNTER, token_digits) end
end
