-- Users' text is bytea, because text cannot hold NUL.

CREATE TABLE onceward.clock (offset_ms bigint NOT NULL, frozen_at bigint);
INSERT INTO onceward.clock VALUES (0, NULL);

CREATE FUNCTION onceward.now() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(
            frozen_at, floor(extract(epoch FROM statement_timestamp()) * 1000)::bigint + offset_ms
        ) FROM onceward.clock
    );
END $$;

-- Makes this transaction durable whatever the server's default is, and tells the time.
CREATE FUNCTION onceward.begin_write() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN onceward.now();
END $$;

CREATE TABLE onceward.keys (
    owner bigint NOT NULL,
    started_at bigint NOT NULL,
    lease_until bigint NOT NULL,
    finished_at bigint,
    expires_at bigint,  -- NULL until the key is done.
    failed boolean NOT NULL DEFAULT false,
    id bytea PRIMARY KEY,
    org text COLLATE "C" NOT NULL,
    label bytea NOT NULL,
    fingerprint bytea NOT NULL,
    credentials bytea NOT NULL,
    outcome bytea
);
CREATE INDEX keys_expiry ON onceward.keys (org, expires_at);
CREATE INDEX keys_failed ON onceward.keys (org, expires_at) WHERE failed;

-- The busy statements are functions, which keep their plans without prepared statements. A plan
-- made while the table was empty must not scan it later: hence the settings on each, and lookups
-- by one id at a time where a join would leave the planner a choice.

-- An insert that met an uncommitted claim would wait for it, and hold up its whole group. So every
-- claim first tries an advisory lock, and is left out if another transaction has that.
CREATE FUNCTION onceward.claim_keys(claims json) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now bigint := onceward.begin_write();
    answers json;
BEGIN
    WITH asked AS MATERIALIZED (
        SELECT c.*, decode(c.id, 'base64') AS key_id
        FROM ROWS FROM (json_to_recordset(claims) AS (
            id text, org text, label text, fingerprint text, credentials text,
            owner bigint, lease_ms bigint, replaces_lapsed bigint, replaces_done bigint
        )) WITH ORDINALITY AS c
    ), seen AS MATERIALIZED (
        SELECT a.*, k.owner AS holder, k.fingerprint AS held_fingerprint,
               k.credentials AS held_credentials, k.outcome,
               k.expires_at IS NULL AND k.lease_until <= now AS lapsed
        FROM asked a LEFT JOIN LATERAL (
            SELECT * FROM onceward.keys WHERE id = a.key_id OFFSET 0
        ) k ON coalesce(k.expires_at > now, true)
    ), won AS (
        INSERT INTO onceward.keys AS k
            (id, org, label, fingerprint, credentials, owner, started_at, lease_until)
        SELECT key_id, org, decode(label, 'base64'), decode(fingerprint, 'base64'),
               decode(credentials, 'base64'), owner, now, now + lease_ms
        FROM seen
        WHERE CASE WHEN holder IS NULL OR holder IN (replaces_lapsed, replaces_done)
              THEN pg_try_advisory_xact_lock(hashtextextended(id, 8417)) END
        ORDER BY key_id
        ON CONFLICT (id) DO UPDATE
        SET label = excluded.label, fingerprint = excluded.fingerprint,
            credentials = excluded.credentials, owner = excluded.owner, started_at = now,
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
            encode(outcome, 'hex'), lapsed
        )
    END ORDER BY ordinality) INTO answers FROM seen;
    RETURN answers;
END $$;

-- The same at two thirds of the cost, for keys with no record at all. Says how many it claimed.
CREATE FUNCTION onceward.claim_new_keys(claims json) RETURNS integer LANGUAGE plpgsql
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now bigint := onceward.begin_write();
    won integer;
BEGIN
    INSERT INTO onceward.keys
        (id, org, label, fingerprint, credentials, owner, started_at, lease_until)
    SELECT decode(id, 'base64'), org, decode(label, 'base64'), decode(fingerprint, 'base64'),
           decode(credentials, 'base64'), owner, now, now + lease_ms
    FROM json_to_recordset(claims) AS (
        id text, org text, label text, fingerprint text, credentials text,
        owner bigint, lease_ms bigint
    )
    WHERE pg_try_advisory_xact_lock(hashtextextended(id, 8417))
    ON CONFLICT (id) DO NOTHING;
    GET DIAGNOSTICS won = ROW_COUNT;
    RETURN won;
END $$;

-- Gives the owners whose outcome this call recorded.
CREATE FUNCTION onceward.finish_keys(completions json) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now bigint := onceward.begin_write();
    owners bigint[] := '{}';
    c record;
BEGIN
    FOR c IN
        SELECT decode(id, 'base64') AS id, owner, decode(outcome, 'base64') AS outcome, failed,
               retention_ms
        FROM json_to_recordset(completions)
            AS (id text, owner bigint, outcome text, failed boolean, retention_ms bigint)
    LOOP
        UPDATE onceward.keys
        SET outcome = c.outcome, failed = c.failed,
            finished_at = now, expires_at = now + c.retention_ms
        WHERE id = c.id AND owner = c.owner AND finished_at IS NULL;
        IF FOUND THEN
            owners := owners || c.owner;
        END IF;
    END LOOP;
    RETURN to_json(owners);
END $$;

CREATE TABLE onceward.tokens (
    hash bytea PRIMARY KEY,
    id text COLLATE "C" NOT NULL UNIQUE,
    org text COLLATE "C" NOT NULL,
    name bytea NOT NULL,
    created_at bigint NOT NULL,
    revoked_at bigint
);

CREATE TABLE onceward.customers (
    seq bigint GENERATED ALWAYS AS IDENTITY,
    org text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    archived boolean NOT NULL DEFAULT false,
    document bytea NOT NULL,
    PRIMARY KEY (id, org)
);
CREATE INDEX customers_page ON onceward.customers (org, archived, seq);

CREATE TABLE onceward.customer_names (
    org text COLLATE "C" NOT NULL,
    name bytea NOT NULL,
    customer_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (name, org)
);

CREATE TABLE onceward.resources (
    seq bigint GENERATED ALWAYS AS IDENTITY,
    org text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    kind bytea NOT NULL,
    parent bytea NOT NULL,
    uniqueness_key bytea,
    document bytea NOT NULL,
    PRIMARY KEY (id, org)
);
CREATE UNIQUE INDEX resources_key ON onceward.resources (uniqueness_key, org)
WHERE uniqueness_key IS NOT NULL;
CREATE INDEX resources_page ON onceward.resources (parent, kind, org, seq);
