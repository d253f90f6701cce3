-- Why a consumer cannot go on. Moving it clears this.
ALTER TABLE onceward.consumers ADD COLUMN stall bytea;
-- The last position that it may have passed on without knowing.
ALTER TABLE onceward.consumers ADD COLUMN offered bigint NOT NULL DEFAULT 0;

-- The dead letters that an operator wants their forwarder to send again.
CREATE TABLE onceward.resends (
    org text COLLATE "C" NOT NULL, number bigint NOT NULL, consumer bytea NOT NULL,
    PRIMARY KEY (org, number)
);
