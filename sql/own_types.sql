-- set_watermark, reset and queue_run_id with a value of its own type.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TABLE s (id int PRIMARY KEY, at timestamptz, local timestamp, day date, span interval, kind "char");
INSERT INTO s VALUES (7, '2024-02-03 22:00+00', '2024-02-03 22:00', '2024-02-03', '-1 day -2 hours', 'k');
SELECT count(create_load(c, 's', c || '_copy', delta_column => c, aux_column => 'id')) FROM unnest('{at, local}'::text[]) c;
SELECT count(create_load(c, 's', c || '_copy', delta_type => 'distinct', delta_column => c)), count(run(c))
FROM unnest('{id, day, span, kind}'::text[]) c;
SELECT create_load('queued', 's', 'queued', delta_type => 'run_id', delta_column => 'local', queued_only => true);

-- The session's settings make no difference. IST would be read back as Israel's time.
SET DateStyle = 'SQL, DMY';
SET IntervalStyle = 'sql_standard';
SET TimeZone = 'Asia/Kolkata';
SELECT set_watermark('at', at, id), set_watermark('local', at), reset('day', day), reset('span', span), queue_run_id('s', at)
FROM s;
SELECT state('at'), state('local'), pending('day'), pending('span'), pending('queued');
SELECT set_watermark('at', day) FROM s;
SELECT state('at');

-- Text is the caller's, also beside a typed aux_value.
SELECT set_watermark('at', '03/02/2024 12:00', 5);
SELECT state('at');
SELECT set_watermark('at', 5);
SELECT set_watermark('at', NULL::date);

-- The calls of 0.1.0 still resolve.
CREATE DOMAIN small AS int;
SELECT call || ': ' || try('SELECT ' || call) FROM string_to_table($$reset('id', 7)
reset('id', 7::smallint)
reset('id', 7::bigint)
reset('id', 7::small)
reset('id', '7')
reset('id', '7'::varchar)
reset('id', '7'::name)
reset(value => 7, name => 'id')
reset('id', NULL)
reset('kind', 'k'::"char")
queue_run_id('id_copy', 7)
queue_run_id('id_copy', 7::smallint)
queue_run_id('id_copy', '7')
queue_run_id('id_copy', '7'::char(1))
queue_run_id('id_copy', '7'::"char")
set_watermark('at', '2024-01-01', '1')
set_watermark('at', '2024-01-01', NULL, 's')
set_watermark('at', '2024-01-01'::varchar, '1'::varchar)
set_watermark('at', '2024-01-01', '1'::"char")
set_watermark('at', shard => 's', value => '2024-01-01')$$, E'\n') AS call;
PREPARE untyped AS SELECT set_watermark($1, $2, $3), reset($4, $5);
SELECT parameter_types FROM pg_prepared_statements;

-- A right that was revoked from a released function is gone for its overloads too.
BEGIN;
CREATE ROLE regress_own_types;
GRANT USAGE ON SCHEMA delta_load TO regress_own_types;
REVOKE EXECUTE ON FUNCTION reset(text, text), reset(text, bigint), set_watermark(text, text, text, regclass) FROM PUBLIC;
SET ROLE regress_own_types;
SELECT try($$SELECT reset('id', 7)$$), try($$SELECT reset('day', current_date)$$), try($$SELECT set_watermark('at', now())$$);
ROLLBACK;

-- A time among the options means the same under any settings. IST would be read back as Israel's time.
BEGIN;
SET LOCAL DateStyle = 'SQL, DMY';
SET LOCAL TimeZone = 'Asia/Kolkata';
SELECT create_load('dim', 's', 'dim', write_mode => 'history', first_valid_from => '2020-02-03 00:00+00');
SELECT first_valid_from = '2020-02-03 00:00+00' FROM loads WHERE name = 'dim';
ROLLBACK;
