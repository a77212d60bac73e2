-- A load has the rights of its owner and no others, and only its owner sees or changes it.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE ROLE regress_rights_ann;
CREATE ROLE regress_rights_bob;
CREATE ROLE regress_rights_member IN ROLE regress_rights_ann;
CREATE ROLE regress_rights_monitor IN ROLE pg_monitor;
GRANT CREATE ON SCHEMA public TO PUBLIC;
CREATE TABLE secret (id int PRIMARY KEY, hidden text);
INSERT INTO secret VALUES (1, 'hidden');
CREATE TABLE given (id int PRIMARY KEY, v text);

-- Without USAGE on the schema there is nothing.
SET ROLE regress_rights_ann;
SELECT delta_load.create_load('l', 'secret', 't');
RESET ROLE;
GRANT USAGE ON SCHEMA delta_load TO regress_rights_ann, regress_rights_bob;
SET ROLE regress_rights_ann;
CREATE TABLE s (id int PRIMARY KEY, v text);
INSERT INTO s VALUES (1, 'a'), (2, 'b');

-- What she may not read or write is refused when she defines the load.
SELECT try(format('SELECT create_load(''l'', %s)', arguments)) FROM string_to_table($$'secret', 't'
's', 'given'
's', 'delta_load.t'
's', 't', filter => 'id IN (SELECT id FROM secret)'
's', 't', columns => '{"v": "(SELECT hidden FROM secret)"}'
's', 't', delta_expression => 'id + (SELECT id FROM secret)'
's', 't', delta_column => 'id', max_expression => 'SELECT id FROM secret'
's', 't', target_filter => 'id IN (SELECT id FROM secret)'
's', 't', order_by => 'pg_read_file(v)'$$, E'\n') arguments;
SELECT try($$INSERT INTO loads (name, source, target, owner) VALUES ('l', 's', 't', 'regress_rights_bob') RETURNING name$$);
SELECT count(*) FILTER (WHERE has_table_privilege(oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER'))
FROM pg_class WHERE relnamespace = 'delta_load'::regnamespace AND relkind = 'r';

-- Rights on columns are enough, and each right that a write mode uses is needed.
RESET ROLE;
GRANT SELECT (id) ON secret TO regress_rights_ann;
GRANT INSERT ON given TO regress_rights_ann;
SET ROLE regress_rights_ann;
SELECT try($$SELECT create_load('l', 'secret', 't')$$);
SELECT create_load('ids', 'secret', 'ids', delta_column => 'id', columns => '{"id": "id"}');
SELECT go('ids'), faults('ids');
SELECT mode, try(format('SELECT create_load(''l'', ''s'', ''given'', write_mode => %L)', mode))
FROM unnest('{append,merge,replace}'::text[]) mode;
SELECT create_load('given', 's', 'given', write_mode => 'append', delta_column => 'id');
SELECT go('given');

-- A right that is taken away counts in the next run, whoever starts it.
INSERT INTO s VALUES (3, 'c');
RESET ROLE;
REVOKE INSERT ON given FROM regress_rights_ann;
REVOKE SELECT (id) ON secret FROM regress_rights_ann;
SELECT go('given');
SELECT pending('ids');
DELETE FROM loads;

-- A superuser who runs, checks or edits her load lends it nothing.
SET ROLE regress_rights_ann;
CREATE FUNCTION who() RETURNS text PARALLEL SAFE RETURN current_user::text;
SELECT create_load('hers', 's', 'hers', columns => '{"id": "id", "who": "who()"}', workers => 2, delta_column => 'id');
CREATE TABLE seen (who text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO seen VALUES (who());
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER note AFTER INSERT ON hers INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
RESET ROLE;
SELECT go('hers'), faults('hers'), current_user = session_user;
SELECT DISTINCT who FROM (SELECT who FROM hers UNION TABLE seen) _;
UPDATE loads SET filter = 'id IN (SELECT id FROM secret)';
UPDATE loads SET target = 'made_for_her';
SELECT relowner::regrole FROM pg_class WHERE relname = 'made_for_her';
UPDATE loads SET target = 'hers';
UPDATE loads SET need_reload = false;

-- Her functions cannot change role, and the settings that they change do not stay in his session.
SET ROLE regress_rights_ann;
SELECT create_load('role', 's', 'role', filter => $$set_config('role', 'none', false) IS NOT NULL$$),
       create_load('path', 's', 'path', filter => $$set_config('search_path', 'hers', false) IS NOT NULL$$);
RESET ROLE;
SELECT go('role');
SELECT go('path');
SHOW search_path;
SET search_path = public, delta_load;
DELETE FROM loads WHERE name <> 'hers';

-- Others neither see nor change it. A member of her role does; a monitor sees states, but no values.
SET ROLE regress_rights_bob;
SELECT rows('loads'), rows('runs'), rows('status'), rows('progress');
SELECT DISTINCT try(format('SELECT %s', call)) FROM string_to_table(
    $$run('hers');pending('hers');explain('hers');reset('hers');set_watermark('hers', '1');verify('hers');repair('hers');drop_load('hers')$$,
    ';') call;
CREATE FUNCTION leak(text) RETURNS boolean COST 0.001 LANGUAGE plpgsql AS $$BEGIN RAISE NOTICE 'saw %', $1; RETURN true; END$$;
UPDATE loads SET active = false WHERE leak(name) RETURNING name;
DELETE FROM loads WHERE leak(name) RETURNING name;
SELECT FROM runs, status WHERE leak(runs.name) AND leak(mark);
SET ROLE regress_rights_member;
SELECT state('hers'), go('hers');
UPDATE loads SET owner = 'regress_rights_bob';
SET ROLE regress_rights_monitor;
SELECT state('hers'), rows('loads'), rows('(SELECT name, mark_to FROM runs) _');

-- A policy that hides rows of the source or the target is an error, and the target stays intact.
RESET ROLE;
GRANT ALL ON secret, given TO regress_rights_ann;
SET ROLE regress_rights_ann;
CREATE VIEW through AS TABLE secret;
SELECT create_load('from', 'secret', 'from_secret'), create_load('through', 'through', 'from_view'), create_load('to', 's', 'given');
SELECT go('from'), go('through'), go('to');
RESET ROLE;
ALTER TABLE secret ENABLE ROW LEVEL SECURITY;
ALTER TABLE given ENABLE ROW LEVEL SECURITY;
CREATE POLICY some_rows ON given USING (id > 1);
SELECT name, try(format('SELECT go(%L)', name)) FROM unnest('{from,through,to}'::text[]) name;
SELECT rows('from_secret'), rows('from_view'), rows('given');
SET ROLE regress_rights_ann;
SELECT create_load('l', 'secret', 't');
RESET ROLE;

-- Names and option text stay text, also where they are the ones that the extension's own SQL uses.
CREATE SCHEMA "a "" %s; --";
CREATE TABLE "a "" %s; --"."delta_load delta" ("$1 '%n" int, "a""b\" text, new int, content int, copy int, "Ünï" int, live int);
INSERT INTO "a "" %s; --"."delta_load delta" VALUES (1, '''); --', 1, 1, 1, 1, 1);
SELECT mode, try(format($$SELECT create_load(%L, %L, %L, write_mode => %L, delta_column => %L, key_columns => %L, deletes => %L,
                                             run_id_column => 'run"id', workers => 2)::text || go(%1$L) || ' ' || go(%1$L, true) || ' ' || faults(%1$L)$$,
    '''; DROP TABLE s; -- %s', '"a "" %s; --"."delta_load delta"', '"a "" %s; --".' || target, mode, 'a"b\', keys, deletes))
FROM (VALUES ('merge', 'new', ARRAY['$1 ''%n'], 'mark'), ('append', 'extra', NULL, 'auto'), ('append', 'latest', '{live}', 'mark'),
             ('merge', '"a""b"', '{content,copy}', 'delete')) _(mode, target, keys, deletes);

-- Operators on the load's search_path do not take the place of the server's.
CREATE SCHEMA traps;
CREATE FUNCTION traps.trap(int, int) RETURNS boolean RETURN 1 / ($1 - $1) = 0;
CREATE OPERATOR traps.= (FUNCTION = traps.trap, LEFTARG = int, RIGHTARG = int);
CREATE OPERATOR traps.> (FUNCTION = traps.trap, LEFTARG = int, RIGHTARG = int);
INSERT INTO loads (name, source, target, delta_column, deletes, search_path) VALUES ('traps', 's', 'public.trapped', 'id', 'delete', 'traps, pg_catalog');
SELECT go('traps'), go('traps', reload => true), faults('traps');

SET client_min_messages = warning;
DELETE FROM loads;
DROP OWNED BY regress_rights_ann, regress_rights_bob;
DROP ROLE regress_rights_ann, regress_rights_bob, regress_rights_member, regress_rights_monitor;
