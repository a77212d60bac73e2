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

done_testing;
