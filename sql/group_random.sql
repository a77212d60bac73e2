-- Random changes under foreign keys with actions between partitioned tables, whose rows move between partitions.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE SCHEMA s
    CREATE TABLE parent (id int PRIMARY KEY, code int UNIQUE)
    CREATE TABLE child (id int PRIMARY KEY, code int REFERENCES parent (code) ON DELETE CASCADE ON UPDATE CASCADE)
    CREATE TABLE note (id int PRIMARY KEY, child int REFERENCES child ON DELETE SET NULL ON UPDATE RESTRICT);
CREATE SCHEMA t
    CREATE TABLE parent (id int, code int UNIQUE) PARTITION BY RANGE (code)
    CREATE TABLE parent_low PARTITION OF parent FOR VALUES FROM (0) TO (500)
    CREATE TABLE parent_rest PARTITION OF parent DEFAULT PARTITION BY HASH (code)
    CREATE TABLE parent_0 PARTITION OF parent_rest FOR VALUES WITH (MODULUS 2, REMAINDER 0)
    CREATE TABLE parent_1 PARTITION OF parent_rest FOR VALUES WITH (MODULUS 2, REMAINDER 1)
    CREATE TABLE child (id int PRIMARY KEY, code int REFERENCES parent (code) ON DELETE CASCADE ON UPDATE CASCADE)
        PARTITION BY HASH (id)
    CREATE TABLE child_0 PARTITION OF child FOR VALUES WITH (MODULUS 2, REMAINDER 0)
    CREATE TABLE child_1 PARTITION OF child FOR VALUES WITH (MODULUS 2, REMAINDER 1)
    CREATE TABLE note (id int PRIMARY KEY, child int REFERENCES child ON DELETE SET NULL ON UPDATE RESTRICT)
    CREATE INDEX ON parent (id);
SET client_min_messages = warning;
SELECT create_load(name, ('s.' || name)::regclass, 't.' || name, 'xmin', load_group => 'g')
FROM unnest('{child, parent, note}'::text[]) AS name;

-- An update gives a parent a code that none has had, since a unique index would refuse a swap.
CREATE SEQUENCE fresh START 100;
CREATE FUNCTION pick(n int) RETURNS int RETURN 1 + floor(random() * n);
CREATE FUNCTION change(x int, y int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    some_code int := (SELECT code FROM s.parent WHERE id = y);
BEGIN
    CASE pick(10)
        WHEN 1, 2 THEN INSERT INTO s.parent VALUES (x, nextval('fresh'));
        WHEN 3, 4 THEN INSERT INTO s.child VALUES (x, some_code);
        WHEN 5 THEN INSERT INTO s.note VALUES (x, y);
        WHEN 6 THEN UPDATE s.parent SET code = nextval('fresh') + 1000 * (y % 2) WHERE id = x;
        WHEN 7 THEN UPDATE s.parent SET id = y WHERE id = x AND NOT EXISTS (SELECT FROM t.parent WHERE id = y);
        WHEN 8 THEN UPDATE s.child SET code = some_code WHERE id = x;
        WHEN 9 THEN UPDATE s.child SET id = y WHERE id = x;
        ELSE DELETE FROM s.parent WHERE id = x;
    END CASE;
EXCEPTION WHEN integrity_constraint_violation THEN
END $$;
SELECT setseed(0.25);
DO $$
BEGIN
    FOR round IN 1 .. 30 LOOP
        PERFORM change(pick(8), pick(8)) FROM generate_series(1, 20);
        COMMIT;
        PERFORM run_group('g');
        ASSERT (same('s.parent', 't.parent'), same('s.child', 't.child'), same('s.note', 't.note')) = ('same', 'same', 'same');
    END LOOP;
END $$;
SELECT name, sum(rows_updated) > 0, sum(rows_deleted) > 0 FROM runs WHERE name <> 'note' GROUP BY 1 ORDER BY 1;
DELETE FROM loads;
