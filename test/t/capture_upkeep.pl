#!/usr/bin/perl
# Capture beside other sessions' locks, damaged files, a restore without data and another currency.
use v5.26;
use warnings;
use experimental 'signatures';
use PostgreSQL::Test::Utils qw(append_to_file run_log);
use Remote;
use Test::More;

# Few machines have a German locale installed, so one is compiled for the server.
local $ENV{LOCPATH} = PostgreSQL::Test::Utils::tempdir;
my $has_german = eval { run_log([ 'localedef', '-i', 'de_DE', '-f', 'UTF-8', "$ENV{LOCPATH}/de_DE.UTF-8" ]) };

my $db = Remote->launch('db', conf => ['autovacuum = off']);

$db->sql('CREATE TABLE s (id serial PRIMARY KEY)');
$db->define('copy', 's', "delta_type => 'trigger'");
$db->load('copy');

my $shadow = $db->sql('SELECT shadow_table FROM delta_load.tracked');
my $other  = $db->session;

# Enough transactions for the writer to trim.
my $write = 'DO $$ BEGIN FOR i IN 1..300 LOOP INSERT INTO s DEFAULT VALUES; COMMIT; END LOOP; END $$';

subtest 'writers' => sub {
    $other->sql('BEGIN; INSERT INTO s SELECT FROM generate_series(1, 300)');
    $db->refuses("SET lock_timeout = 10; REINDEX TABLE CONCURRENTLY $shadow", qr/55P03/, 'a REINDEX is cut short');
    $other->sql('COMMIT');
    $db->sql("REINDEX TABLE CONCURRENTLY $shadow");
    is($db->error($write), '', 'its invalid index fails no writer');
    $db->loads_same('copy', 's', 'and hides no change');

    $other->sql('BEGIN; LOCK delta_load.capture_reader');
    is($db->error($write), '', 'trimming waits for no table');
    $other->sql('COMMIT');

    $other->sql("BEGIN; DELETE FROM $shadow");
    $db->loads_same('copy', 's', 'nor for an entry');
    is($db->error($write), '', 'in a writer either');
    $other->sql('ROLLBACK');
};

subtest 'bystanders' => sub {
    $db->sql('CREATE ROLE stranger LOGIN; GRANT USAGE ON SCHEMA delta_load TO stranger');
    $other->sql('BEGIN; LOCK s');
    $db->gives('SELECT count(*) FROM delta_load.tracked', 0, 'tracked does not wait for a table that it hides',
        user => 'stranger');
    $other->sql('COMMIT');
    $other->quit;

    $db->sql(<<~"SQL") for qw(untracked tracked);
        CREATE TABLE $_ (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE ${_}_part PARTITION OF $_ DEFAULT;
        INSERT INTO $_ VALUES (1);
        SQL
    $db->define('parts', 'tracked', "delta_type => 'trigger'");
    $db->load('parts');

    my @files = map { $db->data_dir . '/' . $db->sql("SELECT pg_relation_filepath('${_}_part')") } qw(untracked tracked);

    $db->stop;
    for my $file (@files) {
        unlink $file;
        append_to_file($file, 'x' x 8192);
    }
    $db->start;
    $db->refuses('TABLE untracked', qr/invalid page/, 'a partition is damaged');
    is($db->error('DROP TABLE untracked_part, tracked_part'), '', 'it can be dropped, tracked or not');
    is($db->load('parts'), 'loaded +0 ~0 -1', 'and its rows leave the target');
};

subtest 'a restore without data' => sub {
    my $dump      = $db->basedir . '/schema.sql';
    my $leftovers = q{SELECT (SELECT count(*) FROM pg_trigger WHERE tgname ~ '^delta_load'),
                             (SELECT count(*) FROM pg_class WHERE relname ~ '^shadow_\d+$')};

    $db->sql("SELECT delta_load.drop_load('parts'); CREATE TABLE second (id int PRIMARY KEY); SELECT delta_load.track('second')");
    $db->command_ok([ 'pg_dump', '--schema-only', '-f', $dump, 'postgres' ], 'dumped');
    $db->sql('CREATE DATABASE bare');
    $db->sql("\\i $dump", db => 'bare');
    $db->sql("INSERT INTO s DEFAULT VALUES; SELECT delta_load.track('tracked'), delta_load.track('s')", db => 'bare');
    $db->define('copy', 's', '', db => 'bare');
    $db->load('copy', db => 'bare');
    $db->sql('INSERT INTO s DEFAULT VALUES', db => 'bare');
    $db->loads_same('copy', 's', 'tracking starts anew', db => 'bare');
    $db->sql("SELECT delta_load.untrack('second')", db => 'bare');
    $db->gives($leftovers, '2|2', 'only what the two new captures need is left', db => 'bare');
};

subtest 'money' => sub {
    plan skip_all => 'needs localedef and the source of the locale de_DE' if !$has_german;

    my $german = "SET lc_monetary = 'de_DE.UTF-8'";

    $db->sql('CREATE TABLE prices (one money, many money[], PRIMARY KEY (one, many))');
    for my $pair ([ $german, 'SELECT' ], [ 'SELECT', $german ]) {
        my ($writer, $reader) = @$pair;

        $db->define('price_copy', 'prices', "delta_type => 'trigger'");
        $db->sql("$reader; SELECT delta_load.run('price_copy')");
        $db->sql("$writer; INSERT INTO prices SELECT m, ARRAY[m] FROM CAST(-1234.5 - (SELECT count(*) FROM prices) AS money) m");
        $db->sql("$reader; SELECT delta_load.run('price_copy')");
        $db->same('prices', 'price_copy', 'a key is read under another lc_monetary than it was written');
        $db->sql('DROP TABLE price_copy');
    }
};

done_testing;
