-- The premises of a local source are stored alike, whether the catalogs are read directly or through SQL.
\set ECHO none
\i test/lib/brief.psql
SET client_min_messages = warning;
\set ECHO all

-- Lists the source's premises without their OIDs and hashes, and says whether both ways store the same.
CREATE FUNCTION both_ways(source regclass, keys name[], OUT same bool, OUT kinds text) LANGUAGE plpgsql AS $$
DECLARE
    way text;
    stored text[];
    earlier text[];
BEGIN
    FOREACH way IN ARRAY '{on,off}'::text[] LOOP
        PERFORM set_config('delta_load.fast_paths', way, true);
        PERFORM create_load(way, source, 'copy_' || way, delta_column => 'n', key_columns => keys);
        PERFORM run(way);
        earlier := stored;
        stored := ARRAY(SELECT premise FROM delta_load.state, unnest(shape_premises) AS premise WHERE premise !~ '^."target ');
        PERFORM drop_load(way);
        EXECUTE format('DROP TABLE %I', 'copy_' || way);
    END LOOP;
    same := stored = earlier;
    kinds := (SELECT string_agg(substring(premise FROM '[a-z]+'), ' ') FROM unnest(stored) AS premise);
END $$;

CREATE SCHEMA "Other";
CREATE TABLE "Other"."a b" (id int PRIMARY KEY, gone int, "X ""y""" text DEFAULT 'x', n bigint NOT NULL, hidden int);
ALTER TABLE "Other"."a b" DROP gone;
CREATE TABLE parts (id int, n bigint NOT NULL, v varchar(5), UNIQUE (n, id) INCLUDE (v)) PARTITION BY HASH (id);
CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE parent (id serial, n bigint NOT NULL, v text);
CREATE UNIQUE INDEX ON parent (id, lower(v));
CREATE UNIQUE INDEX ON parent (id) WHERE n > 0;
CREATE TABLE child () INHERITS (parent);
CREATE VIEW inner_view AS SELECT id, "X ""y""", n FROM "Other"."a b" WHERE hidden::numeric > 1.5 AND ctid IS NOT NULL;
CREATE VIEW joined AS SELECT i.*, p.v, 'x'::varchar AS "Const" FROM inner_view AS i JOIN parts AS p USING (id);
CREATE VIEW family AS SELECT id, n, v FROM parent;
CREATE VIEW constant AS SELECT 1 AS id, 2::bigint AS n;
CREATE FUNCTION twice(int) RETURNS int IMMUTABLE RETURN 2 * $1;
CREATE VIEW calling AS SELECT id, n, twice(id) FROM parts;
CREATE TABLE computed (id int PRIMARY KEY, n bigint NOT NULL, g int GENERATED ALWAYS AS (id + 1) STORED);
CREATE TABLE steady (id int PRIMARY KEY, n bigint NOT NULL, a char(2), b bytea, c interval, d text[], e json);
CREATE TABLE unsteady (id int PRIMARY KEY, n bigint NOT NULL, a money[]);
CREATE TABLE named (id int PRIMARY KEY, n bigint NOT NULL, a regtype[]);

SELECT source, keys, same, kinds
FROM (VALUES ('"Other"."a b"'::regclass, '{id}'::name[]), ('parts', '{id}'), ('parts', '{id,n}'), ('parent', '{id}'),
             ('inner_view', '{id}'), ('joined', '{id}'), ('joined', '{n,id}'), ('family', '{id}'), ('constant', '{id}'),
             ('calling', '{id}'), ('computed', '{id}'), ('steady', '{id}'), ('unsteady', '{id}'),
             ('named', '{id}')) AS cases(source, keys), both_ways(source, keys);
