# An xmin load gets each committed row once, whatever the order of the commits, and waits for no transaction.

setup
{
    CREATE TABLE s (id int PRIMARY KEY, v int DEFAULT 0);
    INSERT INTO s VALUES (1), (2);
    SELECT FROM delta_load.create_load('copy', 's', 'copy', 'xmin') a,
                delta_load.create_load('log', 's', 'log', 'xmin', 'append') b,
                delta_load.create_load('bare', 's', 'bare', 'xmin', columns => jsonb_build_object('v', 'v')) c;
    CREATE VIEW run_all AS
        SELECT r.name, status, rows_read, rows_inserted, rows_updated, rows_deleted
        FROM unnest(ARRAY['copy', 'log', 'bare']) AS l (name), delta_load.run(l.name) AS r;
}

teardown
{
    DELETE FROM delta_load.loads;
    DROP VIEW run_all;
    DROP TABLE s, copy, log, bare;
}

session a
step a_begin    { BEGIN; SELECT txid_current() > 0 AS has_id; }
step a_write    { UPDATE s SET v = 1 WHERE id = 1; }
step a_nested   { SAVEPOINT p; INSERT INTO s VALUES (3); RELEASE p; SAVEPOINT q; INSERT INTO s VALUES (4); ROLLBACK TO q; }
step a_update   { UPDATE s SET v = 2 WHERE id = 5; }
step a_commit   { COMMIT; }
step a_prepare  { PREPARE TRANSACTION 'xmin_order'; }
step a_finish   { COMMIT PREPARED 'xmin_order'; }

session b
step b_insert  { INSERT INTO s VALUES (5); }
step b_more    { INSERT INTO s VALUES (6); }
step b_delete  { DELETE FROM s WHERE id = 2; }
step b_rewrite { VACUUM FULL s; }

session r
setup      { SELECT count(*) FROM run_all; }
step run   { TABLE run_all; }
step check { SELECT (SELECT array_agg(t ORDER BY id, v) FROM copy t) AS copy, (SELECT array_agg(t ORDER BY id, v) FROM log t) AS log; }

# A subtransaction's id lies between those of two committed transactions.
permutation a_begin a_write b_insert a_nested b_more run run b_delete run a_commit run run check
permutation a_begin a_nested a_prepare b_insert run a_finish run check

# The late transaction changes a row that the ledger lists, which leaves all counts as they were.
permutation a_begin b_insert run a_update a_commit run check

# It ends without having written to the source, and a rewrite moves the rows that the ledger lists.
permutation a_begin b_delete b_insert run a_commit run b_rewrite b_more run check
