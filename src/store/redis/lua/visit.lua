-- Says what the store is and what has changed in it. An empty one is founded.
local marker, revisions = KEYS[1], KEYS[2]
local format, new_id, known_id, keys, is_joining = unpack(ARGV)

if redis.call('HEXISTS', marker, 'id') == 0 then
  redis.call('HSET', marker, 'format', format, 'id', new_id)
end
-- Mostly it writes nothing, and so works on a server that is full or read-only.
if redis.call('HEXISTS', marker, 'keys') == 0 then
  redis.call('HSET', marker, 'keys', keys)
end
local held = redis.call('HMGET', marker, 'format', 'id', 'keys', 'restored')
if held[1] ~= format then
  return {'format', held[1], {false, false}, {}}
end

local shares_a_key = false
for key in string.gmatch(keys, '%x+') do
  shares_a_key = shares_a_key or string.find(held[3], key, 1, true) ~= nil
end
if not shares_a_key then
  return {'keys', held[2], {false, false}, {}}
end

if is_joining == '1' and held[3] ~= keys then
  redis.call('HSET', marker, 'keys', keys)
end
if known_id ~= '' and known_id ~= held[2] and not held[4] then
  redis.call('HSETNX', marker, 'emptied', time[1])
end
local losses = redis.call('HMGET', marker, 'emptied', 'rewound')
return {'ok', held[2], losses, redis.call('HGETALL', revisions)}
