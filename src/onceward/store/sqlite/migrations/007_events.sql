-- The pieces of a contract as its edits have left them. They can be made again from the edits.
CREATE TABLE onceward_resource_parts (
    org TEXT NOT NULL,
    id TEXT NOT NULL,
    name BLOB NOT NULL,
    document BLOB NOT NULL,
    PRIMARY KEY (org, id, name)
);
