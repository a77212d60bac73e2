#!/usr/bin/perl
# A long tail that changes under its batches, under old snapshots, on a standby and at wraparound.
use v5.26;
use warnings;
use experimental 'signatures';
use Test::More;
use Remote;

my $db = Remote->launch('db', allows_streaming => 1);
$db->attach('afar', $db);
$db->sql(<<~'SQL');
    CREATE SEQUENCE fetched;
    CREATE FUNCTION counted(v text) RETURNS text LANGUAGE sql AS $$ SELECT nextval('fetched'); SELECT v $$;
    CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE TG_ARGV[0]; RETURN NULL; END $$;
    SQL
my $log = q{delta_column => 'day', write_mode => 'append', columns => '{"id": "id", "v": "counted(v)"}'};

subtest 'delivered rows move between the batches of a tie without a key' => sub {
    $db->sql(<<~'SQL');
        CREATE TABLE moving (id int, day date DEFAULT '2020-01-01', v text DEFAULT 'x');
        INSERT INTO moving SELECT generate_series(1, 3000);
        CREATE TABLE moved (id int, v text);
        CREATE TRIGGER meddle AFTER INSERT ON moved EXECUTE FUNCTION meddle(
            'UPDATE moving SET v = v WHERE id IN (SELECT id FROM moved) AND (SELECT count(*) FROM moved) = 1100');
        SQL
    $db->sql("SELECT delta_load.create_load('moved', 'moving', 'moved', $log, batch_size => 1100)");
    $db->sql("CALL delta_load.sync('moved')");
    $db->gives('SELECT count(*), count(DISTINCT id) FROM moved', '3000|3000', 'each arrives once');
};

subtest 'a backlog behind a tail that has lost a row' => sub {
    $db->sql(<<~'SQL');
        CREATE TABLE b (id int PRIMARY KEY, day date DEFAULT '2020-01-01', v text DEFAULT 'x');
        INSERT INTO b SELECT generate_series(1, 1100);
        SQL
    $db->borrow('afar', 'b');
    my %sources = (here => 'b', there => 'afar.b');
    $db->define($_, $sources{$_}, "$log, batch_size => 300") for sort keys %sources;
    $db->load($_)                                            for sort keys %sources;
    $db->sql('DELETE FROM b WHERE id = 5; INSERT INTO b SELECT generate_series(1101, 7100)');
    for my $name (sort keys %sources) {
        $db->sql("SELECT setval('fetched', 1); CALL delta_load.sync('$name')");
        $db->same('SELECT generate_series(1, 7100)', "SELECT id FROM $name", "$name has each row once");
        cmp_ok($db->sql('SELECT last_value FROM fetched'), '<', 4 * 7100, "$name is linear");
    }
};

subtest 'order_by across the batches of a few changed blocks' => sub {
    $db->sql(<<~'SQL');
        CREATE TABLE o (id int, day date DEFAULT '2020-01-01', v text DEFAULT 'x');
        INSERT INTO o SELECT generate_series(1, 1100);
        CREATE TABLE ordered (id int, v text, arrival serial);
        SQL
    $db->sql("SELECT delta_load.create_load('ordered', 'o', 'ordered', $log, order_by => 'day, id', batch_size => 2)");
    $db->load('ordered');
    $db->sql("INSERT INTO o SELECT generate_series(2006, 2001, -1)");
    $db->sql("CALL delta_load.sync('ordered')");
    $db->gives('SELECT array_agg(id ORDER BY arrival) FROM ordered WHERE id > 2000',
        '{2001,2002,2003,2004,2005,2006}', 'the rows arrive in order');
};

subtest 'old snapshots' => sub {
    my $old = $db->session;
    $old->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
    $db->sql("INSERT INTO b VALUES (8000); DELETE FROM b WHERE id = 7000");
    $old->sql('INSERT INTO b VALUES (8001)');
    is($old->sql("SELECT rows_inserted FROM delta_load.run('here')"), 1, 'a run sees only its own new row');
    $old->sql('COMMIT');
    is($db->load('here'), 'loaded +1 ~0 -0', 'the next brings the other');

    $old->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
    $db->sql('INSERT INTO b VALUES (8002)');
    $db->load('here');
    $old->sql(<<~'SQL');
        DO $$ BEGIN PERFORM delta_load.run('here'); RAISE 'it ran'; EXCEPTION WHEN serialization_failure THEN END $$;
        COMMIT
        SQL
    $db->gives('SELECT count(*) FROM here WHERE id >= 8000', 3, 'one from before the last run is refused');
    $old->quit;
};

subtest 'a standby' => sub {
    my $standby = Remote->new('standby');
    $db->backup('base');
    $standby->init_from_backup($db, 'base', has_streaming => 1);
    $standby->start;
    $db->attach('behind', $standby);
    $db->borrow('behind', 'b');
    $db->define('replayed', 'behind.b', $log);

    my $writer = $db->session;
    $writer->sql("BEGIN; SAVEPOINT a; UPDATE b SET id = 9000 WHERE id = 8002; RELEASE a");
    $db->sql('INSERT INTO b VALUES (9001)');
    $standby->wait_for('SELECT max(id) FROM b', 9001);
    $db->load('replayed');
    $writer->sql('COMMIT');
    $standby->wait_for('SELECT count(*) FROM b WHERE id = 9000', 1);
    $db->sql("SELECT setval('fetched', 1)");
    is($db->load('replayed'), 'loaded +1 ~0 -0', 'a late commit arrives');
    cmp_ok($db->sql('SELECT last_value FROM fetched'), '<', 1000, 'without the rest of the tail');
    $writer->quit;
    $standby->stop;
};

subtest 'transaction ids that wrap around' => sub {
    my $origin = Remote->launch('origin', extension => 0);
    $origin->sql('VACUUM FREEZE');
    $origin->stop;
    PostgreSQL::Test::Utils::append_to_file($origin->data_dir . '/pg_xact/0FFF', "\0" x 262144);
    $origin->run_log([ 'pg_resetwal', '-x', 2**32 - 20, '-u', 2**32 - 20, $origin->data_dir ]);
    $origin->append_conf('postgresql.conf', 'autovacuum = off');
    $origin->start;
    $origin->sql(<<~'SQL');
        CREATE TABLE w (id int, day date DEFAULT '2020-01-01', v text DEFAULT 'x');
        INSERT INTO w SELECT generate_series(1, 3000);
        SQL
    $db->attach('origin', $origin);
    $db->borrow('origin', 'w');
    $db->define('wrapped', 'origin.w', $log);
    $db->load('wrapped');
    $origin->sql("UPDATE w SET v = 'before' WHERE id = 3000;" . 'SELECT txid_current();' x 30);
    $origin->sql("INSERT INTO w VALUES (3001)");
    $origin->gives('SELECT txid_current() >> 32', 1, 'they have wrapped');
    $db->sql("SELECT setval('fetched', 1)");
    is($db->load('wrapped'), 'loaded +2 ~0 -0', 'rows from both sides arrive');
    cmp_ok($db->sql('SELECT last_value FROM fetched'), '<', 1000, 'without the rest of the tail');
};

done_testing();
