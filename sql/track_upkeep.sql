-- Whatever is done to a shadow table or stored about its readers, writers go on and loads stay right.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
SET synchronous_commit = off;
CREATE TABLE s (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
SELECT create_load('l', 's', 't', delta_type => 'trigger'), go('l');
SELECT shadow_table AS shadow, shadow_table || '_era_xid_idx' AS index FROM tracked \gset
-- Enough transactions for the writer to trim.
CREATE PROCEDURE write() LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1..300 LOOP
        INSERT INTO s DEFAULT VALUES;
        COMMIT;
    END LOOP;
END $$;
CREATE VIEW entries AS SELECT count(*) FROM delta_load.shadow;

-- Indexes of other shapes are maintained and not used. The invalid one lacks all entries.
CALL write();
DROP INDEX :index;
\set VERBOSITY sqlstate
CREATE UNIQUE INDEX CONCURRENTLY invalid ON :shadow (era, xid, (1 / (seq - seq)));
\set VERBOSITY default
CREATE INDEX ON :shadow (written_at);
CREATE INDEX ON :shadow USING hash (xid);
CREATE INDEX ON :shadow (era, xid DESC);
CREATE INDEX ON :shadow (era, xid) WHERE seq < 0;
CREATE INDEX computed ON :shadow ((keys[1][1]::int));
CALL write();
SET enable_seqscan = off;
SELECT count(*) FROM :shadow WHERE keys[1][1]::int > 0;
RESET enable_seqscan;
-- Entries from before a restore are found without an index too, in whatever order their eras come.
UPDATE :shadow SET era = 4 - keys[1][1]::int WHERE keys[1][1]::int <= 3;
SELECT go('l'), same('s', 't');
TABLE entries;
SELECT track('s');
SELECT indisvalid FROM pg_index WHERE indexrelid = :'index'::regclass;

-- An error in trimming stays away from the writer.
SELECT read_to FROM capture_reader \gset
UPDATE capture_reader SET read_to = 'damaged';
CALL write();
BEGIN;
SAVEPOINT left_open;
DO $$ BEGIN FOR i IN 1..300 LOOP BEGIN INSERT INTO s DEFAULT VALUES; EXCEPTION WHEN OTHERS THEN END; END LOOP; END $$;
COMMIT;
UPDATE capture_reader SET read_to = :'read_to';
SELECT go('l'), same('s', 't');

-- A position is stored in a bounded form. A long one from an earlier version holds entries until it is replaced.
SELECT md5('far')::uuid AS far \gset
SELECT capture_subscribe('s', :'far', 'far');
CREATE FUNCTION with_open(position_text text, open int) RETURNS text
RETURN regexp_replace(position_text, '\{.*?\}', ARRAY(SELECT generate_series(open, 1, -1))::text);
UPDATE capture_reader SET read_to = with_open(read_to, 40000) WHERE label = 'far';
CALL write();
SELECT go('l');
TABLE entries;
SELECT capture_acknowledge('s', :'far', read_to) FROM capture_window('s', :'far', NULL);
TABLE entries;
UPDATE capture_reader SET read_to = '1 1 0 0 {} {}' WHERE label = 'far';
SELECT capture_acknowledge('s', :'far', with_open('1 99999 0 0 {} {}', 40000));
SELECT left(read_to, 20), length(read_to) FROM capture_reader WHERE label = 'far';
SELECT try(format($$SELECT capture_window('s', %L, with_open('1 1 0 0 {} {}', 50000))$$, :'far'));

-- Fuzzing: a mutated position is refused as malformed, or else it is accepted and reads back.
CREATE FUNCTION mutated(good text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    pieces text[] := ARRAY['', ' ', ',', '{', '}', '-', '+', '0', '7', ',5', 'NULL', '"', 'é', E'\n', '0x1', '{}',
                           '9223372036854775807', '-9223372036854775808', '18446744073709551616'];
BEGIN
    FOR i IN 0..floor(random() * 3) LOOP
        good := overlay(good PLACING pieces[1 + floor(random() * cardinality(pieces))]
                        FROM 1 + floor(random() * (length(good) + 1))::int FOR floor(random() * 3)::int);
    END LOOP;
    RETURN good;
END $$;
CREATE FUNCTION outcome(reader uuid, position_text text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM capture_window('s', reader, position_text), capture_acknowledge('s', reader, position_text);
    PERFORM capture_entries('s', reader, position_text, position_text);
    RETURN 'accepted';
EXCEPTION WHEN invalid_text_representation THEN
    RETURN 'refused';
END $$;
INSERT INTO s DEFAULT VALUES;
SELECT setseed(0.25);
-- A number of 19 digits may or may not fit, so those positions are tried but not counted.
SELECT p ~ '^(-?\d+ ){4}\{(-?\d+(,-?\d+)*)?\} \{(-?\d+(,-?\d+)*)?\}$' AS well_formed, outcome(:'far', p), count(*) > 50
FROM (SELECT mutated('-12 900 901 3 {800,799,800} {5,-6}') FROM generate_series(1, 2000)) AS _(p)
WHERE p !~ '\d{19}' OR outcome(:'far', p) IS NULL GROUP BY 1, 2 ORDER BY 1, 2;
SELECT untrack('s', :'far');
SELECT go('l'), same('s', 't');

-- Readers have distinct names, also if one imitates another's.
SELECT count(capture_subscribe('s', id::uuid, label)) FROM (VALUES
    (repeat('a', 32), 'twin'), (repeat('b', 32), 'twin'), (repeat('c', 32), 'twin (aaaaaaaa)'), (repeat('d', 32), 'one'))
    AS _(id, label);
SELECT unnest(readers) FROM tracked;
SELECT try($$SELECT untrack('s', 'twin')$$);
SELECT untrack('s', 'twin (bbbbbbbb)');
SELECT readers FROM tracked;

-- Each role has its own room for readers.
CREATE ROLE regress_upkeep_greedy;
CREATE ROLE regress_upkeep_other;
GRANT USAGE ON SCHEMA delta_load TO regress_upkeep_greedy, regress_upkeep_other;
GRANT SELECT ON s TO regress_upkeep_greedy, regress_upkeep_other;
SET ROLE regress_upkeep_greedy;
SELECT count(capture_subscribe('s', md5(g::text)::uuid, 'many')) FROM generate_series(1, 1000) g;
SELECT try($$SELECT capture_subscribe('s', gen_random_uuid(), 'more')$$);
SELECT try($$SELECT capture_subscribe('s', md5('1')::uuid, 'again')$$);
SET ROLE regress_upkeep_other;
SELECT try($$SELECT capture_subscribe('s', gen_random_uuid(), 'other')$$);
RESET ROLE;
CALL write();
SELECT go('l'), same('s', 't');

-- Reading "tracked" leaves no lock on a source or its shadow table.
BEGIN;
SELECT count(*) FROM tracked;
SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND relation IN ('s'::regclass, :'shadow'::regclass);
COMMIT;
DROP OWNED BY regress_upkeep_greedy, regress_upkeep_other;
DROP ROLE regress_upkeep_greedy, regress_upkeep_other;

-- DDL on a table that no load uses does not read it.
CREATE TABLE idle (at timestamp) PARTITION BY LIST ((at IS NULL));
CREATE TABLE idle_part PARTITION OF idle DEFAULT;
INSERT INTO idle VALUES (NULL);
SELECT 'idle_part'::regclass::oid AS part \gset
BEGIN;
DROP TABLE idle_part;
SELECT pg_stat_get_xact_numscans(:part);
COMMIT;
