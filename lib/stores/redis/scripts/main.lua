-- One script runs every operation, a batch at a time. docs/internals.md specifies the data.
-- The build replaces each #include with that file.
--
-- KEYS[2n - 1]  the lock key of operation n. A lock comes first, since proxies route by KEYS[1]
-- KEYS[2n]      its queue key
-- KEYS[last]    the token counter. The keys that the precautions name come before it
-- ARGV[1]       a letter for each operation, which says what ARGV[4 + n] is:
--                 j  any operation as JSON: [name, ...arguments]
--                 r  the owner of a release
--                 A  the owner of an exclusive acquire. Its settings follow all the operations:
--                    the lease, the label, and as JSON the three arguments that are about waiting
--                 a  the owner of an acquire with the settings of the last A
-- ARGV[2]       the precautions of hold-off.lua and eviction.lua as JSON, or '' if none is needed.
--               precautions.ts describes them
-- ARGV[3]       'cluster', 'shards' for one endpoint over shards, or ''
-- ARGV[4]       the calling app's wake-up channel, which ends with its id
--
-- Returns one result for each operation. A string is that operation's error. If a message could not
-- be published, ['apps' or 'redisson', that error] follows the results.
-- A single number comes without a list around it.

local KEYS, ARGV, call, try_call = KEYS, ARGV, redis.call, redis.pcall
local COUNTER, letters, topology, FIXED = KEYS[#KEYS], ARGV[1], ARGV[3], 4
local EXCLUSIVE, HOLDER, REDISSON_CHANNEL = 'write:1', 'nest:holder:', 'redisson_lock__channel:'

-- What is left to do of each operation that is partly done.
local replaced

local byte, format, floor = string.byte, string.format, math.floor
local JSON, RELEASE, NEW_ACQUIRE = 106, 114, 65 -- The bytes of j, r and A.
local size = #letters
-- With room for one result, the table need not grow for a single operation.
local results, unanswered = { false }, size

--#include uncontended.lua

-- Lua builds every function anew on each call of the script, which takes longer than an
-- uncontended lock does. So each is built only if an operation that is left needs it.
if unanswered > 0 then
  --#include basics.lua
  local wake_prefix, app = ARGV[4]:match('^(.*:)(.*)')

  local function decode(n, letter, settings)
    if letter == JSON then return cjson.decode(ARGV[FIXED + n]) end
    if letter == RELEASE then return { 'release', ARGV[FIXED + n] } end
    local lease, label = tonumber(ARGV[settings]), ARGV[settings + 1]
    local waiting, place_ms, gets_wake_ups = unpack(cjson.decode(ARGV[settings + 2]))
    return { 'acquire', EXCLUSIVE, 0, waiting, place_ms, gets_wake_ups, ARGV[FIXED + n], lease, label, 1 }
  end

  local left, wanted, settings = {}, {}, FIXED + size - 2
  for n = 1, size do
    local letter = byte(letters, n)
    if letter == NEW_ACQUIRE then settings = settings + 3 end
    if not results[n] then
      left[n] = replaced and replaced[n] or decode(n, letter, settings)
      wanted[left[n][1]] = true
    end
  end

  local operations = {}
  --#include holders.lua
  --#include queue.lua
  --#include redisson.lua

  local function run(name, ...) return operations[name](...) end
  -- With precautions, a new grant asks `refuse_grant` first. It returns why there can be none, or nil.
  local refuse_grant, read_hold_off
  if ARGV[2] ~= '' then
    local precautions = cjson.decode(ARGV[2])
    -- Hosts may refuse INFO, and then it has no fields.
    local function info(section)
      local ok, text = pcall(call, 'INFO', section)
      return ok and text or ''
    end
    local function field(text, name)
      local _, last = text:find('\n' .. name .. ':', 1, true)
      return last and text:match('^[%w-]+', last + 1)
    end
    --#include hold-off.lua
    --#include eviction.lua
  end

  if wanted.renew or wanted.transfer or wanted.touch or wanted.reinstate then
    --#include renew.lua
  end
  if wanted.acquire or wanted.reinstate then
    --#include acquire.lua
    if wanted.reinstate then
      --#include reinstate.lua
    end
  end
  if wanted.release or wanted.evict then
    --#include release.lua
  end
  if wanted.inspect or wanted.is_locked then
    --#include inspect.lua
  end

  -- Each operation is guarded, so that one bad key fails alone.
  for n = 1, size do
    local operation = left[n]
    if operation then
      local ok, result = pcall(run, operation[1], KEYS[2 * n - 1], KEYS[2 * n], unpack(operation, 2))
      results[n] = ok and result or error_text(result)
    end
  end

  -- Only after a grant: a full Redis refuses a script's first write, which here would fail the batch.
  if counts_token then call('SET', COUNTER, digits(last_token)) end
end

return size == 1 and not results[2] and type(results[1]) == 'number' and results[1] or results
