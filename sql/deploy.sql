-- Deploying loads from a file, and taking edits back.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TABLE s (id int NOT NULL, n int);
INSERT INTO s VALUES (1, 10), (2, 20);
CREATE FUNCTION deploy(options text, OUT outcome text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT create_load(''l'', ''s'', ''t'', or_replace => true, %s)', options);
    SELECT concat_ws(' ', delta_type, write_mode, key_columns, deletes, on_schema_change, batch_size, load_group, '|', state('l'))
    INTO outcome FROM loads WHERE name = 'l';
END $$;

-- An unchanged call writes nothing, although the target exists now and the source has gained a key.
SELECT deploy($$delta_column => 'id'$$), go('l');
ALTER TABLE s ADD PRIMARY KEY (id);
BEGIN;
SET LOCAL TimeZone = 'Asia/Tokyo';
SELECT deploy($$delta_column => 'id'$$), txid_current_if_assigned() IS NULL;
COMMIT;
SELECT deploy($$delta_column => ' ID ', batch_size => 5, on_schema_change => 'fail', load_group => 'g'$$);
SELECT deploy($$delta_column => 'id'$$), go('l');

-- An option that was given goes back to its default, also after an UPDATE.
SELECT deploy($$delta_column => 'id', write_mode => 'merge'$$);
SELECT deploy($$delta_column => 'id', key_columns => '{n}'$$);
SELECT deploy($$delta_column => 'id'$$), go('l', reload => true);
UPDATE loads SET on_schema_change = 'ignore', delta_type = 'distinct';
SELECT deploy($$delta_column => 'id'$$);
SELECT deploy($$batch_size => NULL$$);
SELECT deploy($$delta_column => 'id'$$);

-- A pause and a due reload stay, unless the call says otherwise. A bad call changes nothing.
UPDATE loads SET active = false, need_reload = true;
SELECT deploy($$delta_column => 'id', batch_size => 5$$);
SELECT deploy($$delta_column => 'nope'$$);
SELECT deploy($$delta_column => 'id', active => true$$), go('l', reload => true);
SELECT count(*) FROM runs;

-- The owner stays, and other roles can neither replace nor drop the load.
BEGIN;
CREATE ROLE regress_deployer;
CREATE ROLE regress_stranger;
GRANT USAGE ON SCHEMA delta_load TO PUBLIC;
GRANT ALL ON s, t TO PUBLIC;
UPDATE loads SET owner = 'regress_deployer';
SELECT deploy($$delta_column => 'id', batch_size => 7$$), owner FROM loads;
SET ROLE regress_stranger;
SELECT try($q$SELECT deploy($$delta_column => 'id'$$)$q$), drop_load('l', if_exists => true);
RESET ROLE;
SELECT name, owner FROM loads;
ROLLBACK;
SELECT drop_load('l', if_exists => true), drop_load('l', if_exists => true);
SELECT drop_load('l');

-- A keyless copy keeps its deletes.
DROP TABLE t;
ALTER TABLE s DROP CONSTRAINT s_pkey;
SELECT deploy($$delta_type => 'xmin'$$), go('l'), deploy($$delta_type => 'xmin', enable_reload => true$$);
SELECT drop_load('l');

-- Edits that are taken back before any run. The log has an open tail, which it must not repeat.
DROP TABLE t;
SELECT deploy($$delta_column => 'n'$$), go('l');
CREATE TABLE s2 (LIKE s);
CREATE FUNCTION edits(VARIADIC steps text[]) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    step text;
BEGIN
    FOREACH step IN ARRAY steps LOOP
        EXECUTE CASE WHEN step ~ '^[a-z_]+ =' THEN 'UPDATE loads SET ' || step ELSE step END;
    END LOOP;
    RETURN state('l');
END $$;
SELECT edits($$filter = 'id > 1'$$, $$filter = 'id > 2'$$, 'filter = NULL'), go('l');
SELECT edits($$delta_column = 'id'$$, $$source = 's2'$$, $$target = 't2'$$, $$source = 's', delta_column = 'n', target = 't'$$), go('l');
INSERT INTO s VALUES (3, 20);
SELECT edits($$delta_column = 'id'$$, $$SELECT try('SELECT go(''l'')')$$, $$delta_column = 'n'$$), go('l'), same('s', 't');

-- So are edits of which only the reverse would need a reload.
BEGIN;
SELECT edits($$write_mode = 'merge', key_columns = '{id}'$$), go('l', reload => true);
SELECT edits($$ignore_changes = '{n}'$$, 'ignore_changes = NULL');
SELECT edits($$ignore_changes = '{n}'$$, $$filter = 'id > 1'$$, 'filter = NULL');
SELECT edits($$SELECT go('l')$$, 'ignore_changes = NULL');
ROLLBACK;

-- A position from before a reset never comes back.
BEGIN;
SELECT edits($$filter = 'id > 0'$$, $$SELECT reset('l')$$, $$delta_column = 'id'$$), go('l', reload => true);
SELECT edits($$filter = 'id > 1'$$, $$filter = 'id > 0'$$), go('l'), same('s', 't');
ROLLBACK;

-- Rejects without a key go with the position, and return with it.
BEGIN;
INSERT INTO s VALUES (-4, 30);
ALTER TABLE t ADD CHECK (id > 0);
SELECT edits('max_rejects = 1', $$SELECT go('l')$$, $$delta_column = 'id'$$, $$delta_column = 'n'$$);
ROLLBACK;

-- What has happened meanwhile, or was due before, is not taken back.
SELECT edits($$filter = 'id > 1'$$, $$SELECT go('l')$$, 'filter = NULL'), go('l', reload => true);
SELECT edits($$filter = 'id > 1'$$, 'TRUNCATE t', 'filter = NULL'), go('l', reload => true);
SELECT edits($$delta_column = 'id'$$, $$SELECT set_watermark('l', 1)$$, $$delta_column = 'n'$$), go('l', reload => true);
SELECT edits('need_reload = true', $$filter = 'id > 1'$$, 'filter = NULL'), go('l', reload => true);
SELECT edits($$filter = 'id > 1'$$, 'ALTER TABLE s ADD late int DEFAULT 1', 'filter = NULL'), go('l'), same('s', 't');

SELECT edits($$delta_column = 'id'$$), drop_load('l');
SELECT (SELECT count(*) FROM delta_load.state), (SELECT count(*) FROM shard_position), (SELECT count(*) FROM ledger);
