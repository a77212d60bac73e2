# Costs that should follow the change, and not the backlog, the tail or the distance to the source.
package Bench::Growth;
use v5.32;
use warnings;
use experimental 'signatures';
use Exporter 'import';
use Time::HiRes qw(sleep);
use Bench::Race;
use Bench::Report;
use Bench::Servers;
use Bench::Session qw(read_file);

our @EXPORT = qw(batches tail idle_remote);

# A side that syncs a new source of that many rows in each turn. The load has run once on the empty source.
sub batched_sync ($rows, $options) {
    return {
        name   => 'the same with ' . count($rows) . ' rows',
        before => sub {
            here->sql('CREATE TABLE s (id integer PRIMARY KEY, v text, at timestamptz); CREATE INDEX ON s (at)');
            create_load('s', 'copy', $options);
            here->sql(<<~"SQL");
                CALL delta_load.sync('copy');
                INSERT INTO s SELECT g, md5(g::text), now() - interval '1 h' + g * interval '1 ms'
                FROM generate_series(1, $rows) AS g;
                VACUUM ANALYZE s
                SQL
        },
        sql   => q{CALL delta_load.sync('copy')},
        after => sub {
            expect_same(here, 's', '(SELECT id, v, at FROM copy)');
            here->sql(q{SELECT delta_load.drop_load('copy'); DROP TABLE s, copy});
        },
    };
}

sub batches () {
    for my $case (
        [ 'within `lookback`',   20_000, q{delta_column => 'at', lookback => '1 day', batch_size => 2000} ],
        [ 'of run ids',          2000,   q{delta_type => 'run_id', delta_column => 'id', batch_size => 100} ],
        [ 'of `history`',        40_000, q{delta_column => 'at', write_mode => 'history', batch_size => 2000} ],
        [ 'of captured changes', 20_000, q{delta_type => 'trigger', batch_size => 2000} ],
      )
    {
        my ($label, $rows, $options) = @$case;
        $rows = scaled($rows, 100);
        my @sides = map { batched_sync($_, $options) } 10 * $rows, $rows;
        race(3, undef, @sides);
        compare("Batches $label, " . count(10 * $rows) . ' rows', @sides, 15);
    }
    return;
}

sub tail () {
    my $rows = scaled(300_000, 1000);
    for my $case (
        [ 'a long report', 'clock_timestamp()', '', 'SELECT 1' ],
        [ 'a long writer', 'clock_timestamp()', '', 'INSERT INTO s (at) VALUES (now())' ],
        [ 'NULLs',         'NULL::timestamptz', '', 'ROLLBACK' ],
        [ '`lookback`',    q{clock_timestamp() - interval '1 h'}, q{, lookback => '1 day'}, 'ROLLBACK' ],
      )
    {
        my ($cause, $value, $options, $held_by) = @$case;
        my $holder = here->another;
        here->sql(q{CREATE TABLE s (id bigserial PRIMARY KEY, at timestamptz, v text DEFAULT repeat('x', 80))});
        here->sql('CREATE INDEX ON s (at)');
        create_load('s', 'copy', "delta_column => 'at'$options");
        $holder->sql("BEGIN ISOLATION LEVEL REPEATABLE READ; $held_by");
        here->sql("INSERT INTO s (at) SELECT $value FROM generate_series(1, $rows); ANALYZE s");
        sleep 2.1;
        here->sql(run_sql('copy')) for 1, 2;

        my @sides = (
            { before => sub { here->sql("INSERT INTO s (at) VALUES ($value)") }, sql => run_sql('copy') },
            { name   => 'one read of the tail', sql => 'SELECT count(v), max(at) FROM s' }
        );
        race(7, undef, @sides);
        expect_same(here, 's', 'copy');
        compare('One new row behind a tail of ' . count($rows) . " that is due to $cause", @sides, 2);
        undef $holder;
        here->sql(q{SELECT delta_load.drop_load('copy'); DROP TABLE s, copy});
    }
    return;
}

# Messages stand for round trips, which decide the time across a real network.
sub idle_remote () {
    my ($runs, $log) = (10, "$ENV{RESULTS}/origin.log");
    create_orders(origin, { shape('narrow')->%*, rows => 1000 });
    origin->sql(q{SELECT format('ALTER DATABASE %I SET log_statement = ''all''', current_database()) \gexec});
    link_orders();
    create_load('remote.orders', 'copy', q{delta_column => 'updated_at'});
    here->sql(run_sql('copy')) for 1, 2;

    my $start = length read_file($log);
    here->sql(run_sql('copy')) for 1 .. $runs;
    my $lines    = substr read_file($log), $start;
    my $messages = (() = $lines =~ /LOG:  (?:statement:|execute)/g) / $runs;
    my $logins   = (() = $lines =~ /connection authorized/g) / $runs;
    expect_same(origin, 'orders', 'copy');
    figure('An idle remote watermark run', "$messages messages, $logins logins", 'at most 3, none', $messages <= 3 && !$logins);
    return;
}

1;
