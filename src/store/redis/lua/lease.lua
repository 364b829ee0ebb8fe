-- Takes or renews a lease. Says whether it was still held, and how many are.
local leases, holder, length = KEYS[1], ARGV[1], ARGV[2]

local was_held = (tonumber(redis.call('ZSCORE', leases, holder)) or 0) > now
-- A server that is full refuses only a script's first write, so this one comes first.
redis.call('ZADD', leases, now + length, holder)
redis.call('ZREMRANGEBYSCORE', leases, '-inf', now)
return {was_held and 1 or 0, redis.call('ZCARD', leases)}
