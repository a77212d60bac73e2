-- GRANT passes through the extension's event trigger, which must leave the statement whole.
\pset format unaligned
\pset tuples_only on
CREATE ROLE regress_grantee;
CREATE FUNCTION mine() RETURNS int LANGUAGE sql AS 'SELECT 1';
REVOKE ALL ON FUNCTION mine() FROM PUBLIC;

-- This one fires afterwards, and overwrites the memory that the extension's has given back.
CREATE FUNCTION scribble() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM repeat(''x'', 4000); END';
CREATE EVENT TRIGGER zz_scribble ON ddl_command_start EXECUTE FUNCTION scribble();

GRANT EXECUTE ON FUNCTION mine() TO regress_grantee;
SELECT has_function_privilege('regress_grantee', 'mine()', 'EXECUTE');

-- A signature of 0.1.0 stands for the renamed function and for its successor.
DO $$
BEGIN
    EXECUTE format('GRANT EXECUTE ON FUNCTION delta_load.create_load(%s), scribble() TO regress_grantee',
                   pg_get_function_identity_arguments('delta_load.create_load_0_1_0'::regproc));
END $$;
SELECT proname FROM pg_proc, aclexplode(proacl) WHERE grantee = 'regress_grantee'::regrole ORDER BY 1;

-- The forms for values of other types follow the one for text.
GRANT EXECUTE ON FUNCTION delta_load.set_watermark, delta_load.reset(text, text) TO regress_grantee;
SELECT proname, proargtypes[1]::regtype FROM pg_proc, aclexplode(proacl)
WHERE grantee = 'regress_grantee'::regrole AND proname IN ('set_watermark', 'reset') ORDER BY 1, proargtypes[1];

DROP OWNED BY regress_grantee;
DROP ROLE regress_grantee;
