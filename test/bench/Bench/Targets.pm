# Watermark merges into targets that have more than a key, each against hand-written SQL on a twin.
package Bench::Targets;
use v5.32;
use warnings;
use experimental 'signatures';
use Exporter 'import';
use List::Util qw(pairs);
use Bench::Changes;
use Bench::Race;
use Bench::Report;
use Bench::Servers;

our @EXPORT = qw(targets history new_shard);

my $WATERMARK = q{delta_column => 'updated_at'};
my $UPSERT    = '`INSERT ... ON CONFLICT`';

sub half_narrow () { return { shape('narrow')->%*, rows => scaled(500_000, 10_000) } }

sub create_partitioned ($table, $shape) {
    my $width = int($shape->{rows} / 100) + 1;
    create_table(here, $table, $shape, 'PARTITION BY RANGE (id)');
    here->sql(sprintf "CREATE TABLE ${table}_$_ PARTITION OF $table FOR VALUES FROM (%d) TO (%d)",
        $_ * $width, ($_ + 1) * $width)
      for 0 .. 99;
    return;
}

# Returns a function that makes a plain table and then runs the statement, in which %s is the table.
sub altered_by ($statement) {
    return sub ($table, $shape) { create_table(here, $table, $shape); here->sql(sprintf $statement, $table) };
}

# Returns the two sides for one kind of target, both up to date.
sub twins ($kind, $create, $shape) {
    $create->($_, $shape) for "ours_$kind", "theirs_$kind";
    create_load('orders', "ours_$kind", $WATERMARK);
    here->sql(run_sql("ours_$kind") . "; INSERT INTO theirs_$kind TABLE orders");
    return [
        { sql  => run_sql("ours_$kind") },
        { name => $UPSERT, sql => sub { upsert_sql("theirs_$kind", $shape, changed_rows_sql('orders')) } }
    ];
}

sub targets () {
    my $shape = half_narrow();
    my @kinds = (
        plain   => [ 'a plain target',          altered_by('ANALYZE %s'),                                   0.7, 1.5 ],
        default => [ 'a target with a default', altered_by('ALTER TABLE %s ADD loaded timestamptz DEFAULT now()'), 0.8 ],
        unique  => [ 'a target with a second unique index', altered_by('CREATE UNIQUE INDEX ON %s (customer, id)'), 0.9 ],
        partitioned => [ '100 partitions', \&create_partitioned, 0.8, 1.5 ],
    );
    create_orders(here, $shape);
    my %sides = map { $_->key => twins($_->key, $_->value->[1], $shape) } pairs @kinds;
    here->sql('VACUUM ANALYZE');

    # The limit of a kind for the large change, and for the small one if it has any.
    for my $round ([ $shape->{rows} / 10, 5, 2 ], [ 100, 15, 3 ]) {
        my ($rows, $turns, $limit) = @$round;
        race($turns, sub ($) { change(here, $shape, $rows, 'orders') }, map { $sides{ $_->key }->@* } pairs @kinds);
        for my $kind (grep { $_->value->[$limit] } pairs @kinds) {
            compare('Watermark merge, ' . count($rows) . ' into ' . count($shape->{rows}) . " rows, $kind->[1][0]",
                $sides{ $kind->key }->@*, $kind->value->[$limit]);
        }
    }
    my $columns = join ', ', map { $_->[0] } $shape->{columns}->@*;
    expect_same(here, 'orders', map { ("(SELECT $columns FROM ours_$_)", "(SELECT $columns FROM theirs_$_)") } keys %sides);
    return;
}

sub history () {
    my $shape   = half_narrow();
    my $columns = join ', ', map { $_->[0] } $shape->{columns}->@*;
    create_orders(here, $shape);
    create_load('orders', 'ours', "$WATERMARK, write_mode => 'history'");
    here->sql(run_sql('ours') . '; CREATE TABLE theirs (LIKE ours INCLUDING ALL); INSERT INTO theirs TABLE ours; VACUUM ANALYZE');

    my $by_hand = sub {
        my $changed = changed_rows_sql('orders');
        return <<~"SQL";
            BEGIN;
            UPDATE theirs SET _valid_to = now() FROM ($changed) AS c WHERE theirs.id = c.id AND _valid_to IS NULL;
            INSERT INTO theirs ($columns, _valid_from) SELECT *, now() FROM ($changed) AS c;
            COMMIT
            SQL
    };
    my @sides = ({ sql => run_sql('ours') }, { name => '`UPDATE` and `INSERT`', sql => $by_hand });
    race(5, sub ($) { change(here, $shape, $shape->{rows} / 10, 'orders') }, @sides);
    expect_same(here, 'orders', map { "(SELECT $columns FROM $_ WHERE _valid_to IS NULL)" } qw(ours theirs));
    compare('History, ' . count($shape->{rows} / 10) . ' new versions of ' . count($shape->{rows}) . ' rows', @sides);
    return;
}

# The targets were analyzed before they had a row of the load's shard.
sub new_shard () {
    my $shape = { shape('narrow')->%*, rows => scaled(8000, 1000) };
    my $fill  = sub ($query) { "INSERT INTO theirs SELECT 'eu', id, amount FROM ($query) AS c" };
    create_orders(here, $shape);
    here->sql(<<~"SQL") for qw(ours theirs);
        CREATE TABLE $_ (shard text, id bigint, amount numeric(12,2), PRIMARY KEY (shard, id));
        INSERT INTO $_ SELECT 'us', g, 0 FROM generate_series(1, @{[ scaled(200_000) ]}) AS g;
        ANALYZE $_
        SQL
    create_load('orders', 'ours', <<~"SQL");
        $WATERMARK, key_columns => '{shard,id}', target_filter => \$\$shard = 'eu'\$\$,
        columns => \$\${"shard": "'eu'", "id": "id", "amount": "amount"}\$\$
        SQL
    here->sql(run_sql('ours') . ';' . $fill->('TABLE orders'));

    my $upsert = sub {
        $fill->(changed_rows_sql('orders')) . ' ON CONFLICT (shard, id) DO UPDATE SET amount = excluded.amount';
    };
    my @sides = ({ sql => run_sql('ours') }, { name => $UPSERT, sql => $upsert });
    race(5, sub ($) { change(here, $shape, $shape->{rows} / 2, 'orders') }, @sides);
    expect_same(here, '(SELECT id, amount FROM orders)',
        map { "(SELECT id, amount FROM $_ WHERE shard = 'eu')" } qw(ours theirs));
    compare('Watermark merge, ' . count($shape->{rows} / 2) . ' rows of a shard that the statistics lack', @sides, 2);
    return;
}

1;
