#!/usr/bin/perl
# Delta type xmin from a server that grants only SELECT, and what finding deletes moves, also for a watermark.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Remote::Relay;
use Test::More;

my $origin = Remote->launch('origin', extension => 0, conf => ['autovacuum = off']);
my $db     = Remote->launch('db', conf => ["timezone = 'Asia/Kolkata'"]);
my $relay  = Remote::Relay->new($origin);
my @small  = map { "small_$_" } 1 .. 8;

$origin->sql(<<~'SQL' . join '', map { "CREATE TABLE $_ AS SELECT 1 AS id;" } @small);
    CREATE ROLE reader LOGIN;
    ALTER ROLE reader SET default_transaction_read_only = on;
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader;
    CREATE TABLE orders (id bigint PRIMARY KEY, version bigserial UNIQUE, note text);
    INSERT INTO orders (id, note) SELECT g, repeat(md5(g::text), 2) FROM generate_series(-10000, 20000) g;
    CREATE TABLE named (name text COLLATE "POSIX", at timestamptz, note text, PRIMARY KEY (name, at));
    INSERT INTO named SELECT 'n' || id, timestamptz '2001-01-01' + id * interval '1 s', note FROM orders;
    CREATE TABLE spelled (id numeric PRIMARY KEY);
    INSERT INTO spelled SELECT generate_series(1, 4000);
    CREATE TABLE bare AS SELECT id / 2 AS pair, repeat('x', 60) AS note FROM orders;
    CREATE VIEW shown AS TABLE orders;
    SQL
$db->attach('origin', $origin, host => '127.0.0.1', port => $relay->port, fetch_size => 50000, mapping => { user => 'reader' });
$db->borrow('origin', qw(orders named spelled bare shown), @small);
$db->sql('CREATE TABLE spelled (id numeric(8, 2) PRIMARY KEY)');
$db->define($_,        "origin.$_",     "delta_type => 'xmin'") for qw(orders named spelled bare);
$db->define('by_mark', 'origin.orders', "delta_column => 'version', deletes => 'delete'");
$db->define('part',    'origin.orders', "delta_type => 'xmin', filter => 'id % 2 = 0', batch_size => 4000");
$db->define('marks',   'origin.orders', "delta_type => 'xmin', write_mode => 'append', deletes => 'mark'");
$db->refuses(Remote::definition('shown', 'origin.shown', "delta_type => 'xmin'"), qr/stands for a view/, 'a view is refused');

my ($whole) = $relay->measure(sub { $db->load('orders') });
$db->sql('CALL delta_load.sync()');

sub moves_little ($name, $expected, $title) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my ($bytes) = $relay->measure(sub { is($db->load($name), $expected, $title) });
    return cmp_ok($bytes, '<', 0.02 * $whole, '...and little moves');
}

$origin->sql(<<~'SQL');
    UPDATE orders SET note = 'new', version = DEFAULT WHERE id % 1000 = 2;
    DELETE FROM orders WHERE id IN (-10000, -8, 20000);
    INSERT INTO orders (id) VALUES (30000);
    DELETE FROM named WHERE name IN ('n1', 'n2');
    INSERT INTO named SELECT 'more' || g, now() FROM generate_series(1, 50) g;
    DELETE FROM spelled WHERE id = 7;
    INSERT INTO bare SELECT * FROM bare LIMIT 5;
    SQL
$db->gives("SELECT delta_load.pending('orders')", 24, 'pending counts the deletes too');
moves_little('orders',  'loaded +1 ~20 -3', 'deletes are found by ranges');
moves_little('by_mark', 'loaded +1 ~20 -3', 'also under a watermark');
moves_little('part',    'loaded +1 ~20 -3', 'and within a filter');
moves_little('marks',   'loaded +21 ~0 -3', 'and for a log');
moves_little('named',   'loaded +50 ~0 -2', 'other keys go by their hash');
moves_little('bare',    'loaded +5 ~0 -0',  'a table without a key sends only its new rows while it grows');
is($db->load('spelled'), 'loaded +0 ~0 -1', 'keys that the two sides spell differently are not taken for deleted');

$origin->sql("DELETE FROM bare WHERE ctid = '(0,2)'; DELETE FROM orders WHERE id = 5");
is($db->load('bare'),  'loaded +0 ~0 -1', 'one of several twins is deleted');
is($db->load('marks'), 'loaded +0 ~0 -1', 'a delete is logged once');
$db->loads_same($_, "origin.$_", "$_ is exact") for qw(orders named bare);

$db->define($_, "origin.$_", "delta_type => 'xmin', load_group => 'small'") for @small;
$db->sql("CALL delta_load.sync('small')");
$origin->sql('SELECT txid_current()');

my (undef, $for_all) = $relay->measure(sub {
    $db->gives("BEGIN; SELECT DISTINCT status FROM delta_load.run_group('small'); SELECT txid_current_if_assigned() IS NULL",
        "idle\nt", 'an idle group writes nothing, though the counter moves');
});
my (undef, $for_one) = $relay->measure(sub { $db->load('small_1') });
cmp_ok($for_all, '<', $for_one + @small / 2, 'its round trips do not grow with its tables');
done_testing();
