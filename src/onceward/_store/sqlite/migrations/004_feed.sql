CREATE TABLE onceward_consumers (
    org TEXT NOT NULL,
    name BLOB NOT NULL,
    position INTEGER NOT NULL DEFAULT 0,
    moved_at INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (org, name)
) WITHOUT ROWID;

CREATE TABLE onceward_dead_letters (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    kept_at INTEGER NOT NULL,
    org TEXT NOT NULL,
    identity BLOB NOT NULL,
    transaction_id BLOB NOT NULL,
    document BLOB NOT NULL,
    UNIQUE (org, identity)
);
CREATE INDEX onceward_dead_letters_newest ON onceward_dead_letters (org, number);
CREATE INDEX onceward_dead_letters_id ON onceward_dead_letters (org, transaction_id, number);
