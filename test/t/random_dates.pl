#!/usr/bin/perl
# History in business time under random orders of arrival: the periods have to be those that the source's rows give,
# whatever the runs, batches and replays in between, and after a restore.
#
#   SEED, ROUNDS  the seed, and the number of runs (8)
use v5.26;
use warnings;
use experimental 'signatures';
use Test::More;
use Workload;

Workload::seed();
my $node = Workload->launch('main');

sub one_of (@choices) { return Workload::one_of(@choices) }

$node->sql(<<~'SQL');
    CREATE TABLE moves (n serial PRIMARY KEY, id int, city text, note int, since date);
    CREATE TABLE strict_dim (id int, city text, note int, _valid_from timestamptz, _valid_to timestamptz,
        CHECK (_valid_from < _valid_to),
        EXCLUDE USING gist (int4range(coalesce(id, 0), coalesce(id, 0), '[]') WITH &&, tstzrange(_valid_from, _valid_to) WITH &&));
    CREATE FUNCTION periods(first timestamptz) RETURNS TABLE (id int, city text, since timestamptz, until timestamptz)
    BEGIN ATOMIC
        SELECT id, city, CASE WHEN lag(true) OVER by_date THEN since ELSE least(since, first) END,
               lead(since::timestamptz) OVER by_date
        FROM (SELECT *, city IS DISTINCT FROM lag(city) OVER by_date OR lag(true) OVER by_date IS NULL AS is_change
              FROM (SELECT DISTINCT ON (id, since) * FROM moves ORDER BY id, since, n DESC) AS last_of_date
              WINDOW by_date AS (PARTITION BY id ORDER BY since)) AS compared
        WHERE is_change WINDOW by_date AS (PARTITION BY id ORDER BY since);
    END;
    SQL
$node->attach('back', $node);
$node->borrow('back', 'moves');

# Source, first_valid_from and other options of each load.
my %loads = (
    strict_dim => [ 'moves',      "'-infinity'",  "delta_column => 'n'" ],
    batched    => [ 'moves',      'NULL',         "delta_column => 'n', batch_size => 7" ],
    looking    => [ 'back.moves', "'2020-01-04'", "delta_column => 'n', lookback => '10'" ],
    whole      => [ 'moves',      "'2019-01-01'", "delta_type => 'full', order_by => 'n'" ],
);
my @names = sort keys %loads;
$node->define($_, $loads{$_}[0], <<~"SQL") for @names;
    write_mode => 'history', key_columns => '{id}', columns => '{"id": "id", "city": "city", "note": "note"}',
    ignore_changes => '{note}', valid_from => 'since', first_valid_from => $loads{$_}[1], $loads{$_}[2]
    SQL

sub random_row () {
    return sprintf "(%s, %s, %d, date '2020-01-01' + %d)", one_of(1 .. 7, 'NULL'), one_of("'Oslo'", "'Oslo'", "'Rome'", 'NULL'),
        rand 100, rand 20;
}

# Lists the periods that are wrong or lacking, and what verify finds.
my $faults = join ' UNION ALL ', map {
    my ($have, $want) = ("SELECT id, city, _valid_from, _valid_to FROM $_", "SELECT * FROM periods($loads{$_}[1])");
    ("SELECT '$_ ' || d::text FROM (($have EXCEPT ALL $want) UNION ALL ($want EXCEPT ALL $have)) AS d",
        "SELECT '$_ ' || v::text FROM delta_load.verify('$_') AS v")
} @names;

sub round ($title, %session) {
    my $rows = join ', ', map { random_row() } 0 .. rand 25;
    my $name = one_of(@names);
    my $run  = "SELECT rows_inserted + rows_updated + rows_deleted FROM delta_load";
    my $replay =
        one_of("$run.run('$name', reload => true)", "$run.repair('$name')", $name eq 'whole' ? () : "DO 'BEGIN PERFORM delta_load.reset(''$name''); END'; $run.run('$name')");

    return $node->gives("INSERT INTO moves (id, city, note, since) VALUES $rows;\nCALL delta_load.sync();\n$faults;\n$replay",
        '0', "$title: the periods are right, and a replay of $name changes nothing", %session);
}

round("run $_") for 1 .. $ENV{ROUNDS} || 8;

$node->sql("UPDATE delta_load.loads SET source = 'moves' WHERE name = 'looking'; SELECT delta_load.run('looking', reload => true)");
$node->sql('CREATE DATABASE restored');
my $dump = $node->basedir . '/dump.sql';
$node->command_ok([ 'pg_dump', '-f', $dump, $node->connstr('postgres') ], 'dump');
$node->command_ok([ 'psql', '-Xq', '-v', 'ON_ERROR_STOP=1', '-o', "$dump.out", '-f', $dump, $node->connstr('restored') ], 'restore');
round("run $_ after a restore", db => 'restored') for 1 .. 3;

done_testing;
