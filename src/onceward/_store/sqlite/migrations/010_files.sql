-- Why a consumer cannot go on. Moving it clears this.
ALTER TABLE onceward_consumers ADD COLUMN stall BLOB;
-- The last position that it may have passed on without knowing.
ALTER TABLE onceward_consumers ADD COLUMN offered INTEGER NOT NULL DEFAULT 0;

-- The dead letters that an operator wants their forwarder to send again.
CREATE TABLE onceward_resends (
    org TEXT NOT NULL, number INTEGER NOT NULL, consumer BLOB NOT NULL, PRIMARY KEY (org, number)
) WITHOUT ROWID;
