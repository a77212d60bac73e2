# Two sessions deploy the same load.

setup
{
    CREATE TABLE s (id int PRIMARY KEY);
    INSERT INTO s VALUES (1);
    CREATE PROCEDURE deploy(size int) LANGUAGE sql AS $$
        SELECT delta_load.create_load('l', 's', 't', delta_column => 'id', batch_size => size, by_name => true, or_replace => true)$$;
}

teardown
{
    DELETE FROM delta_load.loads;
    DROP TABLE s, t;
    DROP PROCEDURE deploy;
}

session a
step a_begin  { BEGIN; }
step a_deploy { CALL deploy(1); }
step a_run    { SELECT status FROM delta_load.run('l'); }
step a_drop   { DELETE FROM delta_load.loads; }
step a_commit { COMMIT; }

session b
step b_same   { CALL deploy(1); }
step b_other  { CALL deploy(2); }
step b_look   { SELECT batch_size, on_schema_change, need_reload FROM delta_load.loads; }

# The second waits for the first, and then finds its load and its target.
permutation a_begin a_deploy b_other a_commit b_look

# Only a change waits for a run.
permutation a_deploy a_begin a_run b_same b_other a_commit b_look

# A load that was dropped meanwhile is created anew.
permutation a_deploy a_begin a_drop b_other a_commit b_look
