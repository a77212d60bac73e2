# Trimmed entries stay in the shadow's index until a vacuum, which an open transaction puts off.

setup
{
    CREATE TABLE s (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
    DO $$ BEGIN PERFORM delta_load.track('s'); END $$;
    CREATE PROCEDURE write(transactions int) LANGUAGE plpgsql AS $$
    BEGIN
        FOR i IN 1..transactions LOOP
            SET LOCAL synchronous_commit = off;
            INSERT INTO s DEFAULT VALUES;
            COMMIT;
        END LOOP;
        PERFORM pg_stat_force_next_flush();
    END $$;
    CREATE VIEW shadow_index AS
    SELECT indexrelid, idx_tup_read AS visited, pg_stat_get_xact_tuples_returned(indexrelid) AS visited_now
    FROM pg_stat_all_indexes WHERE relid = (SELECT shadow_table FROM delta_load.tracked WHERE source = 's'::regclass);
}

teardown
{
    SET client_min_messages = warning;
    DROP VIEW shadow_index;
    DROP TABLE IF EXISTS s, t;
    DROP PROCEDURE write;
}

session other
step write_early   { BEGIN; SAVEPOINT p; INSERT INTO s DEFAULT VALUES; RELEASE p; }
step commit        { COMMIT; }

step snapshot      { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM s; }
step write_much
{
    BEGIN;
    DO $$ BEGIN
        FOR i IN 1..3000 LOOP BEGIN INSERT INTO s DEFAULT VALUES; EXCEPTION WHEN others THEN END; END LOOP;
    END $$;
}

session newcomer
step write_few     { CALL write(600); }
step forget_visits { SELECT count(pg_stat_reset_single_table_counters(indexrelid)) FROM shadow_index; }
step visits_so_far { SELECT visited < 5000 AS bounded FROM shadow_index; }
step trimmed       { SELECT count(*) < 300 AS trimmed FROM delta_load.shadow; }
step write_once    { CALL write(256); }

session writer
step write         { CALL write(5000); }
step few_visits    { SELECT visited BETWEEN 4000 AND 10000 AS few_visits FROM shadow_index; }
step early_entries { SELECT count(*) FROM delta_load.shadow WHERE keys[1][1] = '1'; }

session reader
step define        { DO $$ BEGIN PERFORM delta_load.create_load('t', 's', 't'); END $$; }
step run           { SELECT status, rows_inserted FROM delta_load.run('t'); }
step flush         { DO $$ BEGIN PERFORM pg_stat_force_next_flush(); END $$; }
step begin         { BEGIN; }
step visits        { SELECT visited_now < 10 AS few_visits FROM shadow_index; }
step savepoint     { SAVEPOINT p; }
step undo          { ROLLBACK TO p; }
step rollback      { ROLLBACK; }
step entries       { SELECT count(*) FROM delta_load.shadow; }

# A writer does not walk past them each time it trims, yet it comes back for a transaction that was open.
permutation write_early write few_visits commit early_entries write early_entries

# The same goes for a run.
permutation define run write_early write run flush begin run visits rollback commit run entries

# A new backend does not walk past all that a long reader keeps in the index, and still trims.
permutation snapshot write write forget_visits write_once visits_so_far write_few trimmed commit

# Writers pass over a large transaction at one step, both while it is open and while it waits to be read.
permutation define run write_much write_few run flush forget_visits write_few commit write_few visits_so_far run entries

# What a rollback brings back is trimmed again.
permutation define run write begin run rollback begin savepoint run undo run entries rollback run entries
