# A table that is attached after a run's snapshot shows that run rows which the view never had.

setup
{
    CREATE TABLE customer (id int PRIMARY KEY, city text);
    CREATE TABLE sale (id int PRIMARY KEY, customer int) PARTITION BY RANGE (id);
    CREATE TABLE early PARTITION OF sale FOR VALUES FROM (0) TO (10);
    CREATE TABLE late (LIKE sale);
    INSERT INTO customer VALUES (1, 'Bern');
    INSERT INTO early VALUES (1, 1);
    INSERT INTO late VALUES (11, 1), (12, 1);
    CREATE VIEW fact AS SELECT s.id, s.customer, c.city FROM sale s JOIN customer c ON c.id = s.customer;

    -- A run waits here, between its snapshot and its query of the view, while a session holds the advisory lock.
    CREATE FUNCTION pause(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock(16); RETURN id; END';
    SELECT delta_load.create_load('copy', 'fact', 'copy', 'trigger', key_columns => ARRAY['id'],
        follow => jsonb_build_object('customer', jsonb_build_object('customer', 'pause(id)')));
}

teardown
{
    DELETE FROM delta_load.loads;
    DROP VIEW fact;
    DROP TABLE customer, sale, copy;
    DROP FUNCTION pause;
}

session w
step touch  { UPDATE customer SET city = 'Linz'; }
step hold   { SELECT pg_advisory_lock(16); }
step attach { DELETE FROM late WHERE id = 12; ALTER TABLE sale ATTACH PARTITION late FOR VALUES FROM (10) TO (20); }
step free   { SELECT pg_advisory_unlock(16); }

session r
step begin { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1; }
step run   { SELECT rows_inserted, rows_updated, rows_deleted FROM delta_load.run('copy'); }
step end   { COMMIT; }
step check { SELECT (SELECT array_agg(f ORDER BY id) FROM fact f) AS view, (SELECT array_agg(c ORDER BY id) FROM copy c) AS copy; }

permutation run touch begin attach run end run check
permutation run touch hold run attach free run check run
