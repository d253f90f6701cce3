-- Event ids on a Citus cluster. `onceward distribute` runs this, and no migration does.

SET LOCAL citus.multi_shard_modify_mode = sequential;  -- Tables and functions commit together.

-- An id's hash decides its part, and each part has a shard to itself, which Citus places.
CREATE TABLE onceward.event_id_parts (
    hash uuid NOT NULL,
    chunk bigint NOT NULL,
    expires_at bigint NOT NULL,
    part integer NOT NULL,
    PRIMARY KEY (hash, part)
);
SELECT create_distributed_table('onceward.event_id_parts', 'part', shard_count := {parts});

-- The value of `part` for each part, and how far the ids that the store had before have moved.
CREATE TABLE onceward.event_id_layout (parts integer[] NOT NULL, moved_through uuid);
INSERT INTO onceward.event_id_layout SELECT array_agg(first ORDER BY first) FROM (
    SELECT min(n) AS first FROM generate_series(1, 100 * {parts}) n
    GROUP BY get_shard_id_for_distribution_column('onceward.event_id_parts', n)
) each_shard;
SELECT citus_add_local_table_to_metadata('onceward.event_id_layout');

-- Each function serves one part, on its worker. Arrays come as text, so that the coordinator passes
-- them on without reading their elements.

-- Gives the hashes that were known, end to end. No earlier id can be in one of these chunks.
-- A long wait may be for a transaction that a crash left prepared, which a retry first settles.
CREATE FUNCTION onceward.remember_ids(
    this_part integer, hashes text, chunks text, late_expiries text, usual_expiry bigint, now bigint
) RETURNS bytea LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '2s' AS $$
DECLARE
    offered uuid[] := hashes::uuid[];
    our_chunks bigint[] := chunks::bigint[];
    late bigint[] := late_expiries::bigint[];
    known bytea;
BEGIN
    -- Citus loses a parameter that stands after ON CONFLICT, so the time is written in.
    EXECUTE format($insert$
        INSERT INTO onceward.event_id_parts AS e
        SELECT hash, chunk, coalesce(late_expiry, $4), $5
        FROM (SELECT unnest($1), unnest($2), unnest($3)) o (hash, chunk, late_expiry) ORDER BY hash
        ON CONFLICT (hash, part) DO UPDATE
        SET chunk = excluded.chunk, expires_at = excluded.expires_at WHERE e.expires_at <= %s
    $insert$, now) USING offered, our_chunks, late, usual_expiry, this_part;
    -- The row count cannot spare us this: Citus counts the rows offered, not those inserted.
    our_chunks := ARRAY(SELECT DISTINCT unnest(our_chunks));
    SELECT string_agg(uuid_send(hash), '') INTO known FROM onceward.event_id_parts
    WHERE part = this_part AND hash = ANY (offered) AND chunk <> ALL (our_chunks);
    RETURN known;
END $$;

-- Gives each hash that has not expired and then its chunk, end to end.
CREATE FUNCTION onceward.locate_ids(this_part integer, hashes text, now bigint)
RETURNS bytea LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    wanted uuid[] := hashes::uuid[];
    located bytea;
BEGIN
    SELECT string_agg(uuid_send(hash) || int8send(chunk), '') INTO located
    FROM onceward.event_id_parts WHERE part = this_part AND hash = ANY (wanted) AND expires_at > now;
    RETURN located;
END $$;

CREATE FUNCTION onceward.forget_ids(this_part integer, hashes text, expired_by bigint)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    due uuid[] := hashes::uuid[];
BEGIN
    SELECT array_agg(hash) INTO due FROM (
        SELECT hash FROM onceward.event_id_parts
        WHERE part = this_part AND hash = ANY (due) AND expires_at <= expired_by
        FOR UPDATE SKIP LOCKED
    ) unlocked;
    DELETE FROM onceward.event_id_parts WHERE part = this_part AND hash = ANY (due);
END $$;

SELECT create_distributed_function(
    oid::regprocedure, 'this_part', colocate_with := 'onceward.event_id_parts', force_delegation := true
) FROM pg_proc
WHERE pronamespace = 'onceward'::regnamespace
AND proname IN ('remember_ids', 'locate_ids', 'forget_ids');
