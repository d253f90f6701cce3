-- The pieces of a contract as its edits have left them. They can be made again from the edits.
CREATE TABLE onceward_resource_parts (
    org TEXT NOT NULL,
    id TEXT NOT NULL,
    name BLOB NOT NULL,
    document BLOB NOT NULL,
    PRIMARY KEY (org, id, name)
);

-- What one customer_id used on one day. A row with the name '' covers the whole org.
CREATE TABLE onceward_day_totals (
    id INTEGER PRIMARY KEY,
    org TEXT NOT NULL,
    name BLOB NOT NULL,
    day INTEGER NOT NULL,
    known_at INTEGER NOT NULL,
    voids INTEGER NOT NULL,
    after INTEGER NOT NULL,
    through INTEGER NOT NULL,
    document BLOB NOT NULL
);
CREATE INDEX onceward_day_totals_name ON onceward_day_totals (org, name, day, known_at);
CREATE INDEX onceward_day_totals_day ON onceward_day_totals (org, day);

-- How far along each feed the totals have come. They start from nothing, and catch up later.
CREATE TABLE onceward_totals_marks (
    org TEXT PRIMARY KEY, position INTEGER NOT NULL, erasures INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE onceward_event_counts (
    org TEXT NOT NULL, name BLOB NOT NULL, count INTEGER NOT NULL, PRIMARY KEY (org, name)
) WITHOUT ROWID;

CREATE TABLE onceward_voids (
    org TEXT NOT NULL, position INTEGER NOT NULL, voided_at INTEGER NOT NULL,
    PRIMARY KEY (org, position)
) WITHOUT ROWID;

CREATE TABLE onceward_conflicts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    org TEXT NOT NULL,
    seen_at INTEGER NOT NULL,
    identity BLOB NOT NULL,
    transaction_id BLOB NOT NULL,
    position INTEGER NOT NULL,
    first_name BLOB NOT NULL,
    copy_name BLOB NOT NULL,
    document BLOB NOT NULL,
    UNIQUE (org, identity)
);
CREATE INDEX onceward_conflicts_newest ON onceward_conflicts (org, number);
CREATE INDEX onceward_conflicts_id ON onceward_conflicts (org, transaction_id, number);
CREATE INDEX onceward_conflicts_position ON onceward_conflicts (org, position);

CREATE TABLE onceward_alias_changes (
    seq INTEGER PRIMARY KEY,
    org TEXT NOT NULL,
    changed_at INTEGER NOT NULL,
    name BLOB NOT NULL,
    owner_before TEXT
);
CREATE INDEX onceward_alias_changes_time ON onceward_alias_changes (org, changed_at);
