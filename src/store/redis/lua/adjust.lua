-- Adds to a holder's numbers of running calls, and ends the lease that it takes over from.
local leases, holder, retired = KEYS[1], ARGV[1], ARGV[2]
local WEEK = 7 * 24 * 3600 * 1000

for index = 2, #KEYS do
  if redis.call('HINCRBY', KEYS[index], holder, ARGV[index + 1]) == 0 then
    redis.call('HDEL', KEYS[index], holder)
  end
  redis.call('PEXPIRE', KEYS[index], WEEK)
end
if retired ~= '' then
  redis.call('ZREM', leases, retired)
end
return 0
