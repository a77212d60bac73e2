#!/usr/bin/perl
# A large backlog of a logical load is decoded in steps, and neither it nor a huge transaction fills the memory.
use v5.26;
use warnings;
use experimental 'signatures';
use List::Util qw(max);
use PostgreSQL::Test::Utils qw(slurp_file);
use Remote;
use Test::More;
use Time::HiRes qw(sleep);

plan skip_all => 'needs RssAnon in /proc' if !-r "/proc/$$/status" || slurp_file("/proc/$$/status") !~ /^RssAnon/m;

my $origin = Remote->launch('origin', extension => 0, conf => [ 'wal_level = logical', 'autovacuum = off' ]);
my $db     = Remote->launch('db',     conf      => [ 'work_mem = 1MB',      'maintenance_work_mem = 1MB' ]);

$origin->sql('CREATE TABLE s (id numeric PRIMARY KEY); CREATE PUBLICATION changes FOR TABLE s');
$db->attach('origin', $origin);
$db->borrow('origin', 's');
$db->define('copy', 'origin.s', "publication => 'changes', write_mode => 'append'");
$db->load('copy');

# Each key of the second transaction has two spellings, which must not end up in two pages.
$origin->sql(<<~'SQL');
    INSERT INTO s SELECT generate_series(1, 1000000);
    UPDATE s SET id = id + 0.0 WHERE id <= 150000;
    SELECT count(pg_logical_emit_message(false, 'filler', repeat('x', 1000000))) FROM generate_series(1, 150)
    SQL

my $session = $db->session;
my $done    = $db->basedir . '/done';
my $private = sub { slurp_file('/proc/' . $session->pid . '/status') =~ /^RssAnon:\s*(\d+)/m ? $1 : 0 };
my $before  = $private->();
my $peak    = $before;

$origin->configure('log_statement', 'all');

my $log = $origin->log_during(sub {
    $session->start("CALL delta_load.sync();\n\\! touch '$done'");
    until (-e $done) {
        $peak = max($peak, $private->());
        sleep 0.01;
    }
});

unlike(($session->result)[1], qr/ERROR/, 'sync clears the backlog');
$session->quit;
cmp_ok(scalar(() = $log =~ /statement: .*peek_binary_changes\(.*, 1000000,/g), '>=', 1, 'in steps');
cmp_ok($peak - $before, '<', 30_000, "and grows by @{[ $peak - $before ]} kB");
$db->gives('SELECT count(*), sum(id)::bigint FROM copy', '1000000|500000500000', 'each row has come once');
$db->gives('SELECT count(*) FROM delta_load.queued_keys', 0, 'and the queue is empty');

done_testing();
