#!lua flags=no-writes

return redis.call('ZCOUNT', range_of(ARGV[1], ARGV[2]))
