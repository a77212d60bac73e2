-- A log that marks deletes has each of them once, whatever the age and the physical order of its rows.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TABLE s (id int PRIMARY KEY, amount numeric UNIQUE, version serial);
INSERT INTO s VALUES (1, 1.0), (2, 2.0), (3, 3.0);
CREATE TABLE behind (LIKE s, _deleted_at timestamptz);
ALTER TABLE behind ALTER version DROP NOT NULL;
CREATE VIEW viewed AS TABLE behind;
SELECT create_load(name, 's', name, type, 'append', ARRAY[key], CASE type WHEN 'watermark' THEN 'version' END,
                   deletes => 'mark', filter => 'id > 0')
FROM (VALUES ('captured', 'trigger', 'id'), ('compared', 'watermark', 'id'), ('spelled', 'watermark', 'amount'),
             ('viewed', 'trigger', 'id')) _(name, type, key);
CREATE VIEW run_all AS SELECT name, go(name) FROM (SELECT name FROM loads ORDER BY name) _;

-- Writes every log anew in one transaction, as a restore does, with the deletes first or last.
CREATE PROCEDURE rewrite(nulls text) LANGUAGE plpgsql AS $$
DECLARE
    log text;
BEGIN
    FOR log IN SELECT name FROM loads LOOP
        EXECUTE format('WITH old AS (DELETE FROM %I RETURNING *) INSERT INTO %1$I TABLE old ORDER BY _deleted_at NULLS %s',
                       log, nulls);
    END LOOP;
END $$;
TABLE run_all;
DELETE FROM s WHERE id IN (1, 2);
TABLE run_all;
INSERT INTO s VALUES (2, 2.000);
TABLE run_all;

-- Key 1 stays deleted, though its row now looks newer than its delete.
CALL rewrite('LAST');
UPDATE s SET id = -3 WHERE id = 3;
INSERT INTO s VALUES (1, 1);
DELETE FROM s WHERE id = 1;
TABLE run_all;

-- Key 2 is live, though its delete now looks newer than its rows.
CALL rewrite('FIRST');
SELECT name, go(name, reload => true) FROM loads ORDER BY name;
DELETE FROM s WHERE id = 2;
TABLE run_all;
TABLE run_all;

-- A log of version 0.1.0 has no entries. The first run makes them, from the age of its rows.
DELETE FROM loads WHERE name <> 'compared';
INSERT INTO s VALUES (2, 2);
TABLE run_all;
DELETE FROM delta_load.logged_delete;
TRUNCATE compared;
INSERT INTO compared (id, _deleted_at) VALUES (1, NULL), (2, NULL), (1, '2020-01-01'), (2, '2020-01-01'), (2, NULL);
TABLE run_all;
CALL rewrite('FIRST');
DELETE FROM s WHERE id = 2;
TABLE run_all;
CALL rewrite('LAST');
TABLE run_all;

-- The entries go when the load stops marking deletes.
UPDATE loads SET deletes = 'ignore';
SELECT count(*) FROM delta_load.logged_delete;

-- A delete is logged if the load computes columns and has no filter.
CREATE TABLE plain (id int PRIMARY KEY, v int);
INSERT INTO plain VALUES (1, 1), (2, 2);
SELECT create_load('computed', 'plain', 'computed', 'trigger', 'append', deletes => 'mark',
                   columns => '{"id": "id", "twice": "v * 2"}');
CALL sync('computed');
DELETE FROM plain WHERE id = 1;
CALL sync('computed');
SELECT id, twice, _deleted_at IS NOT NULL AS deleted FROM computed ORDER BY 1, 2;

-- The catalog of version 0.1.0 has no place for entries. A log goes on under it, and after the update.
SET client_min_messages = warning;
DROP EXTENSION delta_load CASCADE;
CREATE EXTENSION delta_load VERSION '0.1.0';
INSERT INTO s VALUES (1, 1), (2, 2);
SELECT create_load('old', 's', 'old', delta_column => 'version', write_mode => 'append', deletes => 'mark');
CALL sync();
DELETE FROM s WHERE id > 0;
CALL sync();
INSERT INTO s VALUES (2, 2);
CALL sync();
ALTER EXTENSION delta_load UPDATE;
CALL sync();
CALL rewrite('FIRST');
DELETE FROM s WHERE id = 2;
CALL sync();
CALL rewrite('LAST');
CALL sync();
SELECT id, count(version), count(_deleted_at) FROM old WHERE id > 0 GROUP BY id ORDER BY id;
