# A run waits for another transaction, which rewrites a partition of the target or inserts a key that the run has
# found missing. The run then sees those rows, whether it writes directly or through SQL.

setup
{
    CREATE TABLE s (id int PRIMARY KEY, v text);
    CREATE TABLE t (id int, v text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
    CREATE INDEX ON t (id);
    INSERT INTO s VALUES (1, 'old'), (11, 'old'), (12, 'old');
    SELECT FROM delta_load.create_load('l', 's', 't', delta_type => 'trigger');
}
setup { SELECT FROM delta_load.run('l'); }

teardown
{
    DELETE FROM delta_load.loads;
    DROP TABLE s, t;
}

session loader
setup            { SET delta_load.fast_paths = on; }
step update      { UPDATE s SET v = 'new'; }
step delete      { DELETE FROM s WHERE id = 11; }
step insert      { INSERT INTO s VALUES (2, 'new'); }
step through_sql { SET delta_load.fast_paths = off; }
step run         { SELECT rows_inserted, rows_updated, rows_deleted FROM delta_load.run('l'); }
step show        { SELECT string_agg(t::text, ' ' ORDER BY id) AS rows FROM t; }

session other
step refill { BEGIN; TRUNCATE high; INSERT INTO high VALUES (11, 'old'), (12, 'old'); }
step add    { BEGIN; DO 'BEGIN PERFORM FROM t WHERE id = 1 FOR UPDATE; END'; INSERT INTO t VALUES (2, 'new'); }
step commit { COMMIT; }

permutation update refill run commit show
permutation delete refill run commit show
permutation delete through_sql refill run commit show
permutation update insert add run commit show
permutation update insert through_sql add run commit show
