-- Takes or renews a lease. Says whether it was still held, and how many are.
local leases, holder, length = KEYS[1], ARGV[1], ARGV[2]

redis.call('ZREMRANGEBYSCORE', leases, '-inf', now)
local was_held = 1 - redis.call('ZADD', leases, now + length, holder)
return {was_held, redis.call('ZCARD', leases)}
