#!/usr/bin/perl
# on_schema_change, when the change happens on the other server.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $origin = Remote->launch('origin', extension => 0);
my $db     = Remote->launch('db');

$origin->sql("CREATE TABLE items (id int PRIMARY KEY, n int, label varchar(3)); INSERT INTO items VALUES (1, 1, 'a')");
for my $policy (qw(add ignore fail)) {
    $db->attach("s_$policy", $origin);
    $db->borrow("s_$policy", 'items');
    $db->define("t_$policy", "s_$policy.items", "delta_column => 'id', on_schema_change => '$policy'");
    $db->load("t_$policy");
}

sub run ($name) { return "SELECT delta_load.run('$name')" }

$origin->sql("ALTER TABLE items ADD extra text DEFAULT 'x'; INSERT INTO items VALUES (2, 2, 'b', 'y')");
$db->loads_same('t_add', "VALUES (1, 1, 'a', 'x'), (2, 2, 'b', 'y')", 'add: a new column comes, filled for old rows');
$db->loads_same('t_ignore', "VALUES (1, 1, 'a'), (2, 2, 'b')",        'ignore: it stays away');
$db->refuses(run('t_fail'), qr/"extra" is new on the other server/, 'fail: it stops the load');
$db->sql("SELECT delta_load.run('t_fail', reload => true)");
is($db->load('t_fail'), 'idle +0 ~0 -0', 'until a reload accepts it');

$origin->sql(
    "ALTER TABLE items ALTER n TYPE bigint, ALTER label TYPE text; INSERT INTO items VALUES (3, 3e9, 'longer')");
$db->load('t_add');
$db->gives('SELECT n, label FROM t_add WHERE id = 3', '3000000000|longer', 'add: wider types are followed');
$db->refuses(run('t_ignore'), qr/22003: .*column "n"/s,  'ignore: a value that does not fit is an error');
$db->refuses(run('t_fail'),   qr/"n" changed to bigint/, 'fail: so is the change itself');

$origin->sql("ALTER TABLE items RENAME label TO title; INSERT INTO items VALUES (4, 4, 'd')");
$db->refuses(run('t_add'), qr/"label".*column_name/s, 'a renamed column is an error that names the cure');
$db->sql("ALTER TABLE s_add.items ALTER label OPTIONS (SET column_name 'title')");
$db->loads_same('t_add', 's_add.items', 'which works');

$origin->sql('ALTER TABLE items DROP n; INSERT INTO items VALUES (5)');
like(($db->attempt(run('t_add')))[2], qr/WARNING: .*"n" was dropped/, 'a dropped one is a warning');
$db->gives('SELECT max(id) FROM t_add', 5, 'and the load goes on');
is($db->load('t_add'), 'idle +0 ~0 -0', 'also in later runs');
$db->refuses(Remote::definition('late', 's_add.items'), qr/"n".*drop it here too/s, 'a new load refuses the foreign table');
$db->gives('SELECT sum(n) FROM t_add', 3_000_000_007, 'and the target keeps the values');

$origin->sql("CREATE TYPE mood AS ENUM ('fine'); ALTER TABLE items ADD mood mood");
$db->refuses(run('t_add'), qr/"mood" is of type public.mood, which does not exist/, 'a type that this server lacks');

$origin->sql('ALTER TABLE items DROP mood, ADD sorted text COLLATE "POSIX"');
$db->load('t_add');
$db->gives('SELECT pg_collation_for(sorted) FROM t_add LIMIT 1', '"POSIX"', 'a new column keeps its collation');

$origin->sql("CREATE VIEW shown AS SELECT id, 'fine'::mood AS mood FROM items");
$db->sql("CREATE FOREIGN TABLE shown (id int, mood text, gone int) SERVER s_add");
$db->refuses(Remote::definition('split', 'shown', q(columns => '{"id": "id"}', workers => 2, partition_column => 'gone')),
    qr/"gone" of shown does not exist in remote table/, 'a partition_column that the other server lacks');
$db->define('moods', 'shown', q(delta_column => 'id', columns => '{"id": "id", "mood": "mood"}', enable_reload => true));
$db->load('moods');
for my $change ("ALTER TYPE mood RENAME VALUE 'fine' TO 'good'", "CREATE OR REPLACE VIEW shown AS SELECT id, NULL::mood AS mood FROM items") {
    $origin->sql($change);
    $db->loads_same('moods', 'SELECT id, mood FROM shown', "it reloads after $change");
}

# Runs a load of a table of its own before and after a change on either server, and returns its state.
sub state_after ($name, $there, $here = undef, $options = "delta_column => 'id'") {
    $origin->sql("CREATE TABLE $name (id int PRIMARY KEY, n int); INSERT INTO $name VALUES (1, 1), (2, 2)");
    $db->borrow('s_add', $name);
    $db->define($name, "s_add.$name", "$options, write_mode => 'append'");
    $db->load($name);
    $origin->sql($there);
    $db->sql($here) if $here;
    $db->attempt("CALL delta_load.sync('$name')");
    return $db->sql("SELECT concat_ws(': ', state, reason) FROM delta_load.status WHERE name = '$name'");
}

my $replaced = qr/^needs reload: .* is not the table that was read before/;
$origin->sql('CREATE DATABASE twin');
$origin->sql('CREATE TABLE moved (id int PRIMARY KEY, n int); INSERT INTO moved VALUES (1, 7), (2, 7)', db => 'twin');

is(state_after('indexed', 'ALTER TABLE indexed ALTER n SET NOT NULL, ALTER id SET DEFAULT 0; CREATE INDEX ON indexed (n)'),
    'ok', 'a constraint, a default and an index change no values');
is(state_after('widened', 'ALTER TABLE widened ALTER n TYPE bigint'), 'ok', 'nor does a widening');
like(state_after('scaled', 'ALTER TABLE scaled ALTER n TYPE bigint USING n * 100'),
    qr/^needs reload: .*rewritten/, 'but USING does');
like(
    state_after(
        'swapped', 'ALTER TABLE swapped RENAME TO former; CREATE TABLE swapped AS SELECT id, 7 AS n FROM former'),
    $replaced,
    'a table that is swapped by renaming');
like(
    state_after(
        'pointed',
        'CREATE TABLE other AS SELECT id, 7 AS n FROM pointed',
        "ALTER TABLE s_add.pointed OPTIONS (SET table_name 'other')"),
    $replaced,
    'a foreign table that is pointed at another table');
like(
    state_after('halfway', 'ALTER TABLE halfway RENAME n TO m; INSERT INTO halfway VALUES (3, 3)',
        'ALTER TABLE s_add.halfway RENAME n TO m; ALTER TABLE halfway RENAME n TO m'),
    qr/^failing/, 'a rename that leaves column_name behind');
$db->refuses("SELECT delta_load.run('halfway', reload => true)", qr/column_name/, 'is not accepted by a reload either');

$origin->sql('CREATE TABLE periodic (id int PRIMARY KEY, period tstzrange); CREATE TABLE past (LIKE periodic)');
$db->borrow('s_add', 'periodic', 'past');
$db->define('periodic', 's_add.periodic', "history_table => 's_add.past'");
$db->load('periodic');
$origin->sql('ALTER TABLE past RENAME TO older; CREATE TABLE past (LIKE older)');
like(($db->attempt(run('periodic')))[2], qr/past is not the table/, 'a history table that is swapped');

like(state_after('moved', 'SELECT', "ALTER SERVER s_add OPTIONS (SET dbname 'twin')"),
    qr/^needs reload/, 'a server that is pointed at another database');

done_testing;
