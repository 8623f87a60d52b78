-- The stream's steps, each of which Redis runs whole. ARGV[1] names the step; KEYS[1] is the prefix of every key.
local prefix = KEYS[1]
local partitions = tonumber(ARGV[2])
local args = {}
for i = 3, #ARGV do args[i - 2] = ARGV[i] end

-- A partition has one consumer, whoever holds its lease, so a new owner inherits what the last left pending.
local GROUP, CONSUMER = 'workers', 'owner'

local function stream(partition) return prefix .. 'events:' .. partition end
local function lease(partition) return prefix .. 'owner:' .. partition end
local function owns(worker, partition) return redis.call('GET', lease(partition)) == worker end
local function number(id) return tonumber(string.match(id, '^%d+')) end

local function add(partition, id, fields)
  if redis.call('EXISTS', stream(partition)) == 0 then
    redis.call('XGROUP', 'CREATE', stream(partition), GROUP, '0', 'MKSTREAM')
  end
  redis.call('XADD', stream(partition), id, unpack(fields))
end

local function length()
  local total = 0
  for partition = 0, partitions - 1 do total = total + redis.call('XLEN', stream(partition)) end
  return total
end

local function wake_workers()
  redis.call('LPUSH', prefix .. 'wake', 1, 1)
  redis.call('LTRIM', prefix .. 'wake', 0, 1)
end

-- Each partition that has entries, with the number of its oldest, oldest first.
local function waiting()
  local found = {}
  for partition = 0, partitions - 1 do
    local first = redis.call('XRANGE', stream(partition), '-', '+', 'COUNT', 1)[1]
    if first then table.insert(found, {partition, number(first[1])}) end
  end
  table.sort(found, function(a, b) return a[2] < b[2] end)
  return found
end

local steps = {}

-- One counter numbers the entries of all partitions. Returns 0, and adds nothing, if there is no room.
function steps.publish()
  local room, request, count = tonumber(args[1]), args[2], (#args - 2) / 3
  if length() + count > room then return 0 end
  local id = redis.call('INCRBY', prefix .. 'head', count) - count
  for i = 3, #args, 3 do
    id = id + 1
    add(args[i], string.format('%d-0', id), {'request', request, 'at', args[i + 1], 'event', args[i + 2]})
  end
  wake_workers()
  return 1
end

-- Leases free partitions until it has enough of their oldest entries. Returns {partition, attempts, entries} for each.
function steps.claim()
  local worker, lease_ms, wanted, suspect_from = args[1], args[2], tonumber(args[3]), tonumber(args[4])
  local claimed = {}
  redis.call('SET', prefix .. 'working', 1, 'PX', lease_ms)
  for _, found in ipairs(waiting()) do
    local partition = found[1]
    local pending = redis.call('XPENDING', stream(partition), GROUP, '-', '+', 1)[1]
    local attempts = pending and pending[4] or 0
    local is_suspect = attempts >= suspect_from  -- then it goes alone, so that it takes no other entry down with it
    if not (is_suspect and #claimed > 0) and redis.call('SET', lease(partition), worker, 'NX', 'PX', lease_ms) then
      local entries = redis.call(
        'XREADGROUP', 'GROUP', GROUP, CONSUMER, 'COUNT', is_suspect and 1 or wanted,
        'STREAMS', stream(partition), pending and '0' or '>')[1][2]
      table.insert(claimed, {partition, attempts, entries})
      wanted = wanted - #entries
      if is_suspect or wanted <= 0 then break end
    end
  end
  return claimed
end

function steps.extend()
  local worker, lease_ms = args[1], args[2]
  redis.call('SET', prefix .. 'working', 1, 'PX', lease_ms)
  for partition = 0, partitions - 1 do
    if owns(worker, partition) then redis.call('PEXPIRE', lease(partition), lease_ms) end
  end
end

local function release(worker)
  for partition = 0, partitions - 1 do
    if owns(worker, partition) then redis.call('DEL', lease(partition)) end
  end
end

-- Removes exactly the entries that were applied, and tells their publishers. A worker that lost its lease leaves
-- both to the new owner.
function steps.finish()
  local worker, reply_seconds, counts = args[1], args[2], {}
  for i = 3, #args, 4 do
    local partition, id, request, accepted = args[i], args[i + 1], args[i + 2], tonumber(args[i + 3])
    if owns(worker, partition) then
      redis.call('XACK', stream(partition), GROUP, id)
      redis.call('XDEL', stream(partition), id)
      local count = counts[request] or {0, 0}
      counts[request] = {count[1] + 1, count[2] + accepted}
    end
  end
  for request, count in pairs(counts) do
    redis.call('RPUSH', prefix .. 'reply:' .. request, count[1] .. ' ' .. count[2])
    redis.call('EXPIRE', prefix .. 'reply:' .. request, reply_seconds)
  end
  release(worker)
end

-- The worker lived to say that it failed, so the attempt does not count against the entries.
function steps.give_back()
  local worker = args[1]
  for i = 2, #args, 2 do
    if owns(worker, args[i]) then
      redis.call('XCLAIM', stream(args[i]), GROUP, CONSUMER, 0, args[i + 1], 'RETRYCOUNT', 0, 'JUSTID')
    end
  end
  release(worker)
end

-- How many entries there are, the number of the oldest and of the last one ever, and whether any worker is alive.
function steps.measure()
  local oldest = waiting()[1]
  local head = tonumber(redis.call('GET', prefix .. 'head') or 0)
  return {length(), oldest and oldest[2] or head + 1, head, redis.call('EXISTS', prefix .. 'working')}
end

-- XDEL only flags an entry that shares its node with live ones, and Redis writes whole nodes to its files.
function steps.repack()
  for partition = 0, partitions - 1 do
    local entries = redis.call('XRANGE', stream(partition), '-', '+')
    redis.call('DEL', stream(partition))
    for _, entry in ipairs(entries) do add(partition, entry[1], entry[2]) end
  end
end

return steps[ARGV[1]]()
