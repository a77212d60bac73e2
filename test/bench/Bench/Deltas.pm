# Runs after the first. Each turn changes other rows, so one check at the end covers every turn.
package Bench::Deltas;
use v5.32;
use warnings;
use experimental 'signatures';
use Exporter 'import';
use Bench::Changes;
use Bench::Peers;
use Bench::Race;
use Bench::Report;
use Bench::Servers;

our @EXPORT = qw(merge merge_with_defaults rejects merge_remote xmin_remote large_table idle_run run_ids);

my %options = (watermark => q{delta_column => 'updated_at'}, trigger => q{delta_type => 'trigger'});

sub define ($type, $source, $table, $shape) {
    create_table(here, $table, $shape);
    create_load($source, $table, "$options{$type}, key_columns => '{id}'");
    return { table => $table, sql => run_sql($table) };
}

sub by_delta_load ($type, $source, $shape) {
    my $side = define($type, $source, "by_$type", $shape);
    here->sql($side->{sql});
    return $side;
}

sub by_hand ($name, $source, $shape) {
    create_table(here, 'by_hand', $shape);
    here->sql("INSERT INTO by_hand SELECT * FROM $source");
    my $upsert = sub { upsert_sql('by_hand', $shape, changed_rows_sql($source)) };
    return { name => $name, table => 'by_hand', sql => $upsert };
}

sub race_on_changes ($turns, $source_db, $shape, @sides) {
    here->sql('VACUUM ANALYZE');
    race($turns, sub ($turn) { change($source_db, $shape, $shape->{rows} / 10, 'orders') }, @sides);
    expect_same($source_db, 'orders', map { $_->{table} } @sides);
    return count($shape->{rows} / 10) . ' into ' . count($shape->{rows}) . " $shape->{label}";
}

sub merge ($shape_name) {
    my $shape  = shape($shape_name);
    my $narrow = $shape_name eq 'narrow';
    create_orders(here, $shape);
    my ($watermark, $trigger) = map { by_delta_load($_, 'orders', $shape) } qw(watermark trigger);
    my $upsert = by_hand('`INSERT ... ON CONFLICT`', 'orders', $shape);
    my @pgq    = $narrow ? pgq_consumer($shape) : ();

    my $rows = race_on_changes(5, here, $shape, $watermark, $trigger, $upsert, @pgq);
    compare("Watermark merge, $rows", $watermark, $upsert, $narrow ? 0.7 : ());
    compare("Trigger merge, $rows",   $trigger,   $upsert, $narrow ? 0.9 : ());
    compare("Trigger merge, $rows",   $trigger,   $_) for @pgq;
    return;
}

sub merge_with_defaults () {
    my $shape = shape('narrow');
    move_to_default_server();
    create_orders(here, $shape);
    my ($watermark, $trigger) = map { by_delta_load($_, 'orders', $shape) } qw(watermark trigger);
    my $upsert = by_hand('`INSERT ... ON CONFLICT`', 'orders', $shape);

    my $rows = race_on_changes(5, here, $shape, $watermark, $trigger, $upsert);
    compare("Watermark merge, $rows, default settings and `fsync` on", $watermark, $upsert);
    compare("Trigger merge, $rows, default settings and `fsync` on",   $trigger,   $upsert);
    return;
}

# The same changes go to three targets, of which one refuses ten rows in each turn.
sub rejects () {
    my $shape = shape('narrow');
    create_orders(here, $shape);
    my ($plain, $clean, $bad) = map {
        my ($table, $limit) = @$_;
        create_table(here, $table, $shape);
        create_load('orders', $table, "$options{watermark}, max_rejects => $limit");
        here->sql(run_sql($table));
        +{ table => $table, sql => run_sql($table), name => 'no `max_rejects`' }
    } [ plain => 0 ], [ clean => 10 ], [ bad => 10 ];

    $bad->{before} = sub {
        my $ids = here->sql(<<~"SQL");
            SELECT string_agg(id::text, ',') FROM (
                SELECT id FROM (@{[ changed_rows_sql('orders') ]}) AS changed ORDER BY md5(id::text) LIMIT 10) AS chosen
            SQL
        here->sql("ALTER TABLE bad ADD CONSTRAINT refuse CHECK (id NOT IN ($ids)) NOT VALID");
    };
    $bad->{after} = sub {
        here->sql('ALTER TABLE bad DROP CONSTRAINT refuse');
        here->sql(q{SELECT rows_read FROM delta_load.retry_rejects('bad')}) == 10 or die "ten rows should have waited\n";
    };

    my $rows = race_on_changes(5, here, $shape, $plain, $clean, $bad);
    compare("`max_rejects` and no bad row, $rows",   $clean, $plain, 1.1);
    compare("`max_rejects` and ten bad rows, $rows", $bad,   $plain, 3);
    return;
}

sub merge_remote () {
    my $shape = shape('narrow');
    create_orders(origin, $shape);
    origin->sql(q{SELECT delta_load.track('orders')});
    link_orders();
    install_mimeo(origin);
    my ($watermark, $trigger) = map { by_delta_load($_, 'remote.orders', $shape) } qw(watermark trigger);
    my ($updater, $dml) = (mimeo_updater(), mimeo_dml('orders'));
    my $upsert  = by_hand('`INSERT ... ON CONFLICT` through postgres_fdw', 'remote.orders', $shape);
    my $logical = subscription($shape);

    my $rows = race_on_changes(3, origin, $shape, $watermark, $trigger, $updater, $dml, $upsert, $logical);
    here->sql('DROP SUBSCRIPTION orders');
    compare("Remote watermark merge, $rows", $watermark, $updater, 0.33);
    compare("Remote watermark merge, $rows", $watermark, $upsert);
    compare("Remote trigger merge, $rows",   $trigger,   $dml, 0.33);
    compare("Remote trigger merge, $rows",   $trigger,   $logical);
    return;
}

sub xmin_remote () {
    my $shape = shape('narrow');
    create_orders(origin, $shape);
    link_orders();
    create_table(here, 'by_xmin', $shape);
    create_load('remote.orders', 'by_xmin', q{delta_type => 'xmin'});

    my $xmin = { table => 'by_xmin', sql => run_sql('by_xmin') };
    my $copy = {
        name  => 'copying the table through postgres_fdw',
        sql   => 'CREATE UNLOGGED TABLE again AS TABLE remote.orders',
        after => sub { here->sql('DROP TABLE again') }
    };
    my $change = sub ($turn) {
        origin->sql("UPDATE orders SET amount = -1 WHERE id % 1000 = $turn; DELETE FROM orders WHERE id % 10000 = 500 + $turn");
    };

    here->sql($xmin->{sql});
    here->sql('VACUUM ANALYZE');
    race(5, $change, $xmin, $copy);
    expect_same(origin, 'orders', 'by_xmin');
    compare('Remote `xmin`, 0.1% updated and 0.01% deleted of ' . count($shape->{rows}) . " $shape->{label}", $xmin, $copy, 0.25);
    return;
}

sub large_table () {
    my $shape = shape('narrow');
    my %rows  = (small => $shape->{rows}, large => 10 * $shape->{rows});
    my (%first, %delta);
    for my $table (qw(small large)) {
        create_orders(here, { %$shape, rows => $rows{$table} }, $table);
        $first{$table} = define('watermark', $table, "${table}_copy", $shape);
        $first{$table}{name} = 'the same with ' . count($rows{$table}) . ' rows';
        $delta{$table} = { $first{$table}->%* };
    }
    race(1, undef, @first{qw(small large)});
    here->sql('VACUUM ANALYZE small_copy, large_copy');
    race(3, sub ($turn) { change(here, $shape, $shape->{rows} / 10, qw(small large)) }, @delta{qw(small large)});
    expect_same(here, $_, "${_}_copy") for qw(small large);

    my $rows = count($rows{large}) . ' narrow rows';
    compare("First load, $rows, one turn", @first{qw(large small)});
    compare("Watermark merge, @{[ count($rows{small} / 10) ]} into $rows", @delta{qw(large small)}, 1.5);
    return;
}

sub idle_run () {
    my $shape = shape('narrow');
    create_orders(here, $shape);
    my $ours   = by_delta_load('watermark', 'orders', $shape);
    my $upsert = by_hand('an upsert that finds no rows', 'orders', $shape);
    change(here, $shape, 0);
    race(201, undef, $ours, $upsert);
    expect_same(here, 'orders', $ours->{table});
    compare('A run with nothing to do', $ours, $upsert, 3);
    return;
}

# A source with that many old batches of one row. Each turn adds a batch of 100 rows and announces it.
sub announced_batches ($table, $old_ids) {
    my $id = $old_ids;
    here->sql("CREATE TABLE $table (batch bigint, item integer); CREATE INDEX ON $table (batch)");
    create_load($table, "${table}_copy", q{delta_type => 'run_id', delta_column => 'batch', queued_only => true});
    here->sql(<<~"SQL");
        INSERT INTO $table SELECT g, 1 FROM generate_series(1, $old_ids) AS g;
        SELECT count(delta_load.queue_run_id('$table', batch)) FROM $table;
        @{[ run_sql("${table}_copy") ]};
        VACUUM ANALYZE
        SQL
    return {
        name   => 'the same after ' . count($old_ids) . ' ids',
        before => sub {
            $id++;
            here->sql("INSERT INTO $table SELECT $id, generate_series(1, 100)");
            here->sql("SELECT delta_load.queue_run_id('$table', ${id}::bigint)");
        },
        sql => run_sql("${table}_copy"),
    };
}

sub run_ids () {
    my $old_ids = scaled(100_000, 1000);
    my @sides   = (announced_batches('many', $old_ids), announced_batches('few', 100));
    race(31, undef, @sides);
    expect_same(here, $_, "${_}_copy") for qw(many few);
    compare("An announced batch after @{[ count($old_ids) ]} run ids", @sides, 1.5);
    return;
}

1;
