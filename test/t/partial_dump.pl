#!/usr/bin/perl
# Dumps that leave tables out, and dumps by a role that is no superuser.
use v5.26;
use warnings;
use experimental 'signatures';
use PostgreSQL::Test::Utils qw(run_command system_or_bail);
use Remote;
use Test::More;

my $node = Remote->launch('main');
my $file = $node->basedir . '/dump';

sub restore_into ($db, @options) {
    $node->sql("CREATE DATABASE $db");
    system_or_bail('pg_dump', "--file=$file", @options, $node->connection);
    is($node->error("\\i $file", db => $db), '', "$db: the restore succeeds");
    return;
}

for my $table (qw(a b c)) {
    $node->sql("CREATE TABLE $table (id int PRIMARY KEY, day date DEFAULT now()); INSERT INTO $table VALUES (1)");
    $node->define("${table}_captured", $table, "delta_type => 'trigger'");
    $node->define("${table}_by_day",   $table, "delta_column => 'day', tracking_table => '${table}_seen'");
    $node->define("${table}_batches",  $table, "delta_type => 'run_id', delta_column => 'id'");
    $node->sql("SELECT delta_load.queue_run_id('$table', 1)");
}
$node->sql('CALL delta_load.sync()');

my %in = (db => 'partial');
restore_into('partial', map { "--exclude-table=$_" } qw(a b c_captured c_seen));
$node->sql('INSERT INTO c VALUES (2)', %in);
is($node->load('c_batches', %in), 'loaded +1 ~0 -0', 'a load whose tables are there carries on');
$node->gives(<<~'SQL', <<~'ROWS' =~ s/\n$//r, 'the others say what they lack', %in);
    SELECT state, reason, count(*) FROM delta_load.status GROUP BY 1, 2 ORDER BY 1, 2
    SQL
    failing|its source does not exist|6
    failing|its target does not exist|1
    failing|its tracking_table does not exist|1
    ok||1
    ROWS
$node->refuses("SELECT delta_load.run('c_captured')", qr/its target does not exist/, 'and so do their runs', %in);

$node->sql(<<~'SQL', %in);
    UPDATE delta_load.loads SET target = 'c_captured' WHERE name = 'c_captured';
    UPDATE delta_load.loads SET tracking_table = NULL WHERE name = 'c_by_day';
    DELETE FROM delta_load.loads WHERE name ~ '^[ab]_';
    UPDATE delta_load.loads SET enable_reload = true;
    CALL delta_load.sync()
    SQL
$node->same('c', 'c_captured', 'a missing target can be made again', %in);
$node->gives("SELECT count(*) FROM delta_load.status WHERE state <> 'ok'", 0, 'and loads without a source dropped', %in);
$node->gives("SELECT count(*) FROM pg_inherits WHERE inhparent = 'delta_load.shadow'::regclass", 1, 'with their shadows', %in);

$node->sql('CREATE ROLE keeper LOGIN IN ROLE pg_read_all_data');
restore_into('by_keeper', '--username=keeper');
$node->gives('SELECT count(*) FROM delta_load.loads', 9, 'a member of pg_read_all_data can dump the loads', db => 'by_keeper');

$node->sql('CREATE ROLE plain LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO plain');
my (undef, $errors) = run_command([ 'pg_dump', '--username=plain', '--schema=public', $node->connection ]);
is($errors, '', 'another role can dump its own schemas');

# One table is missing when the dump is made, and another has been swapped since the last run.
$node->define("${_}_named", $_, "delta_type => 'trigger', by_name => true, enable_reload => true") for qw(a b c);
$node->sql('CALL delta_load.sync()');
$node->sql('DROP TABLE a; ALTER TABLE b RENAME TO b_old; CREATE TABLE b (LIKE b_old INCLUDING ALL); INSERT INTO b VALUES (5)');
%in = (db => 'named');
restore_into('named');
$node->gives("SELECT string_agg(state, ', ' ORDER BY name) FROM delta_load.status WHERE name ~ 'named'",
    'failing, needs reload, ok', 'loads with by_name are restored as they were', %in);
$node->sql('CREATE TABLE a (LIKE b INCLUDING ALL); INSERT INTO a VALUES (6); CALL delta_load.sync()', %in);
$node->same($_, "${_}_named", "and find table $_ by its name", %in) for qw(a b c);
done_testing();
