#!/usr/bin/perl
# What is sent to the other server: names, bounds, filters and columns, in how many round trips.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Remote::Relay;
use Test::More;

my $origin = Remote->launch('origin', extension => 0, conf => ['log_statement = all']);
my $db     = Remote->launch('db');

$origin->sql(<<~'SQL');
    CREATE SCHEMA "Odd WHERE ""s";
    CREATE TABLE "Odd WHERE ""s"."T.1" (unused int, "The WHERE Key" int PRIMARY KEY, "select" text, a int, b int);
    INSERT INTO "Odd WHERE ""s"."T.1" VALUES (0, 1, 'one', 10, 20), (0, 2, E'it''s \\ two', 11, 21);
    CREATE TABLE orders (id bigint PRIMARY KEY, region text, at timestamptz, secret text);
    INSERT INTO orders SELECT g, (ARRAY['eu', 'us'])[g % 2 + 1], now() - g * interval '1 min', 's'
    FROM generate_series(1, 10000) g;
    CREATE VIEW recent AS SELECT id, region FROM orders WHERE id > 9990;
    CREATE MATERIALIZED VIEW totals AS SELECT region, count(*) FROM orders GROUP BY 1;
    ANALYZE orders;
    SQL
$db->attach('origin', $origin);
$db->borrow('origin', qw(orders recent totals));

# The COPY statements that a run sends.
sub copies_for ($name) {
    return join "\n", $origin->log_during(sub { $db->load($name) }) =~ /(COPY \(.*?FORMAT binary\))/gs;
}

subtest 'names' => sub {
    $db->sql(<<~'SQL');
        CREATE FOREIGN TABLE renamed (
            dropped int, label text OPTIONS (column_name 'select'), id int OPTIONS (column_name 'The WHERE Key'),
            a int OPTIONS (column_name 'b'), b int OPTIONS (column_name 'a'), again text OPTIONS (column_name 'select'))
        SERVER origin OPTIONS (schema_name 'Odd WHERE "s', table_name 'T.1');
        ALTER TABLE renamed DROP dropped;
        CREATE FOREIGN TABLE public.recent (id bigint) SERVER origin;
        SQL
    $db->define('named', 'renamed', "delta_column => 'id'");
    $db->gives("SELECT key_columns, write_mode FROM delta_load.loads", '{id}|merge', 'the remote primary key is found');
    $db->loads_same('named', 'renamed', 'schema_name, table_name and column_name');

    $db->define('quoted', 'renamed',
        q{filter => $$label = E'it''s \\\\ two' AND a = 21 AND id = abs(id) + random() * 0$$});
    $db->loads_same('quoted', 'SELECT * FROM renamed WHERE id = 2', 'a filter on renamed columns');

    $db->define('unnamed', 'public.recent');
    $db->loads_same('unnamed', 'public.recent', 'without options, the local names serve; a remote view');
    $db->define('summed', 'origin.totals');
    $db->loads_same('summed', 'origin.totals', 'a materialized view, which cannot be locked');

    $db->sql(<<~'SQL');
        CREATE FOREIGN TABLE lost (id int) SERVER origin;
        CREATE FOREIGN TABLE wider (id bigint, extra int) SERVER origin OPTIONS (table_name 'orders');
        CREATE TABLE offspring () INHERITS (public.recent);
        INSERT INTO offspring VALUES (-1);
        SQL
    $db->loads_same('unnamed', 'public.recent', 'the rows of a local child count');
    $db->refuses(
        Remote::definition('x', 'lost'),
        qr/42P01: relation "public.lost" does not exist.*server "origin"/s,
        'a missing table');
    $db->refuses(
        Remote::definition('x', 'wider'),
        qr/42703: .*"extra".* remote table public.orders/,
        'a missing column');
};

subtest 'bounds and columns' => sub {
    $db->define('slim', 'origin.orders', q{delta_column => 'id', columns => '{"id": "id", "region": "upper(region)"}'});
    is($db->load('slim'), 'loaded +10000 ~0 -0', 'first load');
    $origin->sql("INSERT INTO orders SELECT g, 'eu', now(), 's' FROM generate_series(10001, 10003) g");
    like(
        $db->sql("SELECT delta_load.explain('slim')"),
        qr/Remote SQL.*'10000'.*Index.* Scan/s,
        'explain shows the bound and the remote plan');
    $db->gives("SELECT delta_load.pending('slim')", 3, 'pending');

    my $sent = copies_for('slim');
    like($sent, qr/> '10000'/, 'the bound is in the remote query');
    unlike($sent, qr/orders\.(?:secret|at)\b/, 'other columns are not selected');
    $db->gives("SELECT rows_read FROM delta_load.runs WHERE name = 'slim' AND kind = 'delta'",
        3, 'only new rows are read');
    $db->same('SELECT id, upper(region) FROM origin.orders', 'slim', 'the expression is computed here');
};

subtest 'filters' => sub {
    $db->sql(<<~'SQL');
        CREATE FUNCTION is_round(bigint) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 % 100 = 0; END';
        CREATE TABLE chosen AS SELECT 2 AS id UNION SELECT 3;
        SQL
    my $eu = qr/WHERE \(\(region = 'eu'/;

    # The filter, what is sent of it, and what is not.
    for my $case (
        [ "region = 'eu' AND orders.id < 50",                       qr/\(id < 50\)/, qr/is_round/ ],
        [ "region = 'eu' AND is_round(id)",                         $eu,             qr/is_round/ ],
        [ "region = 'eu' AND at > now() - interval '1 day 30 s'",   $eu,             qr/now\(/ ],
        [ "region = 'eu' AND id IN (SELECT id FROM chosen)",        $eu,             qr/chosen/ ],
        [ "region = 'eu' AND id < (SELECT max(id) FROM chosen)",    $eu,             qr/\$\d/ ],
        [ "region = 'eu' AND current_date < '2000-01-01'",          $eu,             qr/2000-/ ],
        [ "region = 'eu' OR is_round(id + 1)",                      qr/COPY/,        $eu ],
        [ "region COLLATE \"POSIX\" > 'f' AND id < 9 -- a comment", qr/\(id < 9\)/,  qr/'f'/ ],
        [ 'id = 1 AND 1 = 2',                                       qr/WHERE false/, qr/id = 1/ ])
    {
        my ($filter, $shipped, $kept) = @$case;

        $db->define('part', 'origin.orders', "filter => \$\$$filter\$\$");
        my $sent = copies_for('part');
        ok($sent =~ $shipped && $sent !~ $kept, "what is sent of: $filter") or diag $sent;
        $db->same("SELECT * FROM origin.orders WHERE $filter\n", 'part', 'the rows that pass');
        $db->sql("SELECT delta_load.drop_load('part'); DROP TABLE part");
    }

    $db->define('dated', 'origin.orders', q{filter => $$at > '2001-02-03 04:00' AND id < 5$$});
    $db->sql("UPDATE delta_load.loads SET time_zone = 'Asia/Tokyo' WHERE name = 'dated'");
    like(copies_for('dated'), qr/'2001-02-03 04:00:00\+09'/, "a time in a filter is read in the load's zone");

    $db->sql("ALTER SERVER origin OPTIONS (ADD use_remote_estimate 'true')");
    $db->define('estimated', 'origin.orders', "filter => 'id < 5'");
    $db->loads_same('estimated', 'SELECT * FROM origin.orders WHERE id < 5', 'with use_remote_estimate');
    $db->sql('ALTER SERVER origin OPTIONS (DROP use_remote_estimate)');
};

subtest 'round trips' => sub {
    my $relay = Remote::Relay->new($origin);

    $db->attach('metered', $origin, host => '127.0.0.1', port => $relay->port, sslmode => 'disable');
    $db->borrow('metered', 'orders');
    $db->define('counted', 'metered.orders', "delta_column => 'id'");

    my (undef, $first) = $relay->measure(sub { $db->load('counted') });
    $origin->sql('INSERT INTO orders (id) VALUES (10004)');
    my ($bytes, $small) = $relay->measure(sub { $db->load('counted') });
    $origin->sql('INSERT INTO orders (id) SELECT generate_series(10005, 40000)');
    my (undef, $large) = $relay->measure(sub { $db->load('counted') });
    my (undef, $idle)  = $relay->measure(sub { $db->load('counted') });

    note "round trips: first $first, small $small, large $large, idle $idle; $bytes bytes for one row";
    is($large, $small, 'as many for 30,000 rows as for one');
    cmp_ok($_, '<=', 10, 'few, logging in included') for $first, $small, $idle;
    cmp_ok($bytes, '<', 40_000, 'old rows do not travel');
    $db->same('origin.orders', 'counted', 'all rows arrive');
};

done_testing;
