#!/usr/bin/perl
# Groups across servers, under random changes with foreign keys, and on a schedule.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $seed = $ENV{SEED} // 1;
note "seed $seed";
srand $seed;

my $origin = Remote->launch('origin', conf => ['log_statement = all']);
my $db     = Remote->launch('db');
my @tables = qw(line vendor bill);
my $shop   = <<~'SQL';
    CREATE TABLE vendor (id int PRIMARY KEY, best int, boss int REFERENCES vendor ON DELETE SET NULL ON UPDATE CASCADE);
    CREATE TABLE bill (id int PRIMARY KEY, vendor int REFERENCES vendor ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE line (id int PRIMARY KEY, bill int REFERENCES bill ON DELETE RESTRICT ON UPDATE CASCADE);
    ALTER TABLE vendor ADD FOREIGN KEY (best) REFERENCES bill;
    SQL

$origin->sql($shop . <<~'SQL');
    SELECT delta_load.track('vendor'), delta_load.track('bill');
    CREATE FUNCTION try(statement text) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE statement;
    EXCEPTION WHEN integrity_constraint_violation THEN
    END $$;
    SELECT format('CREATE TABLE t%s (id serial PRIMARY KEY); INSERT INTO t%1$s DEFAULT VALUES', i) FROM generate_series(1, 20) i \gexec
    SQL
$db->attach('origin', $origin);
$db->borrow('origin', @tables, map { "t$_" } 1 .. 20);

sub random_change () {
    my ($x, $y) = map { 1 + int rand 5 } 1, 2;
    my $table   = $tables[ rand @tables ];
    my @changes = (
        ("INSERT INTO vendor VALUES ($x)", "INSERT INTO bill VALUES ($x, $y)", "INSERT INTO line VALUES ($x, $y)") x 2,
        ("DELETE FROM $table WHERE id = $x", "UPDATE $table SET id = $y WHERE id = $x") x 2,
        map { "UPDATE $_ = nullif($y, 5) WHERE id = $x" } 'vendor SET best', 'vendor SET boss', 'bill SET vendor', 'line SET bill'
    );
    return "SELECT try('$changes[rand @changes]');";
}

subtest 'random changes' => sub {
    $db->sql("CREATE SCHEMA copy; SET search_path = copy; $shop");
    $db->sql("SELECT delta_load.create_load('$_', 'origin.$_', 'copy.$_', load_group => 'shop')") for @tables;
    for my $round (1 .. 12) {
        my $rows = sub ($schema) { join ' UNION ALL ', map { "SELECT '$_' || r::text FROM $schema.$_ r" } @tables };

        $origin->sql(join '', map { random_change() } 1 .. 40);
        $db->sql('SET delta_load.fast_paths = ' . ($round % 2) . "; CALL delta_load.sync('shop')");
        $db->same($rows->('origin'), $rows->('copy'), "round $round");
    }
};

subtest 'round trips' => sub {
    my $caller = $db->session;
    my @messages;

    for my $members ([ 1 .. 2 ], [ 3 .. 20 ]) {
        $db->sql(join ';', map { "SELECT delta_load.create_load('t$_', 'origin.t$_', 't$_', delta_column => 'id', load_group => 'many')" } @$members);
        $caller->sql("CALL delta_load.sync('many')") for 1, 2;

        my $log = $origin->log_during(sub { $caller->sql("CALL delta_load.sync('many')") });
        push @messages, scalar(() = $log =~ /LOG:  statement:/g);
    }
    cmp_ok($messages[0], '>', 0, 'an idle run asks the source');
    is($messages[1], $messages[0], 'and ten times the members take no more messages');
};

subtest 'on a schedule' => sub {
    $db->sql("UPDATE delta_load.loads SET schedule = CASE name WHEN 't1' THEN interval '1 day' WHEN 't2' THEN '100 ms' END");
    $db->sql('SELECT delta_load.start_worker()');
    $origin->sql('BEGIN; INSERT INTO t1 DEFAULT VALUES; INSERT INTO t3 DEFAULT VALUES; COMMIT');
    $db->eventually('SELECT count(*) FROM t3', 2, 'a member without a schedule runs with its group');
    $db->gives('SELECT a.xmin = b.xmin FROM t1 a JOIN t3 b USING (id) WHERE id = 2', 't', 'in one transaction');
    $db->gives("SELECT next_run < now() + '1 min' FROM delta_load.status WHERE name = 't1'", 't', 'on the shortest schedule');
};

subtest 'linked loads outside groups, on a schedule' => sub {
    my $tables = 'CREATE TABLE up (id int PRIMARY KEY); CREATE TABLE down (id int PRIMARY KEY, up int REFERENCES up ON DELETE CASCADE)';

    $origin->sql("$tables; INSERT INTO up VALUES (1); INSERT INTO down VALUES (1, 1)");
    $db->borrow('origin', qw(up down));
    $db->sql("DELETE FROM delta_load.loads; $tables");
    $db->sql("SELECT delta_load.create_load('$_', 'origin.$_', '$_', 'xmin'); SELECT delta_load.run('$_')") for qw(up down);
    $origin->sql('INSERT INTO up VALUES (2); UPDATE down SET up = 2; DELETE FROM up WHERE id = 1');
    $db->sql("UPDATE delta_load.loads SET schedule = '100 ms'");
    $db->eventually('SELECT up.id, down.up FROM up, down', '2|2', 'they do not wait for each other');
    $db->gives('SELECT count(*) FROM delta_load.loads WHERE need_reload', 0, 'and need no reload');
};
done_testing();
