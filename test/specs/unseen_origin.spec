# A transaction takes a value in a way that the column's default does not show, and writes it after a higher one has
# been loaded. Only the load whose column is plainly filled by its own sequence moves its mark meanwhile.

setup
{
    CREATE SEQUENCE ids;
    CREATE FUNCTION next_id() RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN RETURN nextval('ids'); END $$;
    CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;
    CREATE TABLE bare (v bigint PRIMARY KEY);
    CREATE TABLE wrapped (v bigint PRIMARY KEY DEFAULT next_id());
    CREATE TABLE triggered (v bigserial PRIMARY KEY);
    CREATE TRIGGER keep BEFORE INSERT ON triggered FOR EACH ROW EXECUTE FUNCTION keep();
    CREATE TABLE parent (v bigserial PRIMARY KEY);
    CREATE TABLE child (v bigint NOT NULL DEFAULT next_id()) INHERITS (parent);
    CREATE TABLE plain (v bigserial PRIMARY KEY);
    CREATE VIEW viewed AS TABLE bare;
    CREATE FUNCTION put(v bigint) RETURNS void LANGUAGE sql AS $$
        INSERT INTO bare VALUES (v); INSERT INTO wrapped VALUES (v); INSERT INTO triggered VALUES (v);
        INSERT INTO child VALUES (v) $$;
    SELECT count(delta_load.create_load(t, t::regclass, t || '_copy', delta_column => 'v', write_mode => 'append'))
    FROM unnest(ARRAY['bare', 'wrapped', 'triggered', 'parent', 'plain', 'viewed']) t;
}

teardown
{
    DELETE FROM delta_load.loads;
    DROP VIEW viewed;
    DROP TABLE bare, wrapped, triggered, child, parent, plain;
    DROP TABLE bare_copy, wrapped_copy, triggered_copy, parent_copy, plain_copy, viewed_copy;
    DROP FUNCTION next_id, keep, put;
    DROP SEQUENCE ids;
}

session a
step a_take  { BEGIN; SELECT next_id(); }
step a_write { SELECT put(currval('ids')); COMMIT; }
step a_call  { DO $$ DECLARE v bigint := next_id(); BEGIN
                   COMMIT; PERFORM pg_advisory_xact_lock(1); COMMIT; PERFORM pg_advisory_xact_lock(2); PERFORM put(v);
               END $$; }

session b
step b_write  { SELECT put(next_id()); INSERT INTO plain DEFAULT VALUES; }
step b_lock   { SELECT pg_advisory_lock(1), pg_advisory_lock(2); }
step b_first  { SELECT pg_advisory_unlock(1); }
step b_second { SELECT pg_advisory_unlock(2); }

session r
step run { SELECT l.name, r.rows_inserted, r.mark_to FROM delta_load.loads l, delta_load.run(l.name) r ORDER BY 1; }

permutation a_take b_write run run a_write run

# The value outlives the transaction that the run saw, as statement_timestamp() does in a procedure.
permutation b_lock a_call b_write run b_first run b_second run
