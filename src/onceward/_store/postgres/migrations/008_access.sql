-- Scopes are joined by spaces. The tokens that exist keep their full rights.
ALTER TABLE onceward.tokens ADD COLUMN scopes text NOT NULL DEFAULT 'admin', ADD expires_at bigint;

-- The reads of 003_jobs.sql, each of which now stops once it has `budget` bytes of records.

CREATE FUNCTION onceward.get_jobs(names text[], budget bigint) RETURNS bytea
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT string_agg(record, ',') FROM (
        SELECT record, sum(length(record)) OVER (ROWS UNBOUNDED PRECEDING) AS through
        FROM onceward.jobs WHERE name = ANY (names)
    ) sized WHERE through - length(record) < budget);
END $$;

CREATE FUNCTION onceward.ready_jobs(text, bigint, budget bigint) RETURNS bytea
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT string_agg(record, ',') FROM (
        SELECT record,
               sum(length(record)) OVER (ORDER BY priority DESC, number ROWS UNBOUNDED PRECEDING)
               AS through
        FROM onceward.jobs WHERE queue = $1 ORDER BY priority DESC, number LIMIT $2
    ) sized WHERE through - length(record) < budget);
END $$;

CREATE FUNCTION onceward.due_jobs(text, bigint, bigint, budget bigint) RETURNS bytea
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT string_agg(record, ',') FROM (
        SELECT record,
               sum(length(record)) OVER (ORDER BY due_at ROWS UNBOUNDED PRECEDING) AS through
        FROM onceward.jobs WHERE repository = $1 AND due_at <= $2 ORDER BY due_at LIMIT $3
    ) sized WHERE through - length(record) < budget);
END $$;

CREATE FUNCTION onceward.newest_jobs(text, text[], below bigint, most bigint, budget bigint)
RETURNS bytea LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
BEGIN
    RETURN (SELECT string_agg(record, ',') FROM (
        SELECT record,
               sum(length(record)) OVER (ORDER BY number DESC ROWS UNBOUNDED PRECEDING) AS through
        FROM unnest($2) wanted, LATERAL (
            SELECT number, record FROM onceward.jobs
            WHERE repository = $1 AND status = wanted AND number < below
            ORDER BY number DESC LIMIT most
        ) of_status ORDER BY number DESC LIMIT most
    ) sized WHERE through - length(record) < budget);
END $$;
