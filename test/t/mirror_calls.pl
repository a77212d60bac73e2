#!/usr/bin/perl
# create_mirror and drop_mirror: rights, edits, history, schedules, and dump and restore.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $origin = Remote->launch('origin');
my $db     = Remote->launch('db', conf => ["shared_preload_libraries = 'delta_load'"]);
my %ann    = (user => 'ann');

$origin->sql(<<~'SQL');
    CREATE TYPE mood AS ENUM ('calm'); CREATE SCHEMA empty;
    CREATE TABLE a (id int PRIMARY KEY, m mood); INSERT INTO a VALUES (1, 'calm');
    CREATE TABLE b (id int PRIMARY KEY, v int); INSERT INTO b VALUES (1, 1); SELECT delta_load.track('b');
    CREATE TABLE log (v int); INSERT INTO log VALUES (1);
    SQL
$db->attach('origin', $origin, mapping => { user => $origin->sql('SELECT user'), password_required => 'false' });
$db->sql(<<~'SQL');
    CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; GRANT USAGE ON SCHEMA delta_load TO ann, bob;
    GRANT CREATE ON DATABASE postgres TO ann, bob; GRANT USAGE ON FOREIGN SERVER origin TO ann;
    SQL

sub mirror ($options = '', $name = 'm', $schema = 'public') {
    return "SELECT delta_load.create_mirror('$name', 'origin', '$schema', '${name}_copy'$options)";
}

$db->refuses(mirror(), qr/permission denied for foreign server/, 'the server must be usable', user => 'bob');
$db->refuses(mirror(@$_[ 1 .. $#$_ ]), qr/$$_[0]/, $$_[0], %ann)
  for [ 'needs a publication', ", delta_type => 'logical'" ], [ 'invalid value for delta_type', ", delta_type => 'x'" ],
  [ 'batch_size must be', ', batch_size => 0' ], [ 'has no schema', '', 'm', 'missing' ];

$db->sql(mirror() . "; CALL delta_load.sync('m')", %ann);
$db->gives("SELECT string_agg(name || ' ' || delta_type, ', ' ORDER BY name) FROM delta_load.loads",
    'm.a xmin, m.b trigger, m.log xmin', 'a tracked table is read by its capture', %ann);
$db->gives('SELECT count(*) FROM delta_load.mirrors', 0, 'others do not see the mirror', user => 'bob');
$db->refuses("SELECT delta_load.drop_mirror('m')", qr/does not exist/, 'nor drop it',    user => 'bob');
$db->refuses(mirror(', or_replace => true'),       qr/already exists/, 'nor replace it', user => 'bob');

my $versions = 'SELECT xmin FROM delta_load.mirror UNION ALL SELECT xmin FROM delta_load.definition';
my $before   = $db->sql($versions);
$db->sql(mirror(', or_replace => true'), %ann);
$db->gives($versions, $before, 'or_replace does nothing if nothing has changed');

$db->sql("UPDATE delta_load.loads SET batch_size = 5 WHERE name = 'm.a'",               %ann);
$db->sql(mirror(", batch_size => 7, except_tables => '{l*}', or_replace => true"), %ann);
$db->gives("SELECT string_agg(name || ' ' || batch_size, ', ' ORDER BY name), (TABLE m_copy.log) FROM delta_load.loads",
    'm.a 5, m.b 7|1', 'it keeps edits, and the copies of tables that are left out');

$origin->sql('DROP TABLE b; CREATE TABLE b (id int PRIMARY KEY, v int); INSERT INTO b VALUES (2, 2)');
$db->gives('CALL delta_load.sync(); TABLE m_copy.b', '2|2', 'a replaced table reloads, though it is not tracked', %ann);
$db->gives("DROP TABLE m_copy.b; SELECT count(*) FROM delta_load.run_group('m'); TABLE m_copy.b",
    "2\n2|2", 'a dropped target is made again', %ann);

$db->sql('CREATE DATABASE restored');
$db->sql($db->run_log([ 'pg_dump', '-f', $db->basedir . '/dump', 'postgres' ]) ? '\i ' . $db->basedir . '/dump' : 'fail',
    db => 'restored');
$origin->sql("ALTER TYPE mood ADD VALUE 'glad'; INSERT INTO a VALUES (2, 'glad'); CREATE TABLE c AS SELECT 3 AS v");
$db->gives("CALL delta_load.sync('m'); SELECT count(*), (TABLE m_copy.c) FROM m_copy.a",
    '2|3', 'a restored mirror goes on', %ann, db => 'restored');

$db->sql("SELECT delta_load.drop_mirror('m'); SELECT delta_load.drop_mirror('m', if_exists => true)", %ann);
$db->gives("SELECT count(*), to_regnamespace('mirror_m_source'), (SELECT m FROM m_copy.a) FROM delta_load.loads",
    '0||calm', 'drop_mirror leaves only the targets and their types');
$db->gives(mirror() . "; CALL delta_load.sync('m'); SELECT count(*), (SELECT count(*) FROM m_copy.log) FROM m_copy.a",
    "\n2|1", 'which a new mirror uses', %ann);

$db->sql("CREATE SCHEMA own_copy; CREATE TABLE own_copy.b (id int PRIMARY KEY)", %ann);
$db->sql(mirror(", tables => '{b}'", 'own') . "; CALL delta_load.sync('own')", %ann);
$db->gives("SELECT b.*, caveats ? 'b' FROM own_copy.b, delta_load.mirrors WHERE name = 'own'",
    '2|t', 'an existing target stays as it is, and its missing column is reported');

$db->sql(mirror(", write_mode => 'history'", 'h') . "; CALL delta_load.sync('h')", %ann);
$origin->sql('UPDATE b SET v = 3');
$db->gives("CALL delta_load.sync('h'); SELECT string_agg(v::text, ' ' ORDER BY _valid_from) FROM h_copy.b",
    '2 3', 'history keeps versions', %ann);

$db->sql(mirror(", schedule => '100 ms'", 'e', 'empty') . "; CALL delta_load.sync('e')", %ann);
for my $table (qw(one two)) {
    $origin->sql("CREATE TABLE empty.$table AS SELECT 1 AS v");
    $db->eventually("TABLE e_copy.$table", 1, "a scheduled mirror of an empty schema picks up table $table");
}

done_testing;
