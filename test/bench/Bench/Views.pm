# Trigger loads of a view that joins a large table to a small one.
package Bench::Views;
use v5.32;
use warnings;
use experimental 'signatures';
use Exporter 'import';
use Bench::Changes;
use Bench::Race;
use Bench::Report;
use Bench::Servers;

our @EXPORT = qw(view_few_rows view_most_rows);

# Each customer has a thousandth of the orders, and each region a third of the customers.
sub create_view ($shape) {
    create_orders(here, $shape);
    return here->sql(<<~'SQL');
        CREATE INDEX ON orders (customer);
        CREATE TABLE region AS SELECT g AS id, 0 AS rate FROM generate_series(0, 2) AS g;
        CREATE TABLE customer AS SELECT g AS id, g % 3 AS region, 'city ' || g AS city FROM generate_series(0, 999) AS g;
        ALTER TABLE region ADD PRIMARY KEY (id);
        ALTER TABLE customer ADD PRIMARY KEY (id);
        CREATE INDEX ON customer (region);
        CREATE VIEW fact AS SELECT o.id, o.customer, c.city, c.region, r.rate, o.amount
            FROM orders o JOIN customer c ON c.id = o.customer JOIN region r ON r.id = c.region;
        ANALYZE
        SQL
}

sub by_delta_load ($type) {
    create_load('fact', "by_$type", "delta_type => '$type', key_columns => '{id}'");
    here->sql(run_sql("by_$type"));
    return { name => "delta type `$type`", table => "by_$type", sql => run_sql("by_$type") };
}

# Half of the affected rows change themselves, and half through their customer.
sub view_few_rows () {
    my $shape = shape('narrow');
    create_view($shape);
    here->sql('CREATE MATERIALIZED VIEW refreshed AS TABLE fact; CREATE UNIQUE INDEX ON refreshed (id)');
    my $trigger = by_delta_load('trigger');
    my $refresh = { name => '`REFRESH MATERIALIZED VIEW`', sql => 'REFRESH MATERIALIZED VIEW refreshed' };
    my $change  = sub ($turn) {
        here->sql("UPDATE customer SET city = 'moved' WHERE id = $turn");
        change(here, $shape, $shape->{rows} / 1000, 'orders');
    };

    here->sql('VACUUM ANALYZE');
    race(5, $change, $trigger, $refresh);
    expect_same(here, 'fact', 'by_trigger', 'refreshed');
    compare('A join, ' . count($shape->{rows} / 500) . ' of ' . count($shape->{rows}) . ' rows affected', $trigger, $refresh, 0.05);
    return;
}

# Two changed rows affect two thirds of the view. Both targets have the same indexes.
sub view_most_rows () {
    my $shape = shape('narrow');
    create_view($shape);
    my ($trigger, $full) = map { by_delta_load($_) } qw(trigger full);
    my $change = sub ($turn) { here->sql('UPDATE region SET rate = rate + 1 WHERE id < 2; VACUUM ANALYZE by_trigger, by_full') };

    here->sql('CREATE INDEX ON by_full (customer); CREATE INDEX ON by_full (region); VACUUM ANALYZE');
    race(3, $change, $trigger, $full);
    expect_same(here, 'fact', 'by_trigger', 'by_full');
    compare('A join, two thirds of ' . count($shape->{rows}) . ' rows affected', $trigger, $full, 1.5);
    return;
}

1;
