-- The pieces of a contract as its edits have left them. They can be made again from the edits.
CREATE TABLE onceward.resource_parts (
    org text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    name bytea NOT NULL,
    document bytea NOT NULL,
    PRIMARY KEY (id, name, org)
);
