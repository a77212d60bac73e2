#!/usr/bin/perl
# Trigger loads across servers are exactly-once, without two-phase commit.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $origin = Remote->launch('origin', extension => 0);
my $db     = Remote->launch('db');
my $domain = 'CREATE DOMAIN amount AS int NOT NULL';

$origin->sql(<<~"SQL");
    $domain;
    CREATE ROLE reader LOGIN;
    CREATE TABLE items (id int PRIMARY KEY, v amount);
    INSERT INTO items SELECT g, 0 FROM generate_series(1, 100) g;
    GRANT SELECT ON items TO reader;
    SQL
$db->sql($domain);
$db->attach('origin', $origin, mapping => { user => 'reader' });
$db->borrow('origin', 'items');

subtest 'setting up' => sub {
    my $define = Remote::definition('copy', 'origin.items', "delta_type => 'trigger'");

    $db->refuses($define, qr/CREATE EXTENSION .*delta_load\.track\('public\.items'\)/s, 'the error gives the commands');
    $origin->sql('CREATE EXTENSION delta_load; GRANT USAGE ON SCHEMA delta_load TO reader');
    $db->refuses($define, qr/delta_load\.track\('public\.items'\)/, 'also when only track is missing');
    $origin->sql("SELECT delta_load.track('items')");
    $db->define('copy', 'origin.items');
    $db->gives('SELECT delta_type, key_columns FROM delta_load.loads', 'trigger|{id}',
        'a tracked source is recognized');
    $db->loads_same('copy', 'origin.items', 'first load');
    $origin->sql('CREATE VIEW listed AS TABLE items; GRANT SELECT ON listed TO reader');
    $db->borrow('origin', 'listed');
    $db->refuses(Remote::definition('listed', 'origin.listed', "delta_type => 'trigger'"),
        qr/a view on another server.*mirror them first/s, 'a view is not');
    $origin->sql('DROP VIEW listed');
};

# A log shows what a merge would hide: a change that is delivered twice.
$db->define('journal', 'origin.items', "write_mode => 'append', skip_initial_load => true");
$db->load('journal');

my $shadow  = $origin->sql('SELECT shadow_table FROM delta_load.tracked');
my $changes = 0;

sub change () {
    $changes++;
    $origin->sql("UPDATE items SET v = $changes WHERE id = $changes");
    return;
}

sub each_once ($title) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $db->loads_same('journal', "SELECT g, g AS v FROM generate_series(1, $changes) g", $title);
}

subtest 'rollbacks and crashes' => sub {
    my $run = "SELECT delta_load.run('journal')";

    change();
    $db->gives("SELECT key, operation FROM delta_load.changes('journal')", '{"id": 1}|update', 'changes');
    $db->sql("BEGIN; $run; $run; $run; ROLLBACK");
    each_once('runs that are rolled back');

    change();
    $db->sql("BEGIN; SAVEPOINT s; $run; $run; ROLLBACK TO s; $run; $run; COMMIT");
    each_once('to a savepoint');

    change();
    $db->sql("BEGIN; $run; $run; PREPARE TRANSACTION 'run'");
    $db->sql("ROLLBACK PREPARED 'run'");
    each_once('after being prepared');

    change();
    my $caller = $db->session;
    $caller->sql("BEGIN; $run; $run");
    $db->crash;
    $caller->quit;
    each_once('the reader crashes before its commit');

    change();
    $db->sql($run);
    $db->crash;
    each_once('or after it');

    # The source is told of the first run by the second, before the first one's commit is on disk.
    change();
    $db->configure('wal_writer_delay', '10s');
    $db->sql("SET synchronous_commit = off; $run; SELECT delta_load.run('copy'); SELECT delta_load.run('copy'); $run");
    $db->crash;
    each_once('or loses an asynchronous commit');

    change();
    $caller = $db->session;
    $caller->sql("BEGIN; $run");
    $origin->crash;
    $caller->sql('COMMIT');
    $caller->quit;
    each_once('the source crashes before the reader commits');

    my $writer = $origin->session;
    $writer->sql('BEGIN; UPDATE items SET v = -1 WHERE id = 99');
    change();
    each_once('an open writer is not waited for');
    $origin->stop('immediate');
    $writer->quit;
    $db->refuses($run, qr/08001/, 'the source is down');
    $origin->start;
    change();
    each_once('and has lost that writer');

    $changes++;
    $origin->sql("BEGIN; UPDATE items SET v = $changes WHERE id = $changes; PREPARE TRANSACTION 'late'");
    change();
    $db->load('journal') for 1 .. 2;
    $origin->sql("COMMIT PREPARED 'late'");
    each_once('a late commit');
    $db->gives('SELECT name FROM delta_load.loads WHERE need_reload', '', 'none of it raises doubt');
};

subtest 'trimming' => sub {
    $db->load($_) for qw(copy copy journal journal);
    $origin->gives('SELECT cardinality(readers), changes_behind FROM delta_load.tracked',
        '2|{0,0}', 'tracked lists the remote readers');
    like($origin->sql('SELECT readers FROM delta_load.tracked'), qr/journal/, 'by name');

    change();
    $db->load('journal') for 1 .. 2;
    $origin->gives("SELECT count(*) > 0 FROM $shadow", 't', 'the shadow keeps what one reader lacks');
    $db->sql("BEGIN; SELECT delta_load.run('copy'); SELECT delta_load.run('copy'); ROLLBACK");
    $origin->gives("SELECT count(*) > 0 FROM $shadow", 't', 'or has not committed');
    $db->loads_same('copy', 'origin.items', 'the slow reader misses nothing');
    $db->load('copy');
    $origin->gives("SELECT count(*) FROM $shadow", 0, 'then it empties');

    $db->sql("BEGIN; SELECT delta_load.drop_load('journal'); ROLLBACK");
    change();
    $db->load('copy') for 1 .. 2;
    $db->load('journal');
    $db->gives(
        "SELECT need_reload OR $changes IN (SELECT id FROM journal) FROM delta_load.loads WHERE name = 'journal'",
        't', 'a drop_load that is rolled back loses nothing in silence');
    $db->sql("SELECT delta_load.drop_load('journal')");
    $origin->gives('SELECT cardinality(readers) FROM delta_load.tracked', 1, 'a dropped load is no reader');
};

subtest 'scheduled' => sub {
    $db->sql("UPDATE delta_load.loads SET schedule = '100 ms'; SELECT delta_load.start_worker()");
    change();
    $db->eventually_same('origin.items', 'copy', 'a background worker loads');
    $origin->eventually("SELECT count(*) FROM $shadow", 0, 'and lets the source trim');
    $db->sql('SELECT delta_load.stop_worker(); UPDATE delta_load.loads SET schedule = NULL');
};

subtest 'a key that ignores case' => sub {
    my $collation = "CREATE COLLATION blind (provider = icu, locale = '\@colStrength=secondary', deterministic = false)";

    plan skip_all => 'needs ICU' if $origin->error($collation);
    $db->sql($collation);
    $origin->sql(<<~'SQL');
        CREATE TABLE people (name text COLLATE blind PRIMARY KEY);
        GRANT SELECT ON people TO reader;
        SELECT delta_load.track('people');
        SQL
    $db->borrow('origin', 'people');
    $db->define('people', 'origin.people');
    $db->define('arrivals', 'origin.people', "write_mode => 'append'");
    $db->load($_) for qw(people arrivals);
    $origin->sql("INSERT INTO people VALUES ('Ann'); UPDATE people SET name = 'ANN'");
    $db->loads_same($_, 'origin.people', "two spellings are one key in $_") for qw(people arrivals);
    $db->sql('DROP TABLE people, arrivals');
    $origin->sql('DROP TABLE people');
};

subtest 'dropping the foreign table' => sub {
    my $readers = "SELECT cardinality(readers) FROM delta_load.tracked WHERE source = 'notes'::regclass";
    my $set_up  = sub ($server) {
        $db->attach($server, $origin);
        $db->borrow($server, 'notes');
        $db->define('notes', "$server.notes");
        $db->load('notes');
    };

    $origin->sql("CREATE TABLE notes (id int PRIMARY KEY); SELECT delta_load.track('notes')");
    $set_up->('one');
    $db->sql('BEGIN; DROP FOREIGN TABLE one.notes; ROLLBACK');
    $db->sql('BEGIN; SAVEPOINT s; DROP FOREIGN TABLE one.notes; ROLLBACK TO s; COMMIT');
    $origin->gives($readers, 1, 'a rollback keeps the reader');
    $db->sql('DROP FOREIGN TABLE one.notes');
    $origin->gives($readers, 0, 'a commit releases it');

    $set_up->('two');
    $db->sql('DROP SERVER two CASCADE');
    $origin->gives($readers, 0, 'also with the server');

    $set_up->('three');
    $db->sql('DROP SCHEMA three CASCADE');
    $origin->gives($readers, 0, 'or the schema');

    $set_up->('four');
    my (undef, undef, $messages) = $db->attempt('DROP USER MAPPING FOR PUBLIC SERVER four; DROP FOREIGN TABLE four.notes');
    like($messages, qr/WARNING.*untrack/s, 'without a user mapping, a warning says what to do');
    my ($id) = $messages =~ /reader is ([-\w]+)/;

    $set_up->('five');
    $origin->gives("SELECT count(DISTINCT r) FROM delta_load.tracked, unnest(readers) r WHERE r ~ '^notes'",
        2, 'the successor has another name');
    $origin->sql("SELECT delta_load.untrack('notes', '$id'); INSERT INTO notes VALUES (1)");
    $db->load('notes');
    $db->gives("SELECT state FROM delta_load.status WHERE name = 'notes'", 'ok', 'and outlives the old reader');

    $db->sql(<<~'SQL');
        DROP TABLE notes;
        CREATE TABLE shards (id int NOT NULL) PARTITION BY RANGE (id);
        ALTER TABLE shards ATTACH PARTITION five.notes DEFAULT;
        SQL
    $db->define('notes', 'shards', "delta_type => 'trigger'");
    $db->load('notes');
    my $detach = 'ALTER TABLE shards DETACH PARTITION five.notes';
    my $attach = 'ALTER TABLE shards ATTACH PARTITION five.notes DEFAULT';

    $db->sql("BEGIN; $detach; $attach; COMMIT");
    $origin->gives($readers, 1, 'a foreign partition that returns at once keeps its reader');
    $db->sql($detach);
    $origin->gives($readers, 0, 'one that stays away does not');
    $db->sql("$attach; SELECT delta_load.run('notes', reload => true); DROP TABLE shards");
    $origin->gives($readers, 0, 'nor one that is dropped');
    $origin->sql('DROP TABLE notes');
};

subtest 'kinds of change' => sub {
    $db->define('small', 'origin.items', "filter => 'v < 50', batch_size => 7");
    $db->sql("CALL delta_load.sync('small')");
    $origin->sql(
        'DELETE FROM items WHERE id > 90; UPDATE items SET id = -id WHERE id < 4; UPDATE items SET v = 60 WHERE id > 70'
    );
    is($db->load('copy'), 'loaded +3 ~20 -13', 'deletes and changed keys, beside a NOT NULL domain');
    $db->sql("CALL delta_load.sync('small')");
    $db->same('SELECT * FROM origin.items WHERE v < 50', 'small', 'rows that leave the filter go, in batches');
    $origin->sql('TRUNCATE items; INSERT INTO items VALUES (1, 1)');
    $db->loads_same('copy', 'origin.items', 'TRUNCATE');

    $origin->sql(
        "SELECT delta_load.untrack('items'); INSERT INTO items VALUES (2, 2); SELECT delta_load.track('items')");
    $db->attempt("SELECT delta_load.run('copy')");
    $db->gives("SELECT need_reload FROM delta_load.loads WHERE name = 'copy'", 't', 'a gap in the capture is noticed');
    $db->sql("SELECT delta_load.run('copy', reload => true)");
    $origin->sql('INSERT INTO items VALUES (3, 3)');
    $db->loads_same('copy', 'origin.items', 'and a reload mends it');

    $origin->stop;
    my ($status, undef, $messages) = $db->attempt("SELECT delta_load.drop_load('copy')");
    is($status, 0, 'a load can be dropped while its source is down');
    like($messages, qr/WARNING.*untrack/s, 'with a word on what is left there');
};

done_testing;
