-- Names begin with onceward_, because these tables may share a file with the user's own.

CREATE TABLE onceward_clock (offset_ms INTEGER NOT NULL, frozen_at INTEGER);
INSERT INTO onceward_clock VALUES (0, NULL);

CREATE VIEW onceward_now AS
SELECT coalesce(
    frozen_at, CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) + offset_ms
) AS now
FROM onceward_clock;

-- Unfinished keys stand apart from finished ones. This table stays tiny, so a claim dirties one
-- page however many keys are stored.
CREATE TABLE onceward_claims (
    id BLOB PRIMARY KEY,
    org TEXT NOT NULL,
    label BLOB NOT NULL,
    fingerprint BLOB NOT NULL,
    credentials BLOB NOT NULL,
    owner INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    lease_until INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE onceward_outcomes (
    id BLOB NOT NULL UNIQUE,
    org TEXT NOT NULL,
    label BLOB NOT NULL,
    fingerprint BLOB NOT NULL,
    credentials BLOB NOT NULL,
    owner INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    finished_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    outcome BLOB NOT NULL
);
CREATE INDEX onceward_outcomes_expiry ON onceward_outcomes (org, expires_at);
CREATE INDEX onceward_outcomes_failed ON onceward_outcomes (org, expires_at) WHERE failed;

-- A key is in one of the two tables at a time, and moves in a single statement.
CREATE TRIGGER onceward_finish AFTER INSERT ON onceward_outcomes
BEGIN DELETE FROM onceward_claims WHERE id = new.id; END;
CREATE TRIGGER onceward_reclaim AFTER INSERT ON onceward_claims
BEGIN DELETE FROM onceward_outcomes WHERE id = new.id; END;

CREATE TABLE onceward_tokens (
    hash BLOB PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    org TEXT NOT NULL,
    name BLOB NOT NULL,
    created_at INTEGER NOT NULL,
    revoked_at INTEGER
);

CREATE TABLE onceward_customers (
    seq INTEGER PRIMARY KEY,
    org TEXT NOT NULL,
    id TEXT NOT NULL,
    archived INTEGER NOT NULL DEFAULT 0,
    document BLOB NOT NULL,
    UNIQUE (org, id)
);
CREATE INDEX onceward_customers_page ON onceward_customers (org, archived);

CREATE TABLE onceward_customer_names (
    org TEXT NOT NULL,
    name BLOB NOT NULL,
    customer_id TEXT NOT NULL,
    PRIMARY KEY (org, name)
) WITHOUT ROWID;

CREATE TABLE onceward_resources (
    seq INTEGER PRIMARY KEY,
    org TEXT NOT NULL,
    id TEXT NOT NULL,
    kind BLOB NOT NULL,
    parent BLOB NOT NULL,
    uniqueness_key BLOB,
    document BLOB NOT NULL,
    UNIQUE (org, id)
);
CREATE UNIQUE INDEX onceward_resources_key ON onceward_resources (org, uniqueness_key)
WHERE uniqueness_key IS NOT NULL;
CREATE INDEX onceward_resources_page ON onceward_resources (org, kind, parent);
