-- Each `record` is JSON. The columns beside it are those that an index needs.

CREATE TABLE onceward.repositories (
    id text COLLATE "C" PRIMARY KEY,
    org text COLLATE "C" NOT NULL,
    record bytea NOT NULL
) WITH (fillfactor = 20);  -- Every write changes its row, which should stay on its page.
CREATE INDEX repositories_org ON onceward.repositories (org);

CREATE TABLE onceward.jobs (
    number bigint NOT NULL,
    due_at bigint,
    priority integer NOT NULL,
    repository text COLLATE "C" NOT NULL,
    name text COLLATE "C" PRIMARY KEY,  -- repository/id
    status text COLLATE "C" NOT NULL,
    queue text COLLATE "C",  -- repository/type, while the job may start.
    record bytea NOT NULL
) WITH (
    -- Ended jobs stay for good. Vacuuming the queue must not wait for a share of all of them.
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 20000
);
CREATE INDEX jobs_status ON onceward.jobs (repository, status, number);
CREATE INDEX jobs_queue ON onceward.jobs (queue, priority DESC, number) WHERE queue IS NOT NULL;
CREATE INDEX jobs_due ON onceward.jobs (repository, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE onceward.responses (
    last_position bigint NOT NULL,
    repository text COLLATE "C" NOT NULL,
    records bytea NOT NULL,
    PRIMARY KEY (repository, last_position)
);

CREATE TABLE onceward.discards (
    key bytea PRIMARY KEY,
    repository text COLLATE "C" NOT NULL,
    position bigint NOT NULL,
    id_digest bytea NOT NULL,
    record bytea NOT NULL
);
CREATE INDEX discards_newest ON onceward.discards (repository, position);
CREATE INDEX discards_id ON onceward.discards (repository, id_digest, position);

-- A queue fills and empties faster than statistics follow. So these are functions, whose settings
-- hold them to their indexes.

CREATE FUNCTION onceward.get_jobs(names text[]) RETURNS bytea LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT string_agg(record, ',') FROM onceward.jobs WHERE name = ANY (names));
END $$;

CREATE FUNCTION onceward.ready_jobs(text, bigint) RETURNS bytea LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT string_agg(record, ',') FROM (
        SELECT record FROM onceward.jobs WHERE queue = $1 ORDER BY priority DESC, number LIMIT $2
    ) next);
END $$;

CREATE FUNCTION onceward.due_jobs(text, bigint, bigint) RETURNS bytea LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT string_agg(record, ',') FROM (
        SELECT record FROM onceward.jobs WHERE repository = $1 AND due_at <= $2
        ORDER BY due_at LIMIT $3
    ) due);
END $$;

CREATE FUNCTION onceward.newest_jobs(text, text[], bigint) RETURNS bytea LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (SELECT string_agg(record, ',') FROM (
        SELECT record FROM unnest($2) wanted, LATERAL (
            SELECT number, record FROM onceward.jobs WHERE repository = $1 AND status = wanted
            ORDER BY number DESC LIMIT $3
        ) of_status ORDER BY number DESC LIMIT $3
    ) newest);
END $$;

CREATE FUNCTION onceward.save_jobs(
    repository_id text, repository_record bytea,
    names text[], numbers bigint[], statuses text[], queues text[], priorities integer[],
    due_ats bigint[], job_records bytea[], last_positions bigint[], response_records bytea[]
) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO onceward.jobs (repository, name, number, status, queue, priority, due_at, record)
    SELECT repository_id, * FROM unnest(
        names, numbers, statuses, queues, priorities, due_ats, job_records
    )
    ON CONFLICT (name) DO UPDATE SET
        status = excluded.status, queue = excluded.queue, due_at = excluded.due_at,
        record = excluded.record;
    INSERT INTO onceward.responses (repository, last_position, records)
    SELECT repository_id, * FROM unnest(last_positions, response_records);
    UPDATE onceward.repositories SET record = repository_record WHERE id = repository_id;
END $$;
