-- Each `record` is JSON. The columns beside it are those that an index needs.

CREATE TABLE onceward_repositories (
    id TEXT PRIMARY KEY,
    org TEXT NOT NULL,
    record BLOB NOT NULL
) WITHOUT ROWID;
CREATE INDEX onceward_repositories_org ON onceward_repositories (org);

CREATE TABLE onceward_jobs (
    repository TEXT NOT NULL,
    name TEXT NOT NULL UNIQUE,  -- repository/id
    number INTEGER NOT NULL,
    status TEXT NOT NULL,
    queue TEXT,  -- repository/type, while the job may start.
    priority INTEGER NOT NULL,
    due_at INTEGER,
    record BLOB NOT NULL
);
CREATE INDEX onceward_jobs_status ON onceward_jobs (repository, status, number);
CREATE INDEX onceward_jobs_queue ON onceward_jobs (queue, priority DESC, number)
WHERE queue IS NOT NULL;
CREATE INDEX onceward_jobs_due ON onceward_jobs (repository, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE onceward_responses (
    repository TEXT NOT NULL,
    last_position INTEGER NOT NULL,
    records BLOB NOT NULL,
    UNIQUE (repository, last_position)
);

CREATE TABLE onceward_discards (
    key BLOB PRIMARY KEY,
    repository TEXT NOT NULL,
    position INTEGER NOT NULL,
    id_digest BLOB NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX onceward_discards_newest ON onceward_discards (repository, position);
CREATE INDEX onceward_discards_id ON onceward_discards (repository, id_digest, position);
