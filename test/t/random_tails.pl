#!/usr/bin/perl
# Seeded random changes to a long tail, between runs and between the batches of a sync. Each row arrives once.
use v5.26;
use warnings;
use experimental 'signatures';
use Test::More;
use Remote;

my $db = Remote->launch('db');
$db->attach('afar', $db);

# Rows get the latest day, a later one or NULL. Only delivered rows are deleted, so "written" is what has to arrive.
$db->sql(<<~'SQL');
    CREATE FUNCTION add_rows(count int) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        UPDATE today SET day = day + 1 WHERE random() < 0.1;
        WITH added AS (
            INSERT INTO s SELECT nextval('ids') * 7919 % 1000003, CASE WHEN random() > 0.02 THEN day END
            FROM today, generate_series(1, count) RETURNING id)
        INSERT INTO written TABLE added;
    END $$;
    CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE
        choice float8 := random();
    BEGIN
        IF choice < 0.2 THEN
            UPDATE s SET day = day WHERE random() < choice;
        ELSIF choice < 0.3 THEN
            DELETE FROM s WHERE random() < 0.01 AND id IN (SELECT id FROM t);
        ELSIF choice < 0.4 THEN
            PERFORM add_rows(20);
        END IF;
        RETURN NULL;
    END $$;
    SQL

my $first = $ENV{SEED} // 1;
for my $seed ($first .. $first + ($ENV{ROUNDS} // 4) - 1) {
    srand $seed;
    my $key      = $seed % 2     ? 'PRIMARY KEY'              : '';
    my $source   = $seed % 4 < 2 ? 's'                        : 'afar.s';
    my $lookback = rand() < 0.5  ? ", lookback => '1000 day'" : '';
    my $session  = $db->session;

    $session->sql(<<~"SQL");
        SET client_min_messages = warning;
        SELECT setseed(1.0 / $seed);
        CREATE SEQUENCE ids;
        CREATE TABLE today AS SELECT date '2020-01-01' AS day;
        CREATE TABLE s (id int $key, day date);
        CREATE TABLE t (id int, day date);
        CREATE TABLE written (id int);
        CREATE TRIGGER meddle AFTER INSERT ON t EXECUTE FUNCTION meddle();
        IMPORT FOREIGN SCHEMA public LIMIT TO (s) FROM SERVER afar INTO afar;
        SELECT delta_load.create_load('t', '$source', 't', delta_column => 'day', write_mode => 'append',
                                      batch_size => @{[ 200 + int rand 900 ]} $lookback);
        SQL
    for (1 .. 4) {
        $session->sql('SELECT add_rows(' . (5, 600, 1500, 2500)[ rand 4 ] . ')');
        $session->sql(('VACUUM s', 'VACUUM FULL s', 'SELECT', 'SELECT')[ rand 4 ]);
        $session->sql(rand() < 0.8 ? "CALL delta_load.sync('t')" : "SELECT FROM delta_load.run('t')");
    }
    $session->sql("DROP TRIGGER meddle ON t; SELECT FROM delta_load.run('t')");
    $db->same('written', 'SELECT id FROM t', "seed $seed");
    $session->sql("SELECT delta_load.drop_load('t'); DROP TABLE s, t, today, written; DROP SEQUENCE ids; DROP FOREIGN TABLE afar.s");
    $session->quit;
}
done_testing();
