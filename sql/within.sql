-- verify and repair within a range.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE FUNCTION faults(name text, within text) RETURNS text BEGIN ATOMIC
    SELECT coalesce(string_agg(problem || ' ' || key, ', ' ORDER BY problem, key::text), 'no faults')
    FROM delta_load.verify(name, within);
END;

-- Without a key: twins keep their count, and what is pending or outside the range stays as it is.
CREATE TABLE sale (n serial, day date, v int);
INSERT INTO sale (day, v) VALUES ('2024-01-01', 1), ('2024-01-02', 2), ('2024-01-02', 2), ('2024-01-02', 2), (NULL, 3),
    ('2024-01-03', 4), ('2024-01-09', 5);
SELECT create_load('sale', 'sale', 'sale_copy', delta_column => 'n', columns => '{"sold": "day", "twice": "v * 2"}');
SELECT go('sale');
DELETE FROM sale WHERE n IN (1, 2, 5);
UPDATE sale SET day = '2023-01-01' WHERE v = 4;
INSERT INTO sale VALUES (0, '2024-01-04', 6), (DEFAULT, '2024-01-05', 7);
SELECT faults('sale', $$sold >= '2024-01-02'$$);
SELECT faults('sale', 'WHERE twice = 12;');
SELECT brief(repair('sale', within => $$sold >= '2024-01-02' -- the last days$$));
SELECT go('sale');
SELECT rows('sale_copy');
SELECT faults('sale', 'sold IS NULL');
SELECT faults('sale', 'sold < (SELECT min(sold) FROM sale_copy)');
SELECT faults('sale', 'sale_copy.twice IN (SELECT 2 UNION SELECT 8 WHERE sold IS NOT NULL)');
SELECT faults('sale', NULL) = faults('sale');

-- Refusals.
ALTER TABLE sale_copy ADD note text;
SELECT try(format('SELECT faults(''sale'', %L)', condition))
FROM unnest(ARRAY['', 'v = 1', 'twice', 'true) OR (true', 'true; SELECT 1', 'note IS NULL', 'sale_copy IS NULL',
                  'random() < 0.5', 'count(*) > 0']) AS condition;

-- With a key: a row that has moved into or out of the range is updated. Keys may have several columns, and NULLs.
CREATE TABLE item (a int, b text, day int, UNIQUE NULLS NOT DISTINCT (a, b), n serial);
INSERT INTO item VALUES (1, 'in', 1), (1, 'out', 5), (2, NULL, 5), (2, 'gone', 5), (3, 'far', 1), (3, 'last', 9);
CREATE TABLE item_copy (a bigint, b text, day bigint, shop text DEFAULT 'here');
INSERT INTO item_copy VALUES (7, 'theirs', 5, 'there');
SELECT create_load('item', 'item', 'item_copy', delta_column => 'n', key_columns => '{a,b}', target_filter => $$shop = 'here'$$);
SELECT go('item');
UPDATE item SET day = CASE b WHEN 'in' THEN 5 WHEN 'far' THEN 2 ELSE 1 END WHERE day < 9;
DELETE FROM item WHERE b = 'gone';
SELECT faults('item', 'day BETWEEN 4 AND 6');
SELECT brief(repair('item', 'day BETWEEN 4 AND 6'));
SELECT rows('item_copy');

-- Where the source repeats a key, a later row outside the range still wins. History keeps what it had.
CREATE TABLE event (n serial, id int, day int);
INSERT INTO event (id, day) VALUES (1, 5), (1, 9), (2, 5), (3, 9);
SELECT create_load('latest', 'event', 'latest', delta_column => 'n', key_columns => '{id}');
SELECT create_load('versions', 'event', 'versions', delta_column => 'n', key_columns => '{id}', write_mode => 'history');
SELECT go('latest'), go('versions');
UPDATE event SET day = 4 WHERE id = 2;
SELECT faults('latest', 'day < 6'), faults('versions', 'day < 6');
SELECT brief(repair('versions', 'day < 6'));
SELECT rows('(SELECT id, day, _valid_to IS NULL FROM versions) v');

-- A computed column is not computed for rows that the filter keeps out.
CREATE TABLE typed (id int PRIMARY KEY, v text);
INSERT INTO typed VALUES (1, '1'), (2, 'x');
SELECT create_load('typed', 'typed', 'typed_copy', delta_type => 'full', filter => $$v ~ '^[0-9]+$' AND id + 1 > 0$$,
                   columns => '{"id": "id", "v": "v::int"}');
SELECT go('typed');
UPDATE typed_copy SET v = 5;
SELECT faults('typed', 'v = 1'), faults('typed', 'v = 5'), faults('typed', 'v = 2');

-- The condition is read in the session's time zone, and the columns are computed in the load's.
CREATE TABLE tick (at timestamptz);
INSERT INTO tick VALUES ('2024-02-01 10:00 UTC'), ('2024-02-01 20:00 UTC');
SELECT create_load('tick', 'tick', 'tick_copy', delta_type => 'full', columns => '{"at": "at", "day": "at::date"}');
SELECT go('tick');
DELETE FROM tick_copy;
SET TimeZone = 'Asia/Tokyo';
SET DateStyle = 'ISO, DMY';
SELECT condition, faults('tick', condition)
FROM unnest(ARRAY[$$at >= '02/02/2024'$$, $$at::date = '2024-02-02'$$, $$at < date '2024-02-02'$$, 'extract(hour FROM at) = 5',
                  $$day = '2024-02-02'$$]) AS condition;
SET TimeZone = 'UTC';

-- The condition runs as the load's owner.
CREATE ROLE regress_within;
GRANT USAGE ON SCHEMA delta_load TO regress_within;
GRANT ALL ON tick, tick_copy TO regress_within;
UPDATE loads SET owner = 'regress_within' WHERE name = 'tick';
SELECT count(*) FROM verify('tick', $$current_user = 'regress_within'$$);
SELECT try($$SELECT faults('tick', 'day IN (SELECT day FROM sale)')$$);
DROP TABLE tick;
DROP OWNED BY regress_within;
DROP ROLE regress_within;

-- The cost follows the range.
CREATE TABLE big (id int PRIMARY KEY, at timestamptz);
INSERT INTO big SELECT g, now() - g * interval '1 hour' FROM generate_series(1, 10000) g;
CREATE INDEX ON big (at);
SELECT create_load('keyed', 'big', 'keyed', delta_column => 'id');
SELECT create_load('keyless', 'big', 'keyless', delta_column => 'id', columns => '{"at": "at"}');
SELECT go('keyed'), go('keyless');
CREATE INDEX ON keyed (at);
CREATE INDEX ON keyless (at);
UPDATE big SET at = at - interval '5 years' WHERE id = 1;
UPDATE big SET at = at + interval '1 second' WHERE id = 2;
ANALYZE big, keyed, keyless;
CREATE VIEW rows_read AS SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_user_tables;
BEGIN;
SELECT sum AS before FROM rows_read \gset
SELECT brief(repair(name, 'at::date > current_date - 3')) FROM unnest('{keyed,keyless}'::text[]) AS name;
SELECT sum - :before < 3000 FROM rows_read;
COMMIT;
