# The logical delta type: against a subscription, on a large table, and behind a backlog.
package Bench::Logical;
use v5.32;
use warnings;
use experimental 'signatures';
use Exporter 'import';
use Bench::Changes;
use Bench::Peers;
use Bench::Race;
use Bench::Report;
use Bench::Servers;

our @EXPORT = qw(logical_merge logical_large logical_backlog);

# Publishes a table of the origin, and loads it once. Returns the load as a side of a race.
sub logical_load ($table, $options = '') {
    my $name = "${table}_copy";

    origin->sql("CREATE PUBLICATION $name FOR TABLE $table");
    here->sql("DROP FOREIGN TABLE IF EXISTS remote.$table; IMPORT FOREIGN SCHEMA public LIMIT TO ($table) FROM SERVER origin INTO remote");
    create_load("remote.$table", $name, "delta_type => 'logical', publication => '$name'$options");
    here->sql(run_sql($name) . "; VACUUM ANALYZE $name");
    return { sql => "CALL delta_load.sync('$name')" };
}

# A database with a slot cannot be dropped.
sub finish (@tables) {
    expect_same(origin, $_, "${_}_copy") for @tables;
    here->sql("SELECT delta_load.drop_load('${_}_copy'); DROP TABLE ${_}_copy") for @tables;
    origin->sql("DROP PUBLICATION ${_}_copy") for @tables;
    return;
}

sub logical_merge () {
    my $shape = shape('narrow');
    create_orders(origin, $shape);
    link_orders();
    my ($theirs, $ours) = (subscription($shape), logical_load('orders'));

    race(3, sub ($turn) { change(origin, $shape, $shape->{rows} / 10, 'orders') }, $ours, $theirs);
    expect_same(origin, 'orders', 'orders');
    here->sql('DROP SUBSCRIPTION orders');
    finish('orders');
    compare("Logical merge, @{[ count($shape->{rows} / 10) ]} into @{[ count($shape->{rows}) ]} narrow rows", $ours, $theirs, 1);
    return;
}

# Both loads decode the same log, which has the changes of both tables.
sub logical_large () {
    my $shape = shape('narrow');
    my %rows  = (small => $shape->{rows}, large => 10 * $shape->{rows});
    my $delta = $shape->{rows} / 1000;

    create_orders(origin, { %$shape, rows => $rows{$_} }, $_) for qw(small large);
    link_orders();
    my ($large, $small) = map { logical_load($_) } qw(large small);
    $small->{name} = 'the same with ' . count($rows{small}) . ' rows';
    race(7, sub ($turn) { change(origin, $shape, $delta, qw(small large)) }, $large, $small);
    finish(qw(small large));
    compare("Logical merge, @{[ count($delta) ]} into @{[ count($rows{large}) ]} narrow rows", $large, $small, 1.5);
    return;
}

# The backlog is written in transactions of 1,000 rows.
sub behind_backlog ($rows) {
    return {
        name   => 'the same with ' . count($rows) . ' rows',
        sql    => q{CALL delta_load.sync('s_copy')},
        before => sub {
            origin->sql('CREATE TABLE s (id integer PRIMARY KEY, v text)');
            logical_load('s');
            origin->sql(<<~"SQL");
                SELECT format('INSERT INTO s SELECT g, md5(g::text) FROM generate_series(%s, %s) AS g', n, n + 999)
                FROM generate_series(1, $rows, 1000) AS n \\gexec
                VACUUM ANALYZE s
                SQL
        },
        after => sub { finish('s'); origin->sql('DROP TABLE s') },
    };
}

sub logical_backlog () {
    my $rows = scaled(500_000, 1000);
    link_orders();
    my @sides = map { behind_backlog($_) } 10 * $rows, $rows;

    race(1, undef, @sides);
    compare('A logical backlog of ' . count(10 * $rows) . ' rows, one turn', @sides, 15);
    return;
}

1;
