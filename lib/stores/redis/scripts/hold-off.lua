-- Keeps new grants back while this primary may have forgotten a grant that somebody still counts on.
-- docs/internals.md explains the protocol.
--
-- The marker's value is 'id replid since cause noticed'. The process with that id (its run_id, if
-- INFO tells it) and that history has forgotten nothing after `since`. `noticed` is when an app found
-- that the process had replaced another, or 0: a server's first use is no reason for a brief hold-off.

-- Longer than an app takes to reconnect and put its locks back, and shorter than the default wait.
local BRIEF_MS = 1500
-- After this long, every app that was connected to the earlier process has been back.
local PAST_MS = 60000

local CAUSES = {
  start = 'it has just started',
  promotion = 'it has taken over from another primary',
  flush = 'its data was removed',
}

-- The latest time at which a primary without a marker of its own may have forgotten a grant.
local function last_loss(server, was_promoted)
  local commands = info('commandstats')
  local function has_run(name) return commands:find('cmdstat_' .. name) end
  if was_promoted or has_run('replicaof') or has_run('slaveof') or has_run('cluster|failover') then
    return now, 'promotion'
  end
  if has_run('flush') or has_run('swapdb') then return now, 'flush' end
  -- This may be another server than the one that had the marker, and may have started long before
  -- that one stopped.
  local uptime = field(server, 'uptime_in_seconds')
  if precautions.seenId or not uptime or commands == '' then return now, 'start' end
  -- Uptime counts whole seconds.
  return math.min(now, (floor(now / 1000) - uptime + 1) * 1000), 'start'
end

-- Brings the marker up to date. Returns the server's id, how long it still holds off, and why.
local function check_marker()
  local marker, hold_off_ms, seen_id = precautions.marker, precautions.holdOffMs, precautions.seenId
  local server, replication = info('server'), info('replication')
  local run_id, replid = field(server, 'run_id'), field(replication, 'master_replid')
  local earlier_replid = field(replication, 'master_replid2')
  local has_info = run_id and replid and earlier_replid
  if hold_off_ms > 0 and not has_info then
    error({ err = 'holdOffMs needs INFO in scripts, with run_id, master_replid and master_replid2' })
  end
  local was_promoted = has_info and earlier_replid:find('[^0]')

  local is_readable, value = pcall(call, 'GET', marker)
  if not is_readable then
    -- Some Clusters let no script touch a key of another slot. They must still grant locks.
    if hold_off_ms == 0 and not error_text(value):find('non local key') then return '', 0 end
    error(value)
  end
  local id, marked_replid, since, cause, noticed = (value or ''):match('^(%w+) (%w+) (%d+) (%a+) ?(%d*)')
  since, noticed = tonumber(since), tonumber(noticed) or 0

  -- master_replid also changes when the first replica attaches, and then there is no earlier one.
  -- Without INFO, the sign of another process is that it lacked this script.
  local is_other = has_info and (id ~= run_id or marked_replid ~= replid and was_promoted)
    or not has_info and precautions.lackedScript and id == seen_id
  local is_outdated = not id or is_other
  if is_outdated then
    since, cause = last_loss(server, was_promoted)
    noticed = id and now - since < PAST_MS and now or 0
    id, marked_replid = has_info and run_id or digits(now_us), replid or '0'
  end
  -- After an empty restart, only an app that knew the earlier server can tell it from a first use.
  if seen_id and seen_id ~= id and noticed == 0 then since, noticed, is_outdated = now, now, true end
  if is_outdated then
    call('SET', marker, format('%s %s %s %s %s', id, marked_replid, digits(since), cause, digits(noticed)))
  end

  local ends = noticed + BRIEF_MS
  if hold_off_ms > 0 then
    -- With min-replicas-to-write, a cut-off old primary goes on renewing for the lag. It is not
    -- stored, since the app that writes the marker may not have read the lag yet.
    local lags = cause == 'promotion' and field(replication, 'min_slaves_good_slaves')
    ends = math.max(ends, since + hold_off_ms + (lags and precautions.lagMs or 0))
  end
  return id, math.max(ends - now, 0), cause
end

local hold_off = { id = '', left = 0 }
local is_checked = not precautions.marker

-- The state of the hold-off. Its `refusal` says why there can be no new grant now.
function read_hold_off()
  if is_checked then return hold_off end
  is_checked = true
  local ok, id, left, cause = pcall(check_marker)
  if not ok then
    hold_off = { id = '', left = -1, refusal = 'NOHOLDOFF ' .. error_text(id) }
    return hold_off
  end
  hold_off = { id = id, left = left }
  if left > 0 then
    hold_off.refusal = format(
      'HOLDOFF It may have forgotten locks that are still held, as %s. It grants none for another %s ms%s',
      CAUSES[cause] or cause, digits(left), precautions.holdOffMs > 0 and ' (holdOffMs)' or '')
  end
  return hold_off
end

-- No later call can tell that the script was missing, so this one looks even if it grants nothing.
if precautions.lackedScript then read_hold_off() end
