CREATE TABLE onceward_feeds (org TEXT PRIMARY KEY, head INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE onceward_chunks (
    id INTEGER PRIMARY KEY,
    org TEXT NOT NULL,
    last_position INTEGER NOT NULL,
    accepted_at INTEGER NOT NULL,
    -- When its ids expire, and a JSON object of the few that expire later. Keeping these out of
    -- the index of ids keeps that index small.
    expires_at INTEGER NOT NULL,
    late_expiries BLOB,
    -- When the last of its ids expires. NULL once they are swept.
    sweep_at INTEGER,
    events BLOB NOT NULL  -- A JSON array, compressed with Zstandard.
);
CREATE UNIQUE INDEX onceward_chunks_feed ON onceward_chunks (org, last_position);
CREATE INDEX onceward_chunks_sweep ON onceward_chunks (sweep_at, accepted_at);

-- The index of ids, newest level first.
CREATE TABLE onceward_event_ids_0 (hash BLOB PRIMARY KEY, chunk INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE onceward_event_ids_1 (hash BLOB PRIMARY KEY, chunk INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE onceward_event_ids_2 (hash BLOB PRIMARY KEY, chunk INTEGER NOT NULL) WITHOUT ROWID;

-- About how many ids a level holds, and the hash after which its next slice begins.
CREATE TABLE onceward_id_levels (
    level INTEGER PRIMARY KEY, size INTEGER NOT NULL, after BLOB NOT NULL
);
INSERT INTO onceward_id_levels VALUES (0, 0, x''), (1, 0, x'');
