# Another transaction changes a row of the target while a run waits for it. The run then decides anew, as an
# UPDATE or DELETE does, whether it writes directly or through SQL.

setup
{
    CREATE TABLE s (id int PRIMARY KEY, v text);
    CREATE TABLE t (id int PRIMARY KEY, v text, own int DEFAULT 0);
    INSERT INTO s VALUES (1, 'old'), (2, 'old'), (3, 'old'), (4, 'old'), (5, 'old'), (6, 'old');
    CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RETURN coalesce(NEW, OLD); END$$;
    SELECT FROM delta_load.create_load('l', 's', 't', delta_type => 'trigger');
}
setup { SELECT FROM delta_load.run('l'); }

teardown
{
    DELETE FROM delta_load.loads;
    DROP TABLE s, t;
    DROP FUNCTION pass;
}

session loader
setup            { SET delta_load.fast_paths = on; }
step update      { UPDATE s SET v = 'new'; }
step delete      { DELETE FROM s; }
step through_sql { SET delta_load.fast_paths = off; }
step trigger     { CREATE TRIGGER pass BEFORE UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION pass(); }
step repeatable  { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step run         { SELECT rows_inserted, rows_updated, rows_deleted FROM delta_load.run('l'); }
step rollback    { ROLLBACK; }
step show        { SELECT string_agg(t::text, ' ' ORDER BY id) AS rows FROM t; }

# Row 1 keeps its own column, 2 needs no update any more, 3 is gone, and 4 has another key.
session other
step meddle
{
    BEGIN;
    UPDATE t SET own = 1 WHERE id = 1;
    UPDATE t SET v = 'new' WHERE id = 2;
    DELETE FROM t WHERE id = 3;
    UPDATE t SET id = 40 WHERE id = 4;
}
step commit { COMMIT; }

permutation update meddle run commit show
permutation update trigger meddle run commit show
permutation update through_sql meddle run commit show
permutation delete meddle run commit show
permutation delete trigger meddle run commit show
permutation delete through_sql meddle run commit show
permutation update meddle repeatable run commit rollback
