#!/usr/bin/env perl
# A session keeps what it has found in the catalogs, and notices what others change there.
use v5.26;
use warnings;
use experimental 'signatures';
use DeltaLoad;
use Test::More;

my $node = DeltaLoad->launch('main', conf => ['autovacuum = off']);
$node->sql(<<~'SQL');
    CREATE TABLE s (id int PRIMARY KEY, at timestamptz DEFAULT now()) PARTITION BY HASH (id);
    SELECT format('CREATE TABLE s%s PARTITION OF s FOR VALUES WITH (MODULUS 4, REMAINDER %1$s)', g)
    FROM generate_series(0, 3) AS g \gexec
    SELECT delta_load.create_load('s', 's', 'copy', delta_column => 'at');
    CREATE FUNCTION shift() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    SQL
my ($runner, $other) = ($node->session, $node->session);
my $id = 0;

sub add_row () {
    $id++;
    return $node->sql("INSERT INTO s VALUES ($id, now() - interval '1 h' + interval '$id s')");
}

# Returns by how much a counter of the catalogs rises during a statement.
sub rise ($counter, $catalogs, $sql) {
    my $count = "SELECT sum(pg_stat_get_xact_$counter(indexrelid) + pg_stat_get_xact_$counter(indrelid))
                 FROM pg_index WHERE indrelid = ANY ('{$catalogs}'::regclass[])";
    $runner->sql($count);
    my $before = $runner->sql("BEGIN; $count");
    $runner->sql($sql);
    return $runner->sql("$count; COMMIT") - $before;
}

my $scans;
for (1 .. 3) {
    add_row();
    $scans = rise('numscans', 'pg_depend, pg_attrdef, pg_rewrite, pg_trigger', q{SELECT delta_load.run('s')});
}
is($scans, 0, 'a later run does not look at defaults, rules and triggers again');

my $held_by = q{SELECT held_by LIKE 'open transaction%' IS TRUE FROM delta_load.status};
$other->sql('BEGIN; SELECT 1');
add_row();
$runner->sql(q{SELECT delta_load.run('s')});
$node->gives($held_by, 'f', 'a transaction that began after the newest time does not hold the mark');

$runner->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$node->sql('CREATE TRIGGER shift BEFORE INSERT ON s2 FOR EACH ROW EXECUTE FUNCTION shift()');
$runner->sql(q{SELECT delta_load.run('s', reload => true); ROLLBACK});
add_row();
$runner->sql(q{SELECT delta_load.run('s')});
$node->gives($held_by, 't', 'it does once a partition has a trigger, which an older snapshot could not see');
$other->quit;
$node->same('s', 'copy', 'all rows have arrived');

sub rows_to_define ($name) {
    $node->sql("CREATE TABLE $name (id serial PRIMARY KEY, at timestamptz DEFAULT now())");
    return rise('tuples_returned', 'pg_attribute, pg_attrdef, pg_inherits, pg_sequence, pg_type',
        "SELECT delta_load.create_load('$name', '$name', '${name}_copy', delta_column => 'at')");
}
rows_to_define('first');
my $among_few = rows_to_define('second');
$node->sql(<<~'SQL');
    CREATE TABLE parent ();
    SELECT format('CREATE TABLE t%s (id serial) INHERITS (parent)', g) FROM generate_series(1, 200) AS g \gexec
    SQL
rows_to_define('third');
cmp_ok(rows_to_define('fourth'), '<', $among_few + 100, 'defining a load does not read about other tables');

$runner->quit;
done_testing();
