-- A constant default is kept in the catalog, so no row is rewritten.
ALTER TABLE onceward.keys ADD COLUMN details bytea NOT NULL DEFAULT '';

-- Lists in order of time. Building it would make a large store's callers wait, so there it is left
-- to the operator, as the changelog says. Lists work without it, more slowly.
DO $$ BEGIN
    IF pg_relation_size('onceward.keys') < 100 * 1024 * 1024 THEN
        CREATE INDEX IF NOT EXISTS keys_finished ON onceward.keys (org, finished_at)
        WHERE finished_at IS NOT NULL;
    END IF;
END $$;

-- A resent claim is written again, so that it waits for a synchronous standby as the first did.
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
                        OR (holder = owner AND outcome IS NULL)
              THEN pg_try_advisory_xact_lock(hashtextextended(id, 8417)) END
        ORDER BY key_id
        ON CONFLICT (id) DO UPDATE
        SET label = excluded.label, fingerprint = excluded.fingerprint,
            credentials = excluded.credentials, owner = excluded.owner,
            details = CASE WHEN k.owner = excluded.owner AND k.expires_at IS NULL
                           THEN k.details ELSE excluded.details END,
            started_at = CASE WHEN k.expires_at IS NULL THEN k.started_at ELSE now END,
            lease_until = CASE WHEN k.owner = excluded.owner AND k.expires_at IS NULL
                               THEN k.lease_until ELSE excluded.lease_until END,
            finished_at = NULL, expires_at = NULL, failed = false, outcome = NULL
        WHERE k.expires_at <= now OR k.owner = (
            SELECT CASE WHEN k.expires_at IS NOT NULL THEN replaces_done
                        WHEN k.owner = owner THEN owner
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

-- For each id, whether another has the same first 6 bytes.
CREATE OR REPLACE FUNCTION onceward.key_namesakes(ids json) RETURNS json LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN json_agg(EXISTS (
        SELECT FROM onceward.keys k WHERE k.id <> asked
        AND k.id BETWEEN substr(asked, 1, 6) AND substr(asked, 1, 6) || decode(repeat('ff', 16), 'hex')
    ) ORDER BY place)
    FROM json_array_elements_text(ids) WITH ORDINALITY AS each (id, place),
         decode(each.id, 'base64') AS asked;
END $$;

-- Gives the owners whose outcome this call recorded.
CREATE OR REPLACE FUNCTION onceward.finish_keys(completions json) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now bigint := onceward.begin_write();
    last_id constant bytea := decode(repeat('ff', 16), 'hex');
    owners bigint[] := '{}';
    c record;
BEGIN
    FOR c IN
        SELECT decode(id, 'base64') AS id, owner, decode(outcome, 'base64') AS outcome, failed,
               retention_ms, decode(details, 'base64') AS details, decode(steps, 'base64') AS steps
        FROM json_to_recordset(completions) AS (
            id text, owner bigint, outcome text, failed boolean, retention_ms bigint,
            details text, steps text
        )
    LOOP
        UPDATE onceward.keys
        SET outcome = c.outcome, failed = c.failed, details = coalesce(c.details, details),
            finished_at = now, expires_at = now + c.retention_ms
        WHERE id = c.id AND owner = c.owner AND finished_at IS NULL;
        IF FOUND THEN
            owners := owners || c.owner;
            IF c.steps IS NOT NULL THEN
                -- An unfinished step has expired at once, which is to say that it is gone.
                -- Those that had expired are of an earlier use of the key, and must not come back.
                UPDATE onceward.keys
                SET expires_at = CASE WHEN outcome IS NULL THEN 0 ELSE now + c.retention_ms END,
                    finished_at = coalesce(finished_at, now)
                WHERE id BETWEEN c.steps AND c.steps || last_id
                AND coalesce(expires_at > now, true);
            END IF;
        END IF;
    END LOOP;
    RETURN to_json(owners);
END $$;
