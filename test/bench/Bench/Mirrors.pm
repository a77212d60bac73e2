# Mirrors of whole schemas.
package Bench::Mirrors;
use v5.32;
use warnings;
use experimental 'signatures';
use Exporter 'import';
use Bench::Peers;
use Bench::Race;
use Bench::Report;
use Bench::Servers;
use Bench::Session qw(read_file);

our @EXPORT = qw(mirror_first_load mirror_many_tables);

my $define = q{SELECT delta_load.create_mirror('m', 'origin', 'public', 'public')};

sub shell ($command) {
    system('bash', '-o', 'pipefail', '-c', $command) == 0 or die "failed: $command\n";
    return;
}

sub dump_into_here ($options) {
    return shell("pg_dump $options '@{[ origin->conninfo ]}' | psql -Xq -v ON_ERROR_STOP=1 -o /dev/null '@{[ here->conninfo ]}'");
}

# Every side starts with nothing, and ends with the four tables and their primary keys.
sub mirror_first_load () {
    my $scale  = scaled(20);
    my @tables = map { "pgbench_$_" } qw(accounts branches tellers history);
    my $list   = join ', ', @tables;
    my $finish = sub {
        expect_same(origin, $_, $_) for @tables;
        here->sql("DROP TABLE $list");
    };

    shell("pgbench --initialize --quiet --scale=$scale '@{[ origin->conninfo ]}' 2>/dev/null");
    origin->sql("CREATE PUBLICATION orders FOR TABLE $list");
    link_orders();

    my $ours = {
        sql   => "$define; CALL delta_load.sync('m')",
        after => sub { here->sql(q{SELECT delta_load.drop_mirror('m')}); $finish->() },
    };
    my $dump    = { name => '`pg_dump \| psql`', call => sub { dump_into_here(q{-t 'pgbench_*'}) }, after => $finish };
    my $logical = {
        name  => 'logical replication',
        call  => sub { dump_into_here(q{--schema-only -t 'pgbench_*'}); subscribe() },
        after => sub { unsubscribe();                                   $finish->() },
    };
    race(3, undef, $ours, $dump, $logical);
    compare("Mirror of pgbench at scale $scale, first load", $ours, $_, 1) for $dump, $logical;
    return;
}

sub mirror_many_tables () {
    my ($tables, $runs, $log) = (scaled(500), 3, "$ENV{RESULTS}/origin.log");

    origin->sql(<<~"SQL") for 1 .. $tables;
        CREATE TABLE t$_ (id int PRIMARY KEY, name text, amount numeric(12, 2), updated_at timestamptz);
        INSERT INTO t$_ SELECT g, 'name', g, now() FROM generate_series(1, 10) AS g
        SQL
    origin->sql(q{SELECT format('ALTER DATABASE %I SET log_statement = ''all''', current_database()) \gexec});
    link_orders();

    my ($defining) = here->timed($define);
    figure("Defining a mirror of $tables small tables", duration($defining), 'under 10 s', $defining < 10_000);
    here->sql(q{CALL delta_load.sync('m')}) for 1, 2;
    expect_same(origin, "t$_", "t$_") for 1 .. $tables;

    my ($start, $wal) = (length read_file($log), here->wal_position);
    my @times    = map { (here->timed(q{CALL delta_load.sync('m')}))[0] } 1 .. $runs;
    my $written  = here->wal_position - $wal;
    my $messages = (() = substr(read_file($log), $start) =~ /LOG:  (?:statement:|execute)/g) / $runs;
    figure(
        'An idle run of that mirror',
        duration(percentile(50, @times)) . ", $messages messages, " . size($written) . ' of WAL',
        'at most 10 messages', $messages <= 10
    );
    return;
}

1;
