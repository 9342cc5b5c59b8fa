-- How many of the claims get in. Earlier waiters count as if they held the key already, so that
-- nobody overtakes them. Claims beyond those that the app's place stands for go behind everybody.
local function count_admitted(holders, places, kind, claims, patient)
  local ahead = { kind = holders.kind, weight = holders.weight }
  local all = { kind = holders.kind, weight = holders.weight }
  local mine
  for _, place in ipairs(places) do
    if place.app == app then
      mine = place
    elseif patient or place.app ~= REDISSON then
      add(all, place.kind, place.weight)
      if not mine then add(ahead, place.kind, place.weight) end
    end
  end
  for i, claim in ipairs(claims) do
    local weight = claim.weight
    if not admits(mine and i <= mine.size and ahead or all, kind, weight) then return i - 1, mine end
    add(ahead, kind, weight)
    add(all, kind, weight)
  end
  return #claims, mine
end

-- The earlier app that is most likely to be in the way at the next poll too, or '-'.
local function find_blocker(places, kind, ticket)
  local first
  for _, place in ipairs(places) do
    if place.ticket >= ticket then break end
    if place.app ~= REDISSON then
      if place.kind ~= kind then return place.app end
      first = first or place.app
    end
  end
  return first or '-'
end

-- Most polls are refused for the same reason as the one before. If the holders and the place's
-- blocker are still enough to refuse this one, it returns those places, and the rest is never read.
local function read_places_that_refuse(queue, holders, kind, claims)
  local mine = holders.kind and read_place(queue, app)
  if not mine then return end
  local claim_count, name = mine.extra:match('^ (%d+) (%S+)')
  if tonumber(claim_count) ~= #claims then return end
  local blocker = name ~= '-' and read_place(queue, name)
  local places = blocker and blocker.ticket < mine.ticket and { blocker, mine } or { mine }
  return count_admitted(holders, places, kind, claims, true) == 0 and places
end

local function grant(key, kind, claim, token)
  local owner, lease, weight = claim.owner, claim.lease, claim.weight
  local added = write_holder(key, kind, owner, claim.label, token)
  if kind == EXCLUSIVE then return call('PEXPIRE', key, digits(lease)) end

  expire_no_sooner(key, lease)
  if added == 0 then return end -- A repeated request must not count twice.
  local due = math.min(tonumber(call('HGET', key, 'nest:sweep')) or math.huge, now + lease)
  call('HSET', key, SHARE .. owner, digits(now + lease) .. ' ' .. digits(weight), 'nest:sweep', digits(due))
  call('HINCRBY', key, 'nest:weight', digits(weight))
end

-- An app that gets no wake-ups must guess when its turn comes, since the key is kept for it. This is
-- its guess for one turn: a quarter of what a holder has had so far.
local SHORTEST_TURN_MS, LONGEST_TURN_MS = 2, 200
local function guess_turn(holders, fields)
  if not holders.kind then return SHORTEST_TURN_MS end
  for i = 1, #fields, 2 do
    if fields[i]:sub(1, #HOLDER) == HOLDER then
      local turn = floor((now - fields[i + 1]:match('^%d+ (%d+)')) / 4)
      return turn < LONGEST_TURN_MS and math.max(turn, SHORTEST_TURN_MS)
    end
  end
end

-- When the first of the obstacles may expire by itself, or the app's turn may come; -1 if never.
local function retry_in(key, holders, places, turn_ms)
  local ttl = call('PTTL', key)
  local at, turns = holders.due or (ttl >= 0 and now + ttl) or math.huge, 1
  for _, place in ipairs(places) do
    if place.app == app then break end
    at, turns = math.min(at, place.expires), turns + 1
  end
  if turn_ms then at = math.min(at, now + turns * turn_ms - 1) end
  return at == math.huge and -1 or math.max(at - now, 0) + 1
end

local function read_claims(list)
  local claims = {}
  for i = 1, #list, 4 do
    claims[#claims + 1] = { owner = list[i], lease = list[i + 1], label = list[i + 2], weight = list[i + 3] }
  end
  return claims
end

-- acquire(kind, spare_tokens, waiting, place_ms, gets_wake_ups as 1 or 0,
--         and for each claim: owner, lease, label, weight)
-- Returns the first token if every claim is granted, and otherwise
-- [claims granted, first token, retry in ms, obstacle, the key's type, some of its fields],
-- where the obstacle is 'foreign', 'head start' if only that of Redisson is in the way, or ''.
-- The obstacle 'sweeping' is no answer: expired holders may have left permits, so ask again.
function operations.acquire(key, queue, kind, spare_tokens, waiting, place_ms, gets_wake_ups, ...)
  local refusal = refuse_grant and refuse_grant()
  if refusal then return refusal end
  if needs_break[key] then give_head_start(queue) end

  local claims, holders = read_claims({ ... }), read_holders(key)
  local function some_fields()
    return holders.type == 'hash' and call('HSCAN', key, 0)[2] or {}
  end
  local turn_ms = gets_wake_ups == 0 and guess_turn(holders, some_fields())
  local some_places = waiting > 0 and not turn_ms and read_places_that_refuse(queue, holders, kind, claims)
  local places = some_places or read_places(queue)
  local granted, mine = count_admitted(holders, places, kind, claims, waiting > 0)
  local lacks_permits = granted < #claims and holders.kind == kind and kind ~= 'read:0'
  if lacks_permits and holders.is_sweeping then return { 0, 0, 0, 'sweeping' } end

  if granted > 0 and holders.dead_setnx then call('DEL', key) end
  local token = granted > 0 and reserve_tokens(granted + spare_tokens) or 0
  for i = 1, granted do grant(key, kind, claims[i], token + i - 1) end
  if granted > 0 then count_token(claims[1].owner) end

  -- An app that has had its turn goes to the back. If it took all that its place was kept for, that
  -- lets nobody else in.
  if mine and (granted > 0 or waiting == 0) then
    call('HDEL', queue, app)
    local took_all = granted > 0 and kind == mine.kind and claims[1].weight >= mine.weight
    if not took_all then wake_next(key, read_places(queue), mine) end
    mine = nil
  end
  if granted == #claims then return token end

  local obstacle = holders.kind == FOREIGN and FOREIGN or ''
  if granted == 0 and count_admitted(holders, places, kind, claims, false) > 0 then obstacle = 'head start' end
  if waiting > 0 then
    local claim, last = claims[granted + 1], places[#places]
    local ticket = mine and mine.ticket or (last and last.ticket or 0) + 1
    -- Only the last place may grow, since its new claims overtake nobody.
    local size = mine and (some_places or mine ~= last) and mine.size or #claims - granted
    local extra = format(' %d %s', #claims - granted, find_blocker(places, kind, ticket))
    write_place(queue, app, ticket, place_ms, kind, claim.weight, size, waiting - granted, extra)
  end
  local retry_ms = retry_in(key, holders, places, turn_ms)
  return { granted, token, retry_ms, obstacle, holders.type or 'none', some_fields() }
end
