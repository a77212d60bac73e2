# Citus tables and hypertables as targets. Each case is left out if its extension is not installed.
package Bench::Neighbours;
use v5.32;
use warnings;
use experimental 'signatures';
use Exporter 'import';
use Bench::Changes;
use Bench::Race;
use Bench::Report;
use Bench::Servers;

our @EXPORT = qw(citus timescale);

sub is_installed ($extension) {
    return here->sql("SELECT count(*) FROM pg_available_extensions WHERE name = '$extension'");
}

# Times first loads and merges into tables that $make_target makes. $conflict is the key of those tables.
sub race_into ($label, $shape, $conflict, $make_target, %limits) {
    my $options = "delta_column => 'updated_at', key_columns => '{$conflict}'";
    my $afresh  = sub ($table) { here->sql("DROP TABLE IF EXISTS $table"); $make_target->($table) };
    my @first   = (
        { sql => run_sql('copy'), before => sub { $afresh->('copy'); create_load('orders', 'copy', $options) } },
        { sql => 'INSERT INTO by_hand SELECT * FROM orders', name => '`INSERT ... SELECT`', before => sub { $afresh->('by_hand') } });

    race(3, undef, @first);
    compare("$label, first load of @{[ count($shape->{rows}) ]} rows", @first, $limits{first});
    here->sql('VACUUM ANALYZE');
    for my $rows ($shape->{rows} / 10, 100) {
        my @merge = (
            { sql => run_sql('copy') },
            {   name => '`INSERT ... ON CONFLICT`',
                sql  => sub { upsert_sql('by_hand', $shape, changed_rows_sql('orders')) =~ s/\(id\)/($conflict)/r }
            });

        race(3, sub ($turn) { change(here, $shape, $rows, 'orders') }, @merge);
        compare("$label, watermark merge of @{[ count($rows) ]} rows", @merge, $limits{merge});
    }
    expect_same(here, 'orders', 'copy', 'by_hand');
    return;
}

sub citus () {
    return if !is_installed('citus');

    my $shape = shape('narrow');
    my ($coordinator, @workers) = map { extra_server("citus_$_", 'citus', 'citus.enable_statistics_collection=off') } 0 .. 2;

    move_to($coordinator);
    here->sql('SELECT citus_set_coordinator_host(' . node_address($coordinator) . ')');
    here->sql('SELECT citus_add_node(' . node_address($_) . ')') for @workers;
    here->sql('CREATE EXTENSION delta_load');
    create_orders(here, $shape);
    race_into('Citus', $shape, 'id',
        sub ($table) { create_table(here, $table, $shape); here->sql("SELECT create_distributed_table('$table', 'id')") },
        first => 1, merge => 1.5);
    return;
}

sub node_address ($session) { return $session->sql(q{SELECT format('%L, %s', current_setting('unix_socket_directories'), current_setting('port'))}) }

sub timescale () {
    return if !is_installed('timescaledb');

    my $shape = shape('narrow');
    my $chunk = int($shape->{rows} / 30);

    move_to(extra_server('timescale', 'timescaledb', 'timescaledb.telemetry_level=off'));
    here->sql('CREATE EXTENSION delta_load');
    create_orders(here, $shape);
    race_into('Hypertable', $shape, 'id',
        sub ($table) { create_table(here, $table, $shape); here->sql("SELECT create_hypertable('$table', by_range('id', $chunk))") });
    return;
}

1;
