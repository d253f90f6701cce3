#!lua flags=allow-oom

-- For each id, old outcome, old details, new outcome and new details: replaces whichever of the two
-- is still as it was read. Gives how many keys changed.
local changed = 0
for at = 1, #ARGV, 5 do
  local id, old_outcome, old_details, outcome, details = unpack(ARGV, at, at + 4)
  local bucket = bucket_of(id)
  local record, stored_details = unpack(redis.call('HMGET', bucket, id, details_field(id)))
  local swapped = 0
  if record and outcome ~= old_outcome and record == without_outcome(record) .. old_outcome then
    keep(id, id, without_outcome(record) .. outcome)
    swapped = 1
  end
  if details ~= old_details and stored_details == old_details then
    keep(id, details_field(id), details)
    swapped = 1
  end
  changed = changed + swapped
end
return changed
