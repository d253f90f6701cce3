-- For each version that the store has been brought to, the oldest whose code may still use it.
CREATE TABLE onceward_compatibility (version INTEGER PRIMARY KEY, oldest INTEGER NOT NULL);

-- It has a row while the store is sealed. `passing` is set only inside a write that may pass.
CREATE TABLE onceward_seal (
    note TEXT NOT NULL,
    draining INTEGER NOT NULL,
    passing INTEGER NOT NULL DEFAULT 0
);

-- What `onceward copy` has noted about a copy from or to this store.
CREATE TABLE onceward_copy (memo BLOB NOT NULL);
INSERT INTO onceward_copy VALUES (x'');
