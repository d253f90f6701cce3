CREATE TABLE onceward_changes (
    seq INTEGER PRIMARY KEY,
    org TEXT NOT NULL,
    subject BLOB NOT NULL,
    document BLOB NOT NULL
);
CREATE INDEX onceward_changes_org ON onceward_changes (org);
CREATE INDEX onceward_changes_subject ON onceward_changes (org, subject);

CREATE TABLE onceward_tallies (
    org TEXT NOT NULL,
    bucket TEXT NOT NULL,
    name TEXT NOT NULL,
    amount INTEGER NOT NULL,
    expires_at INTEGER,
    PRIMARY KEY (org, bucket, name)
) WITHOUT ROWID;
CREATE INDEX onceward_tallies_expiry ON onceward_tallies (expires_at);
