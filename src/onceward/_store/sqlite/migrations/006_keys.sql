-- A constant default is kept in the schema, so no row is rewritten.
ALTER TABLE onceward_claims ADD COLUMN details BLOB NOT NULL DEFAULT x'';
ALTER TABLE onceward_outcomes ADD COLUMN details BLOB NOT NULL DEFAULT x'';
