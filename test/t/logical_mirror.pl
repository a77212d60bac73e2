#!/usr/bin/perl
# A mirror that reads through a publication: one slot, tables that cannot have it, and tables that come and go.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $origin = Remote->launch('origin', extension => 0, conf => ['wal_level = logical']);
my $db     = Remote->launch('db');
my $slots  = 'SELECT count(*) FROM pg_replication_slots';

$origin->sql(<<~'SQL');
    CREATE TABLE a (id int PRIMARY KEY, v int); CREATE TABLE b (LIKE a INCLUDING ALL); CREATE TABLE c (LIKE a INCLUDING ALL);
    CREATE TABLE log (id int, v int);
    CREATE PUBLICATION p FOR TABLE a, b;
    SQL
$db->attach('origin', $origin);

sub mirror ($options) {
    return "SELECT delta_load.create_mirror('m', 'origin', 'public', 'copy', or_replace => true, $options)";
}

# Writes to each table, syncs, and checks the copies and their delta types.
sub follows ($types, $title) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    state $id = 0;
    my @tables = $types =~ /(\w+) \w+/g;

    $id++;
    $origin->sql(join '', map { "INSERT INTO $_ VALUES ($id), (-$id); DELETE FROM $_ WHERE id = 1 - $id;" } @tables);
    return $db->gives(join(';', "CALL delta_load.sync('m')", (map { DeltaLoad::difference("mirror_m_source.$_", "copy.$_") } @tables), <<~'SQL'), $types, $title);
        SELECT string_agg(substr(name, 3) || ' ' || l.delta_type, ', ' ORDER BY name)
        FROM delta_load.loads AS l JOIN delta_load.status USING (name) WHERE state = 'ok'
        SQL
}

$db->refuses(mirror("publication => 'missing'"), qr/publication "missing" does not exist/, 'the publication has to exist');
$db->refuses(mirror("delta_type => 'xmin', publication => 'p'"), qr/works only with delta_type logical/, 'and to be used');
$db->sql('BEGIN; ' . mirror("publication => 'p'") . '; ROLLBACK');
$origin->gives($slots, 0, 'a mirror that is rolled back leaves no slot');

like(
    ($db->attempt(mirror("delta_type => 'logical', publication => 'p'")))[2],
    qr/table "c" gets delta_type xmin.*ALTER PUBLICATION p ADD TABLE public\.c;/s,
    'a notice says how to publish a table'
);
follows('a logical, b logical, c xmin, log xmin', 'the first load');
follows('a logical, b logical, c xmin, log xmin', 'changes');

$origin->sql('CREATE TABLE d (LIKE a INCLUDING ALL); INSERT INTO d VALUES (100); ALTER PUBLICATION p ADD TABLE c, d');
follows('a logical, b logical, c logical, d logical, log xmin', 'a new table, and one that has been published');
$origin->sql('ALTER PUBLICATION p DROP TABLE b; DROP TABLE c; CREATE TABLE c (LIKE a INCLUDING ALL); ALTER TABLE a ADD w int');
follows('a logical, b xmin, c xmin, d logical, log xmin', 'tables that have left the publication');
$origin->sql('DROP TABLE d');
follows('a logical, b xmin, c xmin, log xmin', 'a table that has gone');
$origin->gives($slots, 1, 'all through one slot');

$origin->sql('DROP PUBLICATION p; UPDATE a SET v = 1');
$db->refuses("CALL delta_load.sync('m')", qr/publication "p" does not exist/, 'a dropped publication fails the run');
$origin->sql('CREATE PUBLICATION p FOR TABLE a, b');
follows('a logical, b logical, c xmin, log xmin', 'and a new one recovers');

$origin->sql('CREATE PUBLICATION newer FOR TABLE b, c');
$db->sql(mirror("publication => 'newer'"));
follows('a xmin, b logical, c logical, log xmin', 'another publication') for 1, 2;
$origin->gives($slots, 1, 'still through one slot');
$db->sql(mirror('delta_type => NULL'));
follows('a xmin, b xmin, c xmin, log xmin', 'no publication');
$db->sql(mirror("publication => 'p'"));
follows('a logical, b logical, c xmin, log xmin', 'the first again');

$db->sql("SELECT delta_load.drop_mirror('m')");
$origin->eventually($slots, 0, 'drop_mirror drops the slot');
done_testing();
