# A transaction commits to two sources after a group has looked for new values, and before its snapshot. The member
# that had found nothing new still delivers its part. A group whose member is taken does not run.

setup
{
    CREATE TABLE a (id int PRIMARY KEY);
    CREATE TABLE b (id int PRIMARY KEY);
    CREATE FUNCTION gated(id int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock_shared(1);
        RETURN id;
    END $$;
    INSERT INTO a VALUES (1);
    INSERT INTO b VALUES (1);
    CREATE TABLE c AS TABLE a;
    CREATE VIEW gate AS SELECT gated(id) AS id FROM c;
    SELECT FROM delta_load.create_load('a', 'a', 'a2', delta_column => 'id', load_group => 'g') a,
                delta_load.create_load('b', 'b', 'b2', 'trigger', load_group => 'g') b,
                delta_load.create_load('c', 'gate', 'c2', delta_column => 'id', load_group => 'g') c;
    SELECT FROM delta_load.run_group('g');
}

teardown
{
    DELETE FROM delta_load.loads;
    DROP VIEW gate;
    DROP TABLE a, b, c, a2, b2, c2;
    DROP FUNCTION gated;
}

session writer
step close { SELECT FROM pg_advisory_lock(1); }
step write { INSERT INTO a VALUES (2); INSERT INTO b VALUES (2); }
step open { SELECT FROM pg_advisory_unlock(1); }
step take { BEGIN; SELECT status FROM delta_load.run('b'); }
step release { COMMIT; }

session loader
step run { SELECT name, status, rows_inserted FROM delta_load.run_group('g'); }

permutation close run write open
permutation write take run release run
