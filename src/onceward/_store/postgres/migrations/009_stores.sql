-- For each version that the store has been brought to, the oldest whose code may still use it.
CREATE TABLE onceward.compatibility (version integer PRIMARY KEY, oldest integer NOT NULL);

-- Neither setting waits for a synchronous standby, so a failover could forget what was committed.
CREATE OR REPLACE FUNCTION onceward.begin_write() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') IN ('off', 'local') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN onceward.now();
END $$;

-- It has a row while the store is sealed.
CREATE TABLE onceward.seal (note text NOT NULL, draining boolean NOT NULL);

CREATE FUNCTION onceward.refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('onceward.past_seal', true) = 'on' THEN
        RETURN NULL;
    END IF;
    RAISE EXCEPTION USING ERRCODE = '55W01', MESSAGE = TG_ARGV[0];
END $$;

-- Triggers cost an open store nothing, and bind a user's own transaction, whatever its snapshot.
-- Making one waits for the writers of its table. A NULL note opens the store again.
CREATE FUNCTION onceward.set_seal(note text, draining boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    target regclass;
BEGIN
    DELETE FROM onceward.seal;
    FOR target IN SELECT tgrelid FROM pg_trigger WHERE tgfoid = 'onceward.refuse_write'::regproc
    LOOP
        EXECUTE format('DROP TRIGGER seal ON %s', target);
    END LOOP;
    IF note IS NULL THEN
        RETURN;
    END IF;
    INSERT INTO onceward.seal VALUES (note, draining);
    -- Event ids may be on other nodes, and are never written without their chunks.
    FOR target IN
        SELECT oid FROM pg_class WHERE relnamespace = 'onceward'::regnamespace AND relkind = 'r'
        AND CASE WHEN draining THEN relname = 'keys'
            ELSE relname !~ '^(seal|migrations|compatibility|event_id.*)$' END
    LOOP
        EXECUTE format(
            'CREATE TRIGGER seal %s EXECUTE FUNCTION onceward.refuse_write(%L)',
            format(
                CASE WHEN draining THEN 'AFTER INSERT OR UPDATE OF owner ON %s FOR EACH ROW
                    WHEN (NEW.org !~ ''/steps$'')'
                ELSE 'BEFORE INSERT OR UPDATE OR DELETE ON %s' END,
                target
            ),
            note
        );
    END LOOP;
END $$;

-- What `onceward copy` has noted about a copy from or to this store.
CREATE TABLE onceward.copy (memo bytea NOT NULL);
INSERT INTO onceward.copy VALUES ('');
