CREATE TABLE onceward_feeds (org TEXT PRIMARY KEY, head INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE onceward_chunks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    org TEXT NOT NULL,
    last_position INTEGER NOT NULL,
    accepted_at INTEGER NOT NULL,
    -- When its ids expire, and a JSON object of the few that expire later. Keeping these out of
    -- the index of ids keeps that index small.
    expires_at INTEGER NOT NULL,
    late_expiries BLOB,
    -- When the last of its ids expires. NULL once they are swept.
    sweep_at INTEGER,
    events BLOB NOT NULL
);
CREATE UNIQUE INDEX onceward_chunks_feed ON onceward_chunks (org, last_position);
CREATE INDEX onceward_chunks_sweep ON onceward_chunks (sweep_at, accepted_at);

CREATE TABLE onceward_event_ids (hash BLOB PRIMARY KEY, chunk INTEGER NOT NULL) WITHOUT ROWID;
