# The load of a view is exact whichever of its tables' writers commits first, and waits for none of them.

setup
{
    CREATE TABLE customer (id int PRIMARY KEY, city text);
    CREATE TABLE sale (id int PRIMARY KEY, customer int);
    INSERT INTO customer VALUES (1, 'Bern'), (2, 'Graz');
    INSERT INTO sale VALUES (1, 1), (2, 2), (3, 1);
    CREATE VIEW fact AS SELECT s.id, s.customer, c.city FROM sale s JOIN customer c ON c.id = s.customer;
    SELECT delta_load.create_load('copy', 'fact', 'copy', 'trigger', key_columns => ARRAY['id'], batch_size => 1);

    -- The first batch waits here while a session holds the advisory lock.
    CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(16); RETURN NULL; END';
    CREATE TRIGGER pause AFTER INSERT OR UPDATE ON copy EXECUTE FUNCTION pause();
}

teardown
{
    DELETE FROM delta_load.loads;
    DROP VIEW fact;
    DROP TABLE customer, sale, copy;
    DROP FUNCTION pause();
}

session a
step a_rename { BEGIN; UPDATE customer SET city = 'Linz' WHERE id = 2; }
step a_delete { BEGIN; DELETE FROM customer WHERE id = 2; }
step a_commit { COMMIT; }

session b
step b_move   { BEGIN; UPDATE sale SET customer = 2 WHERE id = 1; }
step b_commit { COMMIT; }
step b_touch  { UPDATE customer SET city = 'Genf' WHERE id = 1; }
step b_hold   { SELECT pg_advisory_lock(16); }
step b_write  { DELETE FROM sale WHERE id = 1; UPDATE sale SET customer = 2 WHERE id = 3; INSERT INTO sale VALUES (0, 1); }
step b_free   { SELECT pg_advisory_unlock(16); }

session r
setup      { SET client_min_messages = warning; }
step run   { SELECT rows_read, rows_inserted, rows_updated, rows_deleted FROM delta_load.run('copy'); }
step sync  { CALL delta_load.sync('copy'); }
step check { SELECT (SELECT array_agg(f ORDER BY id) FROM fact f) AS view, (SELECT array_agg(c ORDER BY id) FROM copy c) AS copy; }

# A sale moves to a customer that another transaction is changing. Neither writer sees the other's change.
permutation run a_rename b_move run b_commit run a_commit run check
permutation run a_rename b_move a_commit run b_commit run check
permutation run a_delete b_move b_commit run a_commit run check

# A writer that is open during the first load.
permutation a_rename run a_commit run check

# Rows on both sides of the mark change between the batches of a first load, and of a window.
permutation b_hold sync b_write b_free check
permutation run b_touch b_hold sync b_write b_free check
