CREATE TABLE onceward.changes (
    seq bigint GENERATED ALWAYS AS IDENTITY,
    org text COLLATE "C" NOT NULL,
    subject bytea NOT NULL,
    document bytea NOT NULL,
    PRIMARY KEY (org, seq)
);
CREATE INDEX changes_subject ON onceward.changes (subject, org, seq);

CREATE TABLE onceward.tallies (
    org text COLLATE "C" NOT NULL,
    bucket text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    amount bigint NOT NULL,
    expires_at bigint,
    PRIMARY KEY (org, bucket, name)
);
CREATE INDEX tallies_expiry ON onceward.tallies (expires_at);
