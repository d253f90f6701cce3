CREATE TABLE onceward.consumers (
    org text COLLATE "C" NOT NULL,
    name bytea NOT NULL,
    position bigint NOT NULL DEFAULT 0,
    moved_at bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (org, name)
);

CREATE SEQUENCE onceward.dead_letter_numbers;

CREATE TABLE onceward.dead_letters (
    number bigint NOT NULL,
    kept_at bigint NOT NULL,
    org text COLLATE "C" NOT NULL,
    identity bytea NOT NULL,
    transaction_id bytea NOT NULL,
    document bytea NOT NULL,
    PRIMARY KEY (org, number),
    UNIQUE (org, identity)
);
CREATE INDEX dead_letters_id ON onceward.dead_letters (org, transaction_id, number);
