# What change capture costs the writers of a source.
package Bench::Capture;
use v5.32;
use warnings;
use experimental 'signatures';
use Exporter 'import';
use Bench::Peers;
use Bench::Race;
use Bench::Report;
use Bench::Servers;

our @EXPORT = qw(capture_bulk capture_pgbench capture_backlog);

sub capture_watched () {
    create_load('watched', 'copy', q{delta_type => 'trigger'});
    return here->sql(run_sql('copy'));
}

sub expect_captured () {
    here->sql(run_sql('copy'));
    return expect_same(here, 'watched', 'copy');
}

sub bulk_writer ($table, $shape, %more) {
    return {
        before => sub { here->sql("TRUNCATE $table") },
        sql    => fill_sql($table, $shape) . "; UPDATE $table SET amount = amount + 1",
        %more
    };
}

sub capture_bulk () {
    my $shape = { shape('narrow')->%*, rows => scaled(300_000, 1000) };
    create_table(here, $_, $shape) for qw(plain watched with_mimeo with_pgq);
    capture_watched();
    install_mimeo(here);
    my $mimeo = mimeo_dml('with_mimeo');
    pgq_capture('with_pgq');

    my $ours  = bulk_writer('watched', $shape);
    my $plain = bulk_writer('plain',   $shape, name => 'no trigger');
    my @peers = (
        bulk_writer('with_mimeo', $shape, name => "mimeo's trigger", turns => 1, before => undef),
        bulk_writer('with_pgq',   $shape, name => "PgQ's trigger",   turns => 1, before => undef),
    );
    race(11, undef, $ours, $plain, @peers);
    expect_captured();
    here->wait_until("count(*) = 2 * $shape->{rows} FROM pgq.event_template", 0);
    my $queue = here->sql("SELECT control FROM mimeo.refresh_config_dml WHERE dest_table = '$mimeo->{table}'");
    here->wait_until("count(DISTINCT id) = $shape->{rows} FROM $queue", 0);

    my $work = "Capture of @{[ count($shape->{rows}) ]} inserts and as many updates";
    compare($work, $ours, $plain, 1.2);
    compare($work, $ours, $_) for @peers;
    return;
}

# Transactions per second for updates of one random row.
sub throughput ($table, $rows, $protocol) {
    my ($each, $conninfo) = (scaled(2500, 100), here->conninfo);
    my $output = qx{pgbench --no-vacuum --protocol=$protocol --client=2 --transactions=$each --file=- '$conninfo' <<'SCRIPT'
\\set id random(1, $rows)
UPDATE $table SET amount = amount + 1 WHERE id = :id
SCRIPT};
    die "pgbench failed\n" if $?;
    return ($output =~ /^tps = (\d+)/m)[0];
}

sub capture_pgbench () {
    my $shape = { shape('narrow')->%*, rows => scaled(100_000, 1000) };
    create_orders(here, $shape, $_) for qw(plain watched);
    capture_watched();

    for my $variant ([qw(simple on 21)], [qw(simple off 51)], [qw(prepared off 51)]) {
        my ($protocol, $fsync, $turns) = @$variant;
        my %rates;
        here->sql("CHECKPOINT; ALTER SYSTEM SET fsync = $fsync; SELECT pg_reload_conf()");

        # Many short turns, so that both sides meet the same spells of a busy machine.
        for my $turn (1 .. scaled($turns, 3)) {
            push $rates{$_}->@*, throughput($_, $shape->{rows}, $protocol)
              for $turn % 2 ? qw(plain watched) : qw(watched plain);
        }
        expect_captured();

        my ($with, $without) = map { percentile(50, $rates{$_}->@*) } qw(watched plain);
        figure(
            "Single-row pgbench updates with capture, $protocol protocol, `fsync` $fsync",
            sprintf('%.0f%% (%s against %s a second)', 100 * $with / $without, count($with), count($without)),
            'at least 90%', $with >= 0.9 * $without
        );
    }
    return;
}

# Both tables are captured. For one, a big transaction was open during the last run, so its entries wait.
sub capture_backlog () {
    my ($entries, $commits) = (scaled(200_000, 1000), scaled(10_000, 100));
    for my $table (qw(behind current)) {
        my $slow = here->another;
        here->sql("CREATE TABLE $table (id integer PRIMARY KEY, v integer)");
        create_load($table, "${table}_copy", q{delta_type => 'trigger'});
        here->sql(run_sql("${table}_copy"));

        # Each subtransaction gets an entry of its own.
        $slow->sql(<<~"SQL");
            BEGIN;
            DO 'BEGIN FOR i IN 1 .. $entries LOOP
                BEGIN INSERT INTO $table VALUES (i, 0); EXCEPTION WHEN others THEN END; END LOOP; END'
            SQL
        here->sql("INSERT INTO $table VALUES (0, 0); CALL delta_load.sync('${table}_copy')");
        $slow->sql('COMMIT');
    }
    here->sql(q{CALL delta_load.sync('current_copy'); VACUUM});

    my @sides = map {
        +{  name => 'the same with none waiting',
            sql  => "DO 'BEGIN FOR i IN 1 .. $commits LOOP UPDATE $_ SET v = v + 1 WHERE id = i; COMMIT; END LOOP; END'"
        }
    } qw(behind current);
    race(5, undef, @sides);
    here->sql('CALL delta_load.sync()');
    expect_same(here, $_, "${_}_copy") for qw(behind current);
    compare(count($commits) . ' captured commits while ' . count($entries) . ' entries wait', @sides, 1.5);
    return;
}

1;
