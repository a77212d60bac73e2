#!/usr/bin/env perl
# CALL sync() without a name: which loads it runs, in what order, and what a failure stops. Where it may be called.
use v5.26;
use warnings;
use DeltaLoad::Gate;
use Test::More;

my $node = DeltaLoad::Gate->launch('main')->prepare;
my $all  = 'CALL delta_load.sync()';

# The names sort against the flow of the data, which passes through a view.
$node->sql(<<~'SQL');
    CREATE TABLE raw (id serial PRIMARY KEY);
    CREATE TABLE staged (id integer PRIMARY KEY);
    CREATE VIEW cleaned AS TABLE staged;
    CREATE TABLE fact (id integer PRIMARY KEY);
    SELECT delta_load.create_load('a_report', 'fact', 'report', delta_column => 'id');
    SELECT delta_load.create_load('b_fact', 'cleaned', 'fact', delta_column => 'id', batch_size => 2);
    SELECT delta_load.create_load('c_stage', 'raw', 'staged', delta_column => 'id');
    SELECT delta_load.create_load('d_aside', 'raw', 'aside', delta_column => 'id');
    SELECT delta_load.create_load('e_off', 'raw', 'off', delta_column => 'id', active => false);
    INSERT INTO raw SELECT generate_series(1, 5);
    SQL
$node->sql($all);
$node->same('raw', 'report', 'one call takes rows through the whole chain');
$node->gives('SELECT count(*) FROM off', 0, 'an inactive load is left out');
like(($node->attempt(q{CALL delta_load.sync('e_off')}))[2], qr/NOTICE: .*is not active/, 'by name too, with a notice');

$node->sql('ALTER TABLE fact ADD CONSTRAINT small CHECK (id <= 7); INSERT INTO raw SELECT generate_series(6, 9)');
like($node->error($all), qr/WARNING: .*"a_report" was skipped.*ERROR: .*"small"/s, 'a failure is raised at the end');
$node->gives('SELECT (SELECT max(id) FROM report), (SELECT max(id) FROM aside)', '5|9', 'it stops only what depends on it');

$node->sql('ALTER TABLE aside ADD CONSTRAINT tiny CHECK (id <= 9); INSERT INTO raw VALUES (10)');
like($node->error($all), qr/WARNING: .*"d_aside" failed: .*"tiny".*ERROR: .*"small"/s, 'a second failure is a warning');
$node->gives(q{SELECT string_agg(name, ',' ORDER BY name) FROM delta_load.status WHERE state = 'failing'},
    'b_fact,d_aside', 'both are on record');
$node->sql("ALTER TABLE fact DROP CONSTRAINT small; ALTER TABLE aside DROP CONSTRAINT tiny; $all");
$node->same('raw', 'report', 'the chain catches up');

note 'What commands, expressions and views read';
my %db = (db => $node->database('lookups'));
my $count = 'INSERT INTO seen SELECT';
my %commands = (
    join      => "$count 'join', count(*) FROM delta JOIN (one CROSS JOIN ONLY dim.\"Z\") ON true",
    list      => "$count 'list', count(*) + 0 * <targetRunId> FROM delta, generate_series(1, 1) AS g, z_view",
    temporary => "CREATE TEMP TABLE t ON COMMIT DROP AS TABLE z_view; $count 'temporary', count(*) FROM t",
    block     => "DO \$b\$ BEGIN $count 'block', count(*) FROM z_view; END \$b\$",
    procedure => 'CALL note()',
    second    => "$count 'second', count(*) FROM undeclared");
$node->sql(<<~'SQL' . join('', map { <<~"EACH" } sort keys %commands), %db);
    CREATE SCHEMA dim;
    CREATE TABLE one (id int PRIMARY KEY);
    CREATE TABLE z (id int PRIMARY KEY);
    CREATE TABLE dim."Z" (id int PRIMARY KEY);
    CREATE TABLE undeclared (id int);
    CREATE TABLE seen (name text, n bigint);
    INSERT INTO one VALUES (1);
    INSERT INTO z VALUES (1), (2);
    CREATE VIEW z_view AS TABLE dim."Z";
    CREATE FUNCTION counted() RETURNS bigint LANGUAGE plpgsql STABLE SET search_path = dim
        AS 'BEGIN RETURN (SELECT count(*) FROM "Z"); END';
    CREATE FUNCTION wrapped() RETURNS bigint STABLE RETURN counted();
    CREATE PROCEDURE note() LANGUAGE sql AS $$INSERT INTO seen VALUES ('procedure', wrapped())$$;
    CREATE VIEW calling AS SELECT 'view' AS name, wrapped() AS n;
    SELECT delta_load.create_load('z', 'z', 'dim."Z"', delta_column => 'id');
    SELECT delta_load.create_load('y', 'z', delta_column => 'id', command => 'INSERT INTO undeclared (id) TABLE delta');
    SELECT delta_load.create_load('view', 'calling', 'seen', delta_type => 'distinct', delta_column => 'name');
    SELECT delta_load.create_load('columns', 'one', 'seen', delta_column => 'id', write_mode => 'append',
        columns => '{"name": "''columns''", "n": "SELECT count(*) FROM z_view"}');
    SELECT delta_load.create_load('filter', 'one', 'seen', delta_column => 'id', write_mode => 'append',
        columns => '{"name": "''filter''", "n": "2"}', filter => 'id IN (TABLE z_view)');
    SQL
    SELECT delta_load.create_load('$_', 'one', delta_column => 'id', command => \$c\$$commands{$_}\$c\$);
    EACH
$node->sql($all, %db);
$node->gives(q{SELECT string_agg(name, ' ' ORDER BY name) FROM seen WHERE n = 2},
    'block columns filter join list procedure second temporary view', 'is loaded first', %db);

$node->sql(<<~'SQL', %db);
    SELECT delta_load.drop_load(name) FROM delta_load.loads WHERE name NOT IN ('z', 'block');
    UPDATE delta_load.loads SET load_group = 'both';
    TRUNCATE seen; INSERT INTO one VALUES (2); INSERT INTO z VALUES (3);
    CALL delta_load.sync();
    SQL
$node->gives('SELECT n FROM seen', 3, 'also within a group', %db);

$node->sql(<<~'SQL', %db);
    CREATE TABLE total AS SELECT '' AS turns;
    SELECT delta_load.create_load(name, 'one', delta_column => 'id', command => format('UPDATE total SET turns = turns || %L', name))
    FROM unnest('{p, q, r}'::text[]) AS name;
    CREATE TABLE last (id int PRIMARY KEY);
    SELECT delta_load.create_load('feeds', 'z', 'middle', delta_column => 'id', filter => 'id NOT IN (TABLE last)');
    SELECT delta_load.create_load('fed', 'middle', 'last', delta_column => 'id');
    SET check_function_bodies = off;
    CREATE OR REPLACE FUNCTION counted() RETURNS bigint LANGUAGE plpgsql AS 'an '' open quote';
    SELECT delta_load.create_load('broken', 'one', delta_column => 'id', command => 'SELECT wrapped() WHERE false');
    CALL delta_load.sync();
    SQL
$node->gives('SELECT turns, (SELECT count(*) FROM last) FROM total', 'pqr|3', 'in a cycle only sources and names count', %db);

note 'A cancel';
$node->define('a_held', '', hold_at => 5);
$node->sql('INSERT INTO raw VALUES (11)');
my $session = $node->session;
$session->start($all);
my $pid = $node->held('a_held');
like(($node->attempt(q{CALL delta_load.sync('a_held')}))[2], qr/NOTICE: .*skipping/, 'a running load is skipped');
$node->sql("SELECT pg_cancel_backend($pid)");
like(($session->result)[1], qr/canceling statement/, 'a cancel is raised');
$node->gives('SELECT max(id) FROM aside', 10, 'and stops everything');
$session->quit;
like($node->error(q{SET statement_timeout = '200 ms'; CALL delta_load.sync('a_held')}), qr/statement timeout/,
    'statement_timeout bounds a call');
$node->release('a_held');

note 'A failure at commit';
$node->define('deferred', '', before => 'ALTER TABLE deferred_copy ADD UNIQUE (v) DEFERRABLE INITIALLY DEFERRED');
$node->sql('UPDATE deferred SET v = 1');
like($node->error(q{CALL delta_load.sync('deferred')}), qr/duplicate key/, 'is raised');
$node->gives(q{SELECT status, error ~ 'duplicate key' FROM delta_load.runs WHERE name = 'deferred'},
    'failed|t', 'and is on record in place of the run');
$node->sql(q{SELECT delta_load.drop_load('deferred')});

note 'Callers';
$node->sql('CREATE ROLE ann LOGIN');
$node->define('hers', '', user => 'ann');
$node->sql($all, user => 'ann');
$node->gives('SELECT (SELECT count(*) FROM hers_copy), (SELECT max(id) FROM aside)', '10|10', 'a role runs only its own loads');
like($node->error(q{CALL delta_load.sync('d_aside')}, user => 'ann'), qr/does not exist/, "and cannot name another's");

like($node->error("BEGIN; $all"), qr/cannot run inside a transaction block/, 'refused in a transaction block');
like($node->error("DO 'BEGIN $all; EXCEPTION WHEN division_by_zero THEN NULL; END'"),
    qr/cannot run inside a transaction block/, 'and in a subtransaction');
$node->sql("DO 'BEGIN FOR i IN 12 .. 13 LOOP INSERT INTO raw VALUES (i); $all; END LOOP; END'");
$node->same('raw', 'report', 'it can be called from a DO block');
$node->sql("SET default_transaction_isolation = serializable; INSERT INTO raw SELECT generate_series(14, 20); $all");
$node->same('raw', 'report', 'and under SERIALIZABLE');

done_testing;
