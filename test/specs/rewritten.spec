# A table that was rewritten, truncated or replaced looks empty to an older snapshot, so such a run fails and loses nothing.

setup
{
    CREATE TABLE s (id int PRIMARY KEY, v int);
    INSERT INTO s VALUES (1, 1);
    SELECT delta_load.create_load('l', 's', 't', delta_type => 'full', by_name => true);
}
teardown { DELETE FROM delta_load.loads WHERE name = 'l'; DROP TABLE s, t; }

session a
step begin  { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS snapshot_taken; }
step run    { SELECT rows_inserted, rows_deleted FROM delta_load.run('l'); }
step commit { COMMIT; }
step target { TABLE t; }

session b
step rewrite_source { ALTER TABLE s ALTER v TYPE int USING v + 1; }
step rewrite_target { ALTER TABLE t ALTER v TYPE bigint; }
step replace_source { CREATE TABLE n AS TABLE s; DROP TABLE s; ALTER TABLE n RENAME TO s; }

permutation run begin rewrite_source run commit run target
permutation run begin rewrite_target run commit run target
permutation run begin replace_source run commit run target
