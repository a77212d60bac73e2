#!/usr/bin/perl
# The logical delta type: what it delivers in each write mode, and for keys and tables of all kinds.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $origin = Remote->launch('origin', extension => 0, conf => [ 'wal_level = logical', 'max_replication_slots = 20' ]);
my $db     = Remote->launch('db');
my $log    = "delta_type => 'logical', publication => 'changes'";
my $here   = $db->session;
my $there  = $origin->session;

$there->sql(<<~'SQL');
    CREATE PUBLICATION changes FOR ALL TABLES;
    CREATE TABLE s (pad int, id int PRIMARY KEY, v int);
    INSERT INTO s SELECT 0, n, n FROM generate_series(1, 5) AS n
    SQL
$db->attach('origin', $origin);
$db->borrow('origin', 's');
$here->sql('ALTER FOREIGN TABLE origin.s DROP pad');

sub define ($name, $source, $options = '') {
    return $here->sql(Remote::definition($name, "origin.$source", $log . ($options ? ", $options" : '')));
}

sub run ($name) {
    return $here->sql("SELECT format('+%s ~%s -%s', rows_inserted, rows_updated, rows_deleted) FROM delta_load.run('$name')");
}

sub same ($one, $other, $title) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is($here->sql(DeltaLoad::difference($one, $other)), '', $title);
}

sub values_of ($query) { return $here->sql("SELECT string_agg(r::text, ' ' ORDER BY r::text) FROM ($query) AS r") }

# All write modes share one slot.
my $group = "load_group => 'modes'";

define('merged',   's', $group);
define('logged',   's', "$group, write_mode => 'append', deletes => 'mark'");
define('versions', 's', "$group, write_mode => 'history'");
define('latest',   's', "$group, write_mode => 'replace'");
define('odd',      's', qq{$group, filter => 'v % 2 = 1', columns => '{"id": "id", "twice": "2 * v"}'});
$here->sql(<<~"SQL");
    CREATE TABLE told (id int, gone bool);
    SELECT delta_load.create_load('told', 'origin.s', NULL, $log, $group,
        command => 'INSERT INTO told SELECT id, _deleted_at IS NOT NULL FROM delta');
    CALL delta_load.sync();
    TRUNCATE told
    SQL
$there->sql(<<~'SQL');
    UPDATE s SET v = 2 WHERE id = 1;
    UPDATE s SET id = 20 WHERE id = 2;
    ALTER TABLE s DROP pad;
    DELETE FROM s WHERE id = 3;
    INSERT INTO s VALUES (6, 6), (7, 7);
    DELETE FROM s WHERE id = 6;
    BEGIN; SAVEPOINT a; UPDATE s SET v = 0 WHERE id = 4; ROLLBACK TO a; UPDATE s SET v = 9 WHERE id = 7; RELEASE a; COMMIT
    SQL
is(values_of("SELECT key ->> 'id', operation FROM delta_load.changes('merged')"),
    '(1,update) (2,delete) (20,insert) (3,delete) (6,delete) (6,insert) (7,insert) (7,update)', 'changes lists the log');
is($here->sql("SELECT delta_load.pending('merged')"), 6, 'pending counts its keys');
is($here->sql("SELECT count(*) FROM delta_load.verify('merged')"), 0, 'verify knows that they are pending');
like($here->sql("SELECT delta_load.explain('merged')"), qr/write-ahead log.*Index Scan/s, 'explain shows the lookup');
is($here->sql('SELECT count(*) FROM delta_load.queued_keys'), 0, 'and none of them stores anything');
$here->sql("BEGIN; SELECT delta_load.run_group('modes'); ROLLBACK");

my $peeks = () = $origin->log_during(sub {
    $origin->configure('log_statement', 'all');
    $here->sql('CALL delta_load.sync()');
    $origin->configure('log_statement', 'none');
}) =~ /statement: .*slot_peek_binary/g;

is($peeks, 1, 'a group decodes once');
same('origin.s', 'merged', 'merge follows, after a run that was rolled back');
same('origin.s', 'SELECT id, v FROM versions WHERE _valid_to IS NULL', 'so does history');
same('SELECT id, 2 * v FROM origin.s WHERE v % 2 = 1', 'odd', 'and a load with a filter and columns');
is(values_of('TABLE latest'), '(1,2) (20,2) (7,9)',               'replace has the changed rows');
is(values_of('TABLE told'),   '(1,f) (2,t) (20,f) (3,t) (7,f)', 'a command never hears of a row that came and went');
is(values_of('SELECT id FROM logged WHERE _deleted_at IS NOT NULL'), '(2) (3)', 'nor does a log');
is($here->sql('SELECT count(*) FROM logged'), 10, 'which has each change once');

# Members that are paused, run alone or added later.
$here->sql("UPDATE delta_load.loads SET active = false WHERE name = 'versions'");
$there->sql('UPDATE s SET v = v + 2 WHERE id = 1');
is(run('merged'), '+0 ~1 -0', 'a member runs alone');
$there->sql('CREATE PUBLICATION later FOR TABLE s; UPDATE s SET v = v + 2 WHERE id = 4');
$here->sql(Remote::definition('added', 'origin.s', "publication => 'later', $group") . '; CALL delta_load.sync()');
$there->sql('DELETE FROM s WHERE id = 5');
$here->sql("CALL delta_load.sync(); UPDATE delta_load.loads SET active = true WHERE name = 'versions'");
same('origin.s', 'added', 'one joins with a new publication');
is(run('versions'), '+2 ~2 -1', 'and one that was paused has lost nothing');
is($here->sql('SELECT count(*) FROM delta_load.queued_keys'), 0, 'then the queue is empty');

$here->sql('BEGIN');
for my $id (30, 31) {
    $there->sql("INSERT INTO s VALUES ($id, 0)");
    is(run('logged'), '+1 ~0 -0', 'each of two runs in a transaction gets its own changes');
}
$here->sql("COMMIT; SELECT delta_load.drop_load(name) FROM delta_load.loads WHERE name NOT IN ('merged', 'logged')");
is($here->sql('SELECT count(*) FROM delta_load.feed_interest'), 2, 'dropped loads leave nothing behind');

$there->sql('TRUNCATE s; INSERT INTO s VALUES (1, 100), (2, 2)');
$here->sql('CALL delta_load.sync()');
same('origin.s', 'merged', 'TRUNCATE is followed');
$here->sql("DELETE FROM merged WHERE id = 1; SELECT delta_load.repair('merged')");
same('origin.s', 'merged', 'repair works');
$here->sql("TRUNCATE merged; SELECT delta_load.reset('merged')");
$there->sql('INSERT INTO s VALUES (3, 3)');
is(run('merged') . run('merged'), '+3 ~0 -0+0 ~0 -0', 'and reset starts over');
$here->sql('SELECT delta_load.drop_load(name) FROM delta_load.loads');

# Keys. Each table gets two rows, and then the first key is changed into the third and the second is updated.
my $long = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 75) AS n)";
my %keys = (
    texts    => [ 'text',        q{E'a"b\\\\c,{}\\n'}, q{'NULL'},          q{'größe 1:-'} ],
    toasted  => [ 'text',        "'a' || $long",       "'b' || $long",     q{''} ],
    numbers  => [ 'numeric',     '1.0',                q{'NaN'},           '1.00' ],
    floats   => [ 'float8',      '0.1::float8 + 0.2',  '1e-300',           q{'-Infinity'} ],
    times    => [ 'timestamptz', q{'2020-02-03 04:05:06.7+08'}, q{'infinity'}, q{'0044-03-15 BC'} ],
    bytes    => [ 'bytea',       q{'\x00ff'},          q{'\x'},            q{'\x5c'} ],
    cased    => [ 'citext',      q{'a'},               q{'b'},             q{'A'} ],
    labels   => [ 'mood',        q{'sad'},             q{'ok'},            q{'glad'} ],
    ranges   => [ 'numrange',    q{'[1.0,2)'},         q{'empty'},         q{'[1.00,2)'} ],
);

$_->sql("CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad')") for $here, $there;
$there->sql("ALTER DATABASE postgres SET DateStyle = 'German'; ALTER DATABASE postgres SET extra_float_digits = -5");
for my $name (sort keys %keys) {
    my ($type, $one, $two) = $keys{$name}->@*;

    $there->sql("CREATE TABLE $name (v int, k $type PRIMARY KEY); INSERT INTO $name VALUES (1, $one), (2, $two)");
}
$there->sql(<<~'SQL');
    CREATE TABLE indexed (id int PRIMARY KEY, code text NOT NULL UNIQUE, v int);
    ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_code_key;
    CREATE TABLE whole (a int, b text, v int);
    ALTER TABLE whole REPLICA IDENTITY FULL;
    CREATE TABLE renamed ("größe" int PRIMARY KEY);
    INSERT INTO indexed VALUES (1, 'a', 1), (2, 'b', 2);
    INSERT INTO whole VALUES (1, NULL, 1), (NULL, 'b', 2), (3, 'c', 3)
    SQL
$db->borrow('origin', keys %keys, qw(indexed whole renamed));
$group = "load_group => 'keys'";
define($_,      $_,      "$group, write_mode => 'append'") for sort keys %keys;
define($_,      $_,      $group)                           for qw(indexed renamed);
define('whole', 'whole', "$group, key_columns => '{a,b}'");
$here->sql('CALL delta_load.sync(); TRUNCATE ' . join ', ', keys %keys);
$there->sql("UPDATE $_ SET k = $keys{$_}[3] WHERE v = 1; UPDATE $_ SET v = 3 WHERE v = 2") for keys %keys;
$there->sql(<<~'SQL');
    UPDATE indexed SET code = 'c' WHERE id = 1; UPDATE indexed SET id = 3 WHERE id = 2;
    UPDATE whole SET v = 0 WHERE a = 1; DELETE FROM whole WHERE v = 2; UPDATE whole SET a = NULL WHERE v = 3;
    INSERT INTO renamed VALUES (1)
    SQL
$here->sql("SET client_encoding = LATIN1; CALL delta_load.sync(); RESET client_encoding");
same("origin.$_", $_, "the key of $_ is followed") for sort(keys %keys), qw(indexed whole renamed);

like($here->sql("SELECT delta_load.explain('$_')"), qr/Index Scan/, "that of $_ is looked up by index") for qw(cased labels);

$there->sql('INSERT INTO renamed VALUES (2); ALTER TABLE renamed RENAME "größe" TO size; INSERT INTO renamed VALUES (3)');
$here->sql(q{ALTER FOREIGN TABLE origin.renamed ALTER "größe" OPTIONS (SET column_name 'size')});
is(run('renamed'), '+2 ~0 -0', 'a key column may be renamed within the log');
is($here->sql('SELECT count(*) FROM delta_load.loads WHERE need_reload'), 0, 'none of this needs a reload');
$there->sql(<<~'SQL');
    ALTER TABLE indexed REPLICA IDENTITY DEFAULT; DELETE FROM indexed WHERE id = 1;
    ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_code_key
    SQL
run('indexed');
like($here->sql("SELECT reason FROM delta_load.status WHERE name = 'indexed'"),
    qr/replica identity/, 'a change under another replica identity does');
$here->sql('SELECT delta_load.drop_load(name) FROM delta_load.loads');

# Partitions, of which one has its columns in another order.
$there->sql(<<~'SQL');
    CREATE TABLE tree (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF tree FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (v int, id int NOT NULL);
    ALTER TABLE tree ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
    CREATE PUBLICATION by_root FOR TABLE tree WITH (publish_via_partition_root);
    CREATE PUBLICATION by_leaf FOR TABLE tree;
    INSERT INTO tree VALUES (1, 1), (2, 2), (11, 11), (12, 12)
    SQL
$db->borrow('origin', 'tree');
$here->sql(Remote::definition($_, 'origin.tree', "publication => '$_'") . "; CALL delta_load.sync('$_')") for qw(by_root by_leaf);
for my $step (
    [ 'UPDATE tree SET id = 13 WHERE id = 1; DELETE FROM tree WHERE id = 11', '+1 ~0 -2', 'a row that moves' ],
    [ 'TRUNCATE high; INSERT INTO tree VALUES (14, 14)',                       '+1 ~0 -2', 'a truncated partition' ],
    [ 'CREATE TABLE rest PARTITION OF tree DEFAULT; INSERT INTO tree VALUES (99, 0)', '+1 ~0 -0', 'a new partition' ],
    [ 'DROP TABLE low', '+0 ~0 -1', 'a dropped partition' ]
  )
{
    $there->sql($step->[0]);
    is(run($_), $step->[1], "$_ follows $step->[2]") for qw(by_root by_leaf);
}

# A database in another encoding needs only the keys to fit it.
$db->sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
$db->attach('origin', $origin, db => 'latin');
$there->sql('CREATE TABLE notes ("größe" text PRIMARY KEY, note text); CREATE PUBLICATION "änderung" FOR TABLE notes');
$db->sql(<<~'SQL', db => 'latin');
    SET client_encoding = UTF8;
    CREATE EXTENSION delta_load;
    CREATE FOREIGN TABLE origin.notes ("größe" text) SERVER origin OPTIONS (schema_name 'public');
    SELECT delta_load.create_load('notes', 'origin.notes', 'notes', publication => 'änderung');
    CALL delta_load.sync()
    SQL
$there->sql("INSERT INTO notes VALUES ('süß', '☃')");
$db->gives('SET client_encoding = UTF8; CALL delta_load.sync(); TABLE notes', 'süß', 'a key is converted', db => 'latin');

# A stand-in for the peek plays a faulty server. Each case is the messages in hex, after a valid BEGIN.
$there->sql(<<~'SQL');
    CREATE TABLE faults (place serial PRIMARY KEY, data bytea);
    ALTER FUNCTION pg_logical_slot_peek_binary_changes RENAME TO real_peek;
    CREATE FUNCTION pg_catalog.pg_logical_slot_peek_binary_changes(name, pg_lsn, int, VARIADIC text[])
    RETURNS TABLE (data bytea) LANGUAGE sql AS $$
        (SELECT data FROM real_peek($1, $2, $3, VARIADIC $4) WITH ORDINALITY
         WHERE get_byte(data, 0) IN (ascii('B'), ascii('R')) ORDER BY ordinality)
        UNION ALL (SELECT data FROM public.faults ORDER BY place) $$;
    INSERT INTO tree VALUES (100, 0)
    SQL

my $table  = $there->sql("SELECT lpad(to_hex('rest'::regclass::oid::bigint), 8, '0')");
my %faults = (
    'a transaction without its end' => [ '4f',                                     qr/malformed logical/ ],
    'an unknown message'            => [ 'ff',                                     qr/malformed logical/ ],
    'an empty one'                  => [ '',                                       qr/no data left/ ],
    'too few columns'               => [ "49${table}4e0000",                       qr/malformed logical/ ],
    'a huge value'                  => [ "49${table}4e0002747ffffff0",             qr/invalid memory alloc/ ],
    'a negative length'             => [ "49${table}4e000274ffffffff",             qr/insufficient data/ ],
    'invalid text'                  => [ "49${table}4e00027400000001ff6e",         qr/invalid byte sequence/ ],
    'a binary key'       => [ "49${table}4e00026200000001006e",         qr/malformed logical/ ],
    'a name without its end'        => [ "52${table}6162",                         qr/invalid string/ ],
    'a long list of tables'         => [ '547fffffff00',                           qr/insufficient data/ ],
);

for my $title (sort keys %faults) {
    $there->sql("DELETE FROM faults; INSERT INTO faults (data) VALUES ('\\x$faults{$title}[0]')");
    $here->start("SELECT delta_load.run('by_leaf')");
    like(($here->result)[1], $faults{$title}[1], "$title is an error");
}
$there->sql('DROP FUNCTION pg_logical_slot_peek_binary_changes; ALTER FUNCTION real_peek RENAME TO pg_logical_slot_peek_binary_changes');
is(run('by_leaf'), '+1 ~0 -0', 'which loses nothing');

$_->quit for $here, $there;
done_testing();
