-- Adds to what quotas have spent, or raises it to at least a number.
local is_floor = ARGV[1] == '1'

for index, key in ipairs(KEYS) do
  local held, calls = tonumber(redis.call('GET', key)) or 0, tonumber(ARGV[index * 2])
  redis.call('SET', key, math.max(is_floor and held or 0, is_floor and calls or held + calls))
  redis.call('EXPIREAT', key, ARGV[index * 2 + 1])
end
return 0
