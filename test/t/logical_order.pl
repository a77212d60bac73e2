#!/usr/bin/perl
# The logical delta type where the log and the snapshots disagree, in batches, and across crashes.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $origin = Remote->launch('origin', extension => 0,
    conf => [ 'wal_level = logical', "synchronous_standby_names = 'absent'", 'synchronous_commit = local', 'wal_writer_delay = 10s', 'max_wal_senders = 1' ]);
my $db  = Remote->launch('db');
my $log = "publication => 'changes', write_mode => 'append'";

# Ids beyond 32 bits differ from those in the log.
$origin->stop;
$origin->command_ok([ 'pg_resetwal', '--epoch=3', $origin->data_dir ], 'the source is in a later epoch');
$origin->start;
$origin->sql(<<~'SQL');
    CREATE TABLE s (id int PRIMARY KEY, v int);
    CREATE PUBLICATION changes FOR TABLE s;
    INSERT INTO s VALUES (0, 0)
    SQL
$db->attach('origin', $origin);
$db->borrow('origin', 's');
$db->define('copy', 'origin.s', "$log, load_group => 'pair'");
$db->load('copy');

my $writer = $origin->session;

$writer->sql('BEGIN; INSERT INTO s VALUES (1, 0)');
$origin->sql("BEGIN; INSERT INTO s VALUES (2, 0); PREPARE TRANSACTION 'two'; INSERT INTO s VALUES (3, 0)");
is($db->load('copy'), 'loaded +1 ~0 -0', 'open and prepared transactions hold nothing back');
$db->sql("SELECT delta_load.run('copy', reload => true)");
$writer->sql("COMMIT; COMMIT PREPARED 'two'");
is($db->load('copy'), 'loaded +2 ~0 -0', 'not even a reload, and their rows come late');

$writer->sql('SET synchronous_commit = off; INSERT INTO s VALUES (4, 0)');
is($db->load('copy'), 'loaded +1 ~0 -0', 'a commit that is not flushed arrives');

$writer->start('SET synchronous_commit = on; INSERT INTO s VALUES (5, 0)');
$origin->wait_for("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'", 1);
$origin->sql('INSERT INTO s VALUES (6, 0)');
is($db->load('copy'), 'loaded +1 ~0 -0', 'one that is logged but not visible does not');
$db->sql('CALL delta_load.sync()');
$db->define('second', 'origin.s', "$log, load_group => 'pair'");

my $joiner = $db->session;

$joiner->start('CALL delta_load.sync()');
$origin->wait_for(Remote::visitors("query LIKE '%pg_locks%'"), 1);
$origin->sql('SELECT pg_cancel_backend(' . $writer->pid . ')');
$_->result for $writer, $joiner;
$_->quit   for $writer, $joiner;
$db->same('origin.s', 'copy',   'until it is');
$db->same('origin.s', 'second', 'and a load that joins the slot meanwhile does not miss it');

$origin->sql('INSERT INTO s VALUES (7, 0)');
$db->sql('CALL delta_load.sync()');
$origin->sql('INSERT INTO s VALUES (8, 0)');
$_->crash for $origin, $db;
$db->sql('CALL delta_load.sync()');
$db->same('origin.s', 'copy', 'after a crash of both servers each row has come once');
$db->sql('SELECT delta_load.drop_load(name) FROM delta_load.loads');

# A trigger on the target plays the application, and changes the source between two batches.
$db->sql(<<~'SQL');
    CREATE TABLE batched (id int, v int);
    CREATE TABLE moves (after_id int, statement text);
    CREATE FUNCTION move() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE
        due text;
    BEGIN
        FOR due IN DELETE FROM moves WHERE after_id = NEW.id RETURNING statement LOOP
            EXECUTE due;
        END LOOP;
        RETURN NULL;
    END $$;
    CREATE TRIGGER move AFTER INSERT ON batched FOR EACH ROW EXECUTE FUNCTION move();
    INSERT INTO moves VALUES (0, 'UPDATE origin.s SET v = 1 WHERE id IN (1, 7)'), (4, 'DELETE FROM origin.s WHERE id = 8')
    SQL
$db->define('batched', 'origin.s', "$log, batch_size => 3");
$db->sql('CALL delta_load.sync()');
$db->same('SELECT * FROM origin.s UNION ALL SELECT 1, 0', 'batched', 'a first load under traffic has each version once');

$db->sql("TRUNCATE batched; INSERT INTO moves VALUES (0, 'UPDATE origin.s SET v = 4 WHERE id = 6')");
$origin->sql('UPDATE s SET v = 2; UPDATE s SET v = 3');

my $last_run = $db->sql('SELECT max(run_id) FROM delta_load.runs');

$db->sql('CALL delta_load.sync()');
$db->same('origin.s', 'batched', 'and so has a window in batches');
$db->gives("SELECT string_agg(rows_inserted::text, ' ' ORDER BY run_id) FROM delta_load.runs WHERE run_id > $last_run",
    '3 3 1 1', 'which keep to their size');

$db->sql("TRUNCATE batched; INSERT INTO moves VALUES (4, 'SELECT 1 / 0')");
$origin->sql('UPDATE s SET v = 5');
like($db->error('CALL delta_load.sync()'), qr/division by zero/, 'a batch fails');
$db->sql('TRUNCATE moves');
$origin->sql('UPDATE s SET v = 6 WHERE id = 7');
$db->gives("SELECT delta_load.pending('batched')", 5, 'its keys are still pending');
$db->loads_same('batched', 'origin.s', 'and a run takes them together with newer ones');
$db->sql("SELECT delta_load.drop_load('batched')");

$db->sql('CREATE TABLE picky (id int PRIMARY KEY, v int CHECK (v >= 0))');
$db->define('picky', 'origin.s', "publication => 'changes', max_rejects => 5");
$db->load('picky');
$origin->sql('UPDATE s SET v = id - 2');
is($db->load('picky'), 'loaded +0 ~6 -0', 'bad rows are set aside');
$origin->sql('DELETE FROM s WHERE id = 0; UPDATE s SET v = 0 WHERE id = 1');
$db->loads_same('picky', 'origin.s', 'until the source mends them');
$db->gives("SELECT count(*), bool_and(fresh_as_of > now() - interval '1 min') FROM delta_load.status "
      . 'WHERE NOT EXISTS (SELECT FROM delta_load.rejects)', '1|t', 'and the load is fresh');

done_testing();
