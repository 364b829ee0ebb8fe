-- Charges one call to every meter, or to none. Each meter has three keys and five arguments.
local leases, holder = KEYS[1], ARGV[1]
local WEEK = 7 * 24 * 3600 * 1000

-- The calls of a replica whose lease has ended do not count.
local function running(key)
  local sum, fields = 0, redis.call('HGETALL', key)
  for at = 1, #fields, 2 do
    local owner = fields[at]
    if owner == holder or (tonumber(redis.call('ZSCORE', leases, owner)) or 0) > now then
      sum = sum + math.max(tonumber(fields[at + 1]), 0)
    else
      redis.call('HDEL', key, owner)
    end
  end
  return sum
end

local meters, is_granted = {}, true
for index = 1, (#KEYS - 1) / 3 do
  local meter = {backlog = 0, wait = 0, is_full = false, spent = 0}
  meter.rate, meter.running, meter.quota = unpack(KEYS, index * 3 - 1)
  for at, name in ipairs({'interval', 'burst', 'most', 'total', 'expires'}) do
    meter[name] = tonumber(ARGV[index * 5 - 4 + at])
  end
  -- The generic cell rate algorithm: the key holds the time at which the burst is earned back.
  if meter.interval > 0 then
    meter.backlog = math.max((tonumber(redis.call('GET', meter.rate)) or 0) - now_us, 0)
    meter.wait = math.max(meter.backlog - (meter.burst - 1) * meter.interval, 0)
  end
  meter.is_full = meter.most > 0 and running(meter.running) >= meter.most
  if meter.total > 0 then
    meter.spent = tonumber(redis.call('GET', meter.quota)) or 0
  end
  local is_spent = meter.total > 0 and meter.spent >= meter.total
  is_granted = is_granted and meter.wait < 1 and not meter.is_full and not is_spent
  meters[index] = meter
end

local readings = {}
for index, meter in ipairs(meters) do
  if is_granted and meter.interval > 0 then
    meter.backlog = meter.backlog + meter.interval
    redis.call('SET', meter.rate, now_us + meter.backlog, 'PX', math.ceil(meter.backlog / 1000) + 1)
  end
  if is_granted and meter.most > 0 then
    redis.call('HINCRBY', meter.running, holder, 1)
    redis.call('PEXPIRE', meter.running, WEEK)
  end
  if is_granted and meter.total > 0 then
    meter.spent = redis.call('INCR', meter.quota)
    redis.call('EXPIREAT', meter.quota, meter.expires)
  end
  readings[index] = {meter.backlog, meter.wait, meter.is_full and 1 or 0, meter.spent}
end
return {is_granted and 1 or 0, readings}
