#!lua flags=no-writes

return {now, clock[1], clock[2]}
