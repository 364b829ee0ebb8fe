-- One table: a hash of values, its keys in order, and their expiries.
local values, order, expiries, revisions = KEYS[1], KEYS[2], KEYS[3], KEYS[4]

-- A value that has not expired, and the milliseconds that it has left.
local function look(key)
  local expires = tonumber(redis.call('ZSCORE', expiries, key))
  if expires and expires <= now then
    return false, false
  end
  return redis.call('HGET', values, key), expires and expires - now or false
end

local function remove(key)
  redis.call('HDEL', values, key)
  redis.call('ZREM', order, key)
  redis.call('ZREM', expiries, key)
end

local operations = {}

function operations.read(key)
  return (look(key))
end

-- No JSON is empty or a lone star, so '' stands for no value and '*' for any.
function operations.swap(name, key, expected, new, lifetime)
  local held = look(key)
  if expected ~= '*' and expected ~= (held or '') or not held and new == '' then
    return held
  end
  -- A count would repeat itself in a store that has lost data.
  local revision = tonumber(redis.call('HGET', revisions, name)) or 0
  redis.call('HSET', revisions, name, math.max(revision + 1, now_us))
  remove(key)
  if new ~= '' then
    redis.call('HSET', values, key, new)
    redis.call('ZADD', order, 0, key)
    if lifetime ~= '' then
      redis.call('ZADD', expiries, now + lifetime, key)
    end
  end
  return held
end

function operations.scan(from, prefix, most)
  local rows = {}
  local keys = redis.call('ZRANGEBYLEX', order, from, '(' .. prefix .. '\255', 'LIMIT', 0, most)
  for at, key in ipairs(keys) do
    rows[at] = {key, look(key)}
  end
  return rows
end

function operations.count()
  return redis.call('HLEN', values) - redis.call('ZCOUNT', expiries, '-inf', now)
end

function operations.sweep(page, most)
  local expired = redis.call('ZCOUNT', expiries, '-inf', now)
  local count = math.min(math.max(expired, redis.call('ZCARD', expiries) - most), tonumber(page))
  local keys = count > 0 and redis.call('ZRANGE', expiries, 0, count - 1) or {}
  for _, key in ipairs(keys) do
    remove(key)
  end
  return #keys
end

return operations[ARGV[1]](unpack(ARGV, 2))
