#!/usr/bin/perl
# repair within random ranges, after random changes that the loads cannot see. What either side has in the range has to
# be right afterwards, and all else untouched.
#
#   SEED, ROUNDS  the seed, and the number of ranges (6)
use v5.26;
use warnings;
use experimental 'signatures';
use Test::More;
use Workload;

Workload::seed();
my $origin = Workload->launch('origin', extension => 0, conf => ['log_statement = all']);
my $node   = Workload->launch('main');

sub one_of (@choices) { return Workload::one_of(@choices) }

$origin->sql(<<~'SQL');
    CREATE TABLE sales (id int, part text, n int, at timestamptz, v int, PRIMARY KEY (id, part));
    INSERT INTO sales SELECT g / 2, g % 2, g, timestamptz '2024-01-01 UTC' + g % 30 * interval '7 hours', g % 3
    FROM generate_series(1, 200) g;
    INSERT INTO sales VALUES (999, 'last', 999, '2030-01-01', 0);
    SQL
$node->attach('origin', $origin);
$node->borrow('origin', 'sales');
$node->sql('CREATE TABLE sales (LIKE origin.sales, PRIMARY KEY (id, part)); INSERT INTO sales TABLE origin.sales');

my $values = '"sold": "at", "twice": "v * 2"';
my %keyed  = (here_keyed => 1, there_keyed => 1, here_bare => 0, there_bare => 0);
my @names  = sort keys %keyed;
for my $name (@names) {
    my $columns = $keyed{$name} ? qq{$values, "id": "id", "part": "part"} : $values;
    $node->define($name, $name =~ /^here/ ? 'sales' : 'origin.sales', "delta_column => 'n', columns => '{$columns}'");
}
$node->sql('CALL delta_load.sync()');

sub random_range () {
    my $day = sprintf "'2024-01-%02d'", 1 + rand 9;
    return one_of("sold >= $day", "sold::date = $day", "date $day > sold", "sold BETWEEN $day AND date $day + 2",
        "sold > now() - (now() - $day) AND twice <> 2", "sold IS NULL OR twice = 4", "NOT sold < $day");
}

# The rows that the target should have after the repair.
sub expected ($name, $range) {
    my $source = '(SELECT id, part, at AS sold, v * 2 AS twice FROM sales) AS s';
    return "SELECT sold, twice FROM $source WHERE $range UNION ALL SELECT sold, twice FROM $name WHERE ($range) IS NOT TRUE"
        unless $keyed{$name};

    my $keys = "(SELECT id, part FROM $source WHERE $range UNION SELECT id, part FROM $name WHERE $range)";
    return "SELECT id, part, sold, twice FROM $source WHERE (id, part) IN $keys "
        . "UNION ALL SELECT id, part, sold, twice FROM $name WHERE (id, part) NOT IN $keys";
}

for my $round (1 .. $ENV{ROUNDS} || 6) {
    my $some    = sub { sprintf 'n %% 13 = %d AND n < 999', rand 13 };
    my $changes = sprintf <<~'SQL', rand(120) - 60, $some->(), $some->(), $some->(), $some->(), $some->();
        UPDATE sales SET at = at + interval '%d hours' WHERE %s;
        UPDATE sales SET v = (v + 1) %% 3 WHERE %s;
        UPDATE sales SET at = NULL WHERE %s AND v = 0;
        INSERT INTO sales SELECT id, part || 'x', n, at, v FROM sales WHERE %s ON CONFLICT DO NOTHING;
        DELETE FROM sales WHERE %s;
        SQL
    my $range  = random_range();
    my $zone   = one_of(qw(UTC Asia/Tokyo America/Los_Angeles));
    my $script = "$changes SET TimeZone = '$zone';\n";

    $origin->sql($changes);
    for my $name (@names) {
        my $have = 'SELECT ' . ($keyed{$name} ? 'id, part, ' : '') . "sold, twice FROM $name";
        $script .= <<~"SQL";
            CREATE TEMP TABLE want AS @{[ expected($name, $range) ]};
            DO \$do\$ BEGIN PERFORM delta_load.repair('$name', within => \$\$$range\$\$); END \$do\$;
            SELECT '$name', * FROM (($have EXCEPT ALL TABLE want) UNION ALL (TABLE want EXCEPT ALL $have)) AS d;
            SELECT '$name', * FROM delta_load.verify('$name', within => \$\$$range\$\$);
            DROP TABLE want;
            SQL
    }
    $node->gives($script, '', "$range in $zone");
}

for my $range ("sold > now() - interval '3 days'", 'sold::date >= current_date - 3') {
    my $log = $origin->log_during(sub { $node->sql("SELECT * FROM delta_load.verify('there_bare', \$\$$range\$\$)") });
    like($log, qr/FROM public\.sales WHERE \(\(at >=? '20/, "the other server is told of $range");
}

# The other server cannot find a range in values that the foreign table rounds.
$origin->sql("CREATE TABLE fine AS SELECT 1 AS n, timestamp '2026-01-03 07:00' AS day, 0.33 AS share");
$node->sql(<<~'SQL');
    CREATE FOREIGN TABLE coarse (n int, day date, share numeric(5, 1)) SERVER origin OPTIONS (table_name 'fine');
    CREATE TABLE coarse_copy (LIKE coarse);
    SELECT delta_load.create_load('coarse', 'coarse', 'coarse_copy', delta_column => 'n', write_mode => 'append');
    SELECT delta_load.run('coarse');
    SQL
$node->gives("SELECT * FROM delta_load.verify('coarse', \$\$$_\$\$)", '', "$_ on a coarser foreign table")
    for "day = '2026-01-03'", 'share = 0.3';

done_testing;
