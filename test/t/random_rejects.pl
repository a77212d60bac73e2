#!/usr/bin/perl
# Random rows go bad and are mended, under each delta type and write mode, here and on another server. After each sync,
# exactly the bad rows wait and all others are in the target. In the end a dump is restored, and a retry completes it.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;
use Workload;

Workload::seed();
my $node = Remote->launch('main');

$node->database('far');
$node->sql(<<~'SQL', db => $_) for qw(postgres far);
    CREATE SEQUENCE clock;
    CREATE TABLE s (id int PRIMARY KEY, n text, code text, at bigint NOT NULL DEFAULT nextval('clock'));
    CREATE INDEX ON s (at);
    SELECT delta_load.track('s');
    SQL
$node->attach('far', $node, dbname => 'far');
$node->sql(<<~'SQL');
    CREATE DOMAIN short AS text CONSTRAINT short CHECK (length(VALUE) < 4);
    CREATE FOREIGN TABLE far.s (id int, n text, code short, at bigint) SERVER far OPTIONS (schema_name 'public');
    CREATE TABLE strictness AS SELECT true AS is_strict;
    CREATE FUNCTION number(n text) RETURNS int STABLE
    RETURN (CASE WHEN n <> 'x' OR (TABLE strictness) THEN n ELSE '0' END)::int;
    SQL

my %readers = (
    full      => q{delta_type => 'full'},
    trigger   => q{delta_type => 'trigger'},
    xmin      => q{delta_type => 'xmin'},
    watermark => q{delta_column => 'at', deletes => 'delete'});
my %current;

for my $source ('s', 'far.s') {
    for my $reader (sort keys %readers) {
        for my $writer ('merge', 'history', $reader eq 'full' ? 'replace' : ()) {
            my $name    = "${source}_${reader}_$writer" =~ tr/./_/r;
            my $batches = $writer eq 'replace' ? 'NULL' : Workload::one_of(7, 25, 'NULL');
            my $periods = $writer eq 'history' ? ', _valid_from timestamptz, _valid_to timestamptz' : '';

            $current{$name} = $periods ? "(SELECT * FROM $name WHERE _valid_to IS NULL) t" : $name;
            $node->sql(<<~"SQL");
                CREATE TABLE $name (id int, n int CONSTRAINT positive CHECK (n >= 0), code short $periods);
                CREATE INDEX ON $name (id);
                SELECT delta_load.create_load('$name', '$source', '$name', $readers{$reader}, write_mode => '$writer',
                    key_columns => '{id}', batch_size => $batches, max_rejects => 60,
                    columns => '{"id": "id", "n": "number(n)", "code": "code"}');
                SQL
        }
    }
}

# The last good version of each key that a sync has seen is what the target should hold.
$node->sql(<<~'SQL');
    CREATE TABLE model (id int PRIMARY KEY, n int, code text);
    CREATE VIEW bad AS SELECT id FROM s WHERE n = 'x' OR n LIKE '-%' OR length(code) > 3;
    SQL

sub change () {
    my $id = 1 + int rand 60;
    my $n  = Workload::one_of('x', -1 - int rand 9, map { int rand 100 } 1 .. 8);

    return "DELETE FROM s WHERE id = $id;" if rand() < 0.2;
    return "INSERT INTO s VALUES ($id, '$n', '@{[ rand() < 0.1 ? 'long' : 'ok' ]}') "
      . 'ON CONFLICT (id) DO UPDATE SET n = excluded.n, code = excluded.code, at = DEFAULT;';
}

sub differences ($expected, $waiting) {
    return join '', map {
        my $rows = DeltaLoad::difference($expected, "SELECT id, n, code FROM $current{$_}");
        my $keys = DeltaLoad::difference($waiting,  "SELECT (key ->> 'id')::int FROM delta_load.rejects WHERE name = '$_'");

        "SELECT '$_', * FROM ($rows) d; SELECT '$_ rejects', * FROM ($keys) d; "
          . "SELECT '$_ verify', * FROM delta_load.verify('$_');"
    } sort keys %current;
}

for my $round (1 .. 3) {
    my $changes = join "\n", map { change() } 1 .. ($round == 1 ? 80 : 25);

    $node->sql($changes, db => $_) for qw(postgres far);
    $node->sql(<<~'SQL');
        DELETE FROM model WHERE id NOT IN (TABLE bad);
        INSERT INTO model SELECT id, n::int, code FROM s WHERE id NOT IN (TABLE bad);
        SQL
    $node->sql(join '', map { rand() < 0.15 ? "SELECT delta_load.run('$_', reload => true);" : () } sort keys %current)
      if $round > 1;
    $node->sql('CALL delta_load.sync(); SELECT delta_load.retry_rejects(name) FROM delta_load.loads');
    $node->gives(differences('model', 'bad'), '', "round $round: the bad rows wait, and the others are loaded");
}

my $dump = $node->basedir . '/dump';

$node->sql('CREATE DATABASE restored');
$node->command_ok([ 'pg_dump', '-Fc', '-f', $dump, $node->connection ], 'dump');
$node->command_ok([ 'pg_restore', '-d', $node->connection(db => 'restored'), $dump ], 'restore');
$node->sql(<<~"SQL", db => 'restored');
    UPDATE strictness SET is_strict = false;
    ALTER DOMAIN short DROP CONSTRAINT short;
    @{[ map { "ALTER TABLE $_ DROP CONSTRAINT positive;" } sort keys %current ]}
    SELECT delta_load.retry_rejects(name) FROM delta_load.loads;
    SQL
$node->gives(differences('SELECT id, number(n), code FROM s', 'SELECT 1 WHERE false'),
    '', 'after a restore, a retry completes the targets', db => 'restored');
done_testing();
