-- A writer locks its org's row here last, and holds it to the commit. So positions become visible
-- in order, which those of a sequence would not.
CREATE TABLE onceward.feeds (org text COLLATE "C" PRIMARY KEY, head bigint NOT NULL);

CREATE SEQUENCE onceward.chunk_ids;

CREATE TABLE onceward.chunks (
    id bigint PRIMARY KEY,
    last_position bigint NOT NULL,
    accepted_at bigint NOT NULL,
    sweep_at bigint,  -- When the last of its ids expires. NULL once they are swept.
    org text COLLATE "C" NOT NULL,
    events bytea NOT NULL,  -- A JSON array, compressed with Zstandard.
    UNIQUE (org, last_position)
);
ALTER TABLE onceward.chunks ALTER events SET STORAGE EXTERNAL;
CREATE INDEX chunks_sweep ON onceward.chunks (sweep_at, accepted_at);

-- One unique index decides every race. uuid is the most compact type of 16 bytes.
CREATE TABLE onceward.event_ids (
    hash uuid PRIMARY KEY,
    chunk bigint NOT NULL,
    expires_at bigint NOT NULL
);

-- Adds all of the ids, or none if one is there already. That costs half as much as ON CONFLICT.
CREATE FUNCTION onceward.add_new_ids(
    hashes uuid[], chunks bigint[], late_expiries bigint[], usual_expiry bigint
) RETURNS boolean LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO onceward.event_ids
    SELECT hash, chunk, coalesce(late_expiry, usual_expiry)
    FROM (SELECT unnest(hashes), unnest(chunks), unnest(late_expiries)) o (hash, chunk, late_expiry)
    ORDER BY hash;
    RETURN true;
EXCEPTION WHEN unique_violation THEN
    RETURN false;
END $$;
