-- The work of all batches together follows the size of the backlog.
\set VERBOSITY terse
SET client_min_messages = warning;
CREATE SCHEMA batch_costs;
SET search_path = batch_costs;
SET work_mem = '64kB';

-- Returns how many rows of a table this session has read since the last call.
CREATE FUNCTION rows_read(relid regclass) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    total bigint := (SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_all_tables t WHERE t.relid = rows_read.relid);
BEGIN
    PERFORM pg_stat_reset_single_table_counters(relid),
            count(pg_stat_reset_single_table_counters(indexrelid)) FROM pg_index WHERE indrelid = relid;
    RETURN total;
END $$;
\set flush 'DO $$ BEGIN PERFORM pg_stat_force_next_flush(); END $$'

-- One large transaction, with a key of two columns, while the source goes on changing.
CREATE TABLE s (region text, id int, v int, PRIMARY KEY (region, id));
CREATE TABLE t (LIKE s INCLUDING ALL);
CREATE FUNCTION write_on() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE s SET v = v + 1 WHERE region = 'a "0"' AND id = 6000 - NEW.id;
    RETURN NULL;
END $$;
CREATE TRIGGER write_on AFTER INSERT ON t FOR EACH ROW WHEN (NEW.id % 100 = 0) EXECUTE FUNCTION write_on();
SELECT delta_load.create_load('changes', 's', 't', delta_type => 'trigger', batch_size => 200);
CALL delta_load.sync('changes');
INSERT INTO s SELECT 'a "' || g % 2 || '"', g, 0 FROM generate_series(1, 6000) g;
DELETE FROM s WHERE id % 1000 = 1;
SELECT shadow_table AS shadow FROM delta_load.tracked WHERE source = 's'::regclass \gset
CALL delta_load.sync('changes');
:flush;
SELECT rows_read(:'shadow') < 500 AS few_entries;
SELECT count(*) > 29 AS many_batches, max(rows_read) FROM delta_load.runs WHERE name = 'changes';
(TABLE s EXCEPT TABLE t) UNION ALL (TABLE t EXCEPT TABLE s);

-- Keys with a NULL come first and only once, also if their column is NOT NULL by then.
CREATE TABLE n (a int, b int, v int);
CREATE INDEX ON n (a, b);
CREATE TABLE n_log (LIKE n);
CREATE TABLE n_copy (LIKE n);
SELECT delta_load.create_load('n_log', 'n', 'n_log', delta_type => 'trigger', key_columns => '{a, b}',
                              write_mode => 'append', batch_size => 100);
SELECT delta_load.create_load('n_copy', 'n', 'n_copy', delta_type => 'trigger', key_columns => '{a, b}',
                              batch_size => 100);
CALL delta_load.sync('n_log');
CALL delta_load.sync('n_copy');
INSERT INTO n SELECT g, nullif(g % 20, 0), 0 FROM generate_series(1, 3000) g;
INSERT INTO n VALUES (NULL, 1, 0);
SELECT shadow_table AS shadow FROM delta_load.tracked WHERE source = 'n'::regclass \gset
CALL delta_load.sync('n_log');
:flush;
SELECT rows_read(:'shadow') < 200 AS few_entries;
(TABLE n EXCEPT ALL TABLE n_log) UNION ALL (TABLE n_log EXCEPT ALL TABLE n);
CALL delta_load.sync('n_copy');
DELETE FROM n WHERE a IS NULL OR b IS NULL OR a % 10 = 1;
ALTER TABLE n ALTER a SET NOT NULL, ALTER b SET NOT NULL;
CALL delta_load.sync('n_copy');
(TABLE n EXCEPT ALL TABLE n_copy) UNION ALL (TABLE n_copy EXCEPT ALL TABLE n);

-- Run ids, of which some vanish from the source while they wait for their batch.
CREATE TABLE staged (id int PRIMARY KEY);
CREATE TABLE kept (id int);
INSERT INTO staged SELECT generate_series(1, 3000);
ANALYZE staged;
CREATE FUNCTION withdraw() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM staged WHERE id = 1500;
    RETURN NULL;
END $$;
CREATE TRIGGER withdraw AFTER INSERT ON kept FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION withdraw();
SELECT delta_load.create_load('ids', 'staged', 'kept', delta_type => 'run_id', delta_column => 'id',
                              write_mode => 'append', batch_size => 100);
-- The tables are so small that the planner would rightly read them whole.
SET enable_seqscan = off;
:flush;
SELECT rows_read('delta_load.known_value') * 0 AS forgotten;
CALL delta_load.sync('ids');
:flush;
SELECT rows_read('delta_load.known_value') < 10000 AS few_values, rows_read('staged') < 20000 AS few_rows;
SELECT count(*), count(DISTINCT id) FROM kept;

-- A run looks up the few ids that an emptied source has, and does not read all that it knows.
DELETE FROM staged WHERE id > 2;
INSERT INTO staged VALUES (1500);
SELECT rows_inserted FROM delta_load.run('ids');
:flush;
SELECT rows_read('delta_load.known_value') < 100 AS few_values;

-- Batches that cannot be cheap are pointed out.
CREATE TABLE heap (id int, day date);
RESET client_min_messages;
\set VERBOSITY default
SELECT delta_load.create_load('no_key', 'heap', 'no_key', delta_type => 'full', write_mode => 'append',
                              batch_size => 10);
SELECT delta_load.create_load('no_index', 'heap', 'no_index', delta_type => 'distinct', delta_column => 'day',
                              batch_size => 10);
SELECT delta_load.create_load('nulls', 'heap', 'nulls', delta_type => 'trigger', key_columns => '{id}');
UPDATE delta_load.loads SET batch_size = 10 WHERE name = 'nulls';
CREATE INDEX ON heap (day);
SELECT delta_load.create_load('ties', 'heap', 'ties', delta_column => 'day', write_mode => 'append', batch_size => 10);
SELECT delta_load.create_load('busy', 's', 'busy', delta_type => 'trigger', write_mode => 'append', batch_size => 10);

SET client_min_messages = warning;
DROP SCHEMA batch_costs CASCADE;
