-- A constant default is kept in the catalog, so no row is rewritten.
ALTER TABLE onceward.keys ADD COLUMN details bytea NOT NULL DEFAULT '';

-- An insert that met an uncommitted claim would wait for it, and hold up its whole group. So every
-- claim first tries an advisory lock, and is left out if another transaction has that.
CREATE OR REPLACE FUNCTION onceward.claim_keys(claims json) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now bigint := onceward.begin_write();
    answers json;
BEGIN
    WITH asked AS MATERIALIZED (
        SELECT c.*, decode(c.id, 'base64') AS key_id
        FROM ROWS FROM (json_to_recordset(claims) AS (
            id text, org text, label text, fingerprint text, credentials text,
            owner bigint, lease_ms bigint, replaces_lapsed bigint, replaces_done bigint, details text
        )) WITH ORDINALITY AS c
    ), seen AS MATERIALIZED (
        SELECT a.*, k.owner AS holder, k.fingerprint AS held_fingerprint,
               k.credentials AS held_credentials, k.outcome, k.details AS held_details,
               now - k.started_at AS age_ms,
               k.expires_at IS NULL AND k.lease_until <= now AS lapsed
        FROM asked a LEFT JOIN LATERAL (
            SELECT * FROM onceward.keys WHERE id = a.key_id OFFSET 0
        ) k ON coalesce(k.expires_at > now, true)
    ), won AS (
        INSERT INTO onceward.keys AS k
            (id, org, label, fingerprint, credentials, owner, started_at, lease_until, details)
        SELECT key_id, org, decode(label, 'base64'), decode(fingerprint, 'base64'),
               decode(credentials, 'base64'), owner, now, now + lease_ms, decode(details, 'base64')
        FROM seen
        WHERE CASE WHEN holder IS NULL OR holder IN (replaces_lapsed, replaces_done)
              THEN pg_try_advisory_xact_lock(hashtextextended(id, 8417)) END
        ORDER BY key_id
        ON CONFLICT (id) DO UPDATE
        SET label = excluded.label, fingerprint = excluded.fingerprint,
            credentials = excluded.credentials, owner = excluded.owner, details = excluded.details,
            started_at = CASE WHEN k.expires_at IS NULL THEN k.started_at ELSE now END,
            lease_until = excluded.lease_until, finished_at = NULL, expires_at = NULL,
            failed = false, outcome = NULL
        WHERE k.expires_at <= now OR k.owner = (
            SELECT CASE WHEN k.expires_at IS NOT NULL THEN replaces_done
                        WHEN k.lease_until <= now THEN replaces_lapsed END
            FROM seen WHERE key_id = k.id
        )
        RETURNING k.id
    )
    SELECT json_agg(CASE
        WHEN holder = owner OR key_id IN (SELECT id FROM won) THEN 'true'
        WHEN holder IS NULL THEN 'false'
        ELSE json_build_array(
            encode(held_fingerprint, 'hex'), encode(held_credentials, 'hex'), holder,
            encode(outcome, 'hex'), lapsed, age_ms, encode(held_details, 'hex')
        )
    END ORDER BY ordinality) INTO answers FROM seen;
    RETURN answers;
END $$;

-- The same at two thirds of the cost, for keys with no record at all. Says how many it claimed.
CREATE OR REPLACE FUNCTION onceward.claim_new_keys(claims json) RETURNS integer LANGUAGE plpgsql
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now bigint := onceward.begin_write();
    won integer;
BEGIN
    INSERT INTO onceward.keys
        (id, org, label, fingerprint, credentials, owner, started_at, lease_until, details)
    SELECT decode(id, 'base64'), org, decode(label, 'base64'), decode(fingerprint, 'base64'),
           decode(credentials, 'base64'), owner, now, now + lease_ms, decode(details, 'base64')
    FROM json_to_recordset(claims) AS (
        id text, org text, label text, fingerprint text, credentials text,
        owner bigint, lease_ms bigint, details text
    )
    WHERE pg_try_advisory_xact_lock(hashtextextended(id, 8417))
    ON CONFLICT (id) DO NOTHING;
    GET DIAGNOSTICS won = ROW_COUNT;
    RETURN won;
END $$;
