#!/usr/bin/perl
# The life of a logical load's replication slot: it is made late, holds little, and never outlasts its loads unnoticed.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $origin = Remote->launch('origin', extension => 0,
    conf => [ 'wal_level = logical', 'max_replication_slots = 3', 'autovacuum = off' ]);
my $db      = Remote->launch('db');
my $logical = "delta_type => 'logical', publication => 'changes'";
my $slots   = 'SELECT count(*) FROM pg_replication_slots';

$origin->sql(<<~'SQL');
    CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1);
    CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1);
    CREATE PUBLICATION changes FOR TABLE a, b;
    CREATE ROLE plain LOGIN; GRANT SELECT ON a, b TO plain;
    CREATE TABLE elsewhere (n int);
    SQL

sub attach () {
    $db->attach('origin', $origin);
    $db->borrow('origin', 'a', 'b');
    return;
}

sub start_load ($name, $options = '') {
    $db->sql("DROP TABLE IF EXISTS $name; " . Remote::definition($name, "origin.$name", "$logical$options") . '; CALL delta_load.sync()');
    return;
}

sub warnings_of ($sql) {
    my ($status, undef, $messages) = $db->attempt("SET client_min_messages = warning; $sql");

    return $status ? "failed: $messages" : $messages;
}

attach();
my $define = Remote::definition('a', 'origin.a', $logical);

subtest 'a definition names what the source lacks' => sub {
    $db->sql('CREATE TABLE near (id int PRIMARY KEY); CREATE PUBLICATION changes FOR TABLE near');
    $db->attach('itself', $db);
    $db->borrow('itself', 'near');
    $db->refuses(Remote::definition('a', 'itself.near', $logical), qr/ALTER SYSTEM SET wal_level/, 'wal_level');
    $db->attach('humble', $origin, mapping => { user => 'plain' });
    $db->borrow('humble', 'a');
    $db->refuses(Remote::definition('a', 'humble.a', $logical), qr/ALTER ROLE plain REPLICATION/, 'the right');
    $origin->sql("SELECT pg_create_physical_replication_slot('other' || n) FROM generate_series(1, 3) n");
    $db->refuses($define, qr/no free replication slot.*raise max_replication_slots/s, 'a free slot');
    $origin->sql('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
};

subtest 'what is rolled back leaves no slot' => sub {
    my $run = "SELECT delta_load.run('a')";

    $db->sql("BEGIN; $define; $run; ROLLBACK");
    $origin->gives($slots, 0, 'a transaction');
    $db->sql("BEGIN; SAVEPOINT s; $define; $run; ROLLBACK TO s; COMMIT");
    $origin->gives($slots, 0, 'a savepoint');
    $db->refuses("BEGIN; $define; $run; PREPARE TRANSACTION 'p'", qr/cannot PREPARE/, 'PREPARE is refused');
    $origin->gives($slots, 0, 'and leaves none');

    my $session = $db->session;
    $session->sql("BEGIN; $define; $run");
    $origin->gives($slots, 1, 'the first run makes the slot');
    $db->sql('SELECT pg_terminate_backend(' . $session->pid . ', 10000)');
    $session->quit;
    $origin->gives($slots, 0, 'a terminated session takes it back');
};

subtest 'a new slot waits for open transactions' => sub {
    my ($writer, $session) = ($origin->session, $db->session);
    my $waits = Remote::visitors("wait_event = 'transactionid'");

    $writer->sql('BEGIN; INSERT INTO a VALUES (2)');
    $db->sql($define);
    $session->start("SELECT delta_load.run('a')");
    $origin->wait_for($waits, 1);
    $db->sql('SELECT pg_cancel_backend(' . $session->pid . ')');
    like(($session->result)[1], qr/waits for the open transactions.*process ${\ $writer->pid}.*canceling/s,
        'it says so, and can be cancelled');
    $origin->gives($slots, 0, 'which leaves no slot');

    $session->start("SELECT delta_load.run('a')");
    $origin->wait_for($waits, 1);
    $writer->sql('COMMIT');
    $session->result;
    $db->same('origin.a', 'a', 'the first load has what it waited for');
    $_->quit for $writer, $session;
};

subtest 'status shows the WAL that is held' => sub {
    my $status = "SELECT state, wal_held > 1000000, reason FROM delta_load.status";

    is($db->sql('SELECT slot_name FROM delta_load.status'), $origin->sql('SELECT slot_name FROM pg_replication_slots'), 'name');
    $origin->configure('max_slot_wal_keep_size', '64MB');
    $origin->sql('INSERT INTO elsewhere VALUES (1); SELECT pg_switch_wal();' x 3);
    $db->sql('ALTER TABLE a ADD CONSTRAINT small CHECK (id < 3)');
    $origin->sql('INSERT INTO a VALUES (3)');
    $db->attempt('CALL delta_load.sync()');
    like($db->sql($status), qr/^failing\|t\|.*slot "delta_load_\w+" holds \d+ MB of WAL/, 'also when runs fail');

    $db->sql('ALTER TABLE a DROP CONSTRAINT small; CALL delta_load.sync()');
    $origin->sql('CHECKPOINT');
    $db->sql('CALL delta_load.sync()');
    $db->gives($status, 'ok|f|', 'idle runs free it');
    $origin->gives('SELECT pg_current_wal_lsn() - restart_lsn < 1000000 FROM pg_replication_slots', 't', 'on the source too');
    $db->gives("BEGIN; SELECT FROM delta_load.run('a'); SELECT txid_current_if_assigned() IS NULL", 't', 'and then write nothing');
    like($db->sql("BEGIN; UPDATE delta_load.loads SET active = false; $status"), qr/^paused.*holds .* of WAL/, 'a pause is pointed out');
    $db->sql('UPDATE delta_load.loads SET active = false');
    $origin->sql('INSERT INTO elsewhere VALUES (1); SELECT pg_switch_wal()');
    like($db->sql("CALL delta_load.sync(); $status"), qr/^paused\|t\|.*holds \d+ MB/, 'and sync goes on measuring');
    $db->sql('UPDATE delta_load.loads SET active = true');
};

subtest 'groups' => sub {
    $db->sql("UPDATE delta_load.loads SET load_group = 'one'");
    start_load('b', ", load_group => 'one'");
    $origin->gives($slots, 1, 'the members share a slot');
    $origin->sql('INSERT INTO a VALUES (4); INSERT INTO b VALUES (4)');
    $db->sql("UPDATE delta_load.loads SET load_group = 'two'; CALL delta_load.sync()");
    $db->gives("SELECT string_agg(state, ',') FROM delta_load.status", 'ok,ok', 'a renamed group needs no reload');
    $db->same("origin.$_", $_, "$_ has lost nothing") for qw(a b);
    $db->sql("SELECT delta_load.drop_load('b')");
    $origin->gives($slots, 1, 'the slot stays for the last member');

    start_load('b');
    $origin->gives($slots, 2, 'a load outside has its own');
    $db->sql("UPDATE delta_load.loads SET load_group = 'two' WHERE name = 'b'");
    $origin->gives($slots, 1, 'and gives it up as it joins');
    $db->gives("SELECT state FROM delta_load.status WHERE name = 'b'", 'needs reload', 'which takes a reload');
    $db->sql("BEGIN; DELETE FROM delta_load.loads; ROLLBACK; BEGIN; SAVEPOINT s; DELETE FROM delta_load.loads; ROLLBACK TO s; COMMIT");
    $origin->gives($slots, 1, 'a drop that is rolled back keeps the slot');
    $db->sql('DELETE FROM delta_load.loads');
    $origin->gives($slots, 0, 'the last member takes it along');
};

subtest 'a slot that outlives all its readers' => sub {
    start_load('a', ", load_group => 'one'");
    $origin->sql('INSERT INTO b VALUES (5); CREATE PUBLICATION later FOR TABLE b; INSERT INTO b VALUES (6)');
    $db->sql('DROP TABLE b');
    $db->define('b', 'origin.b', "delta_type => 'logical', publication => 'later', load_group => 'one'");
    $db->sql('DROP TABLE a');
    $db->loads_same('b', 'origin.b', 'serves a publication that is younger than its log');
    $origin->sql('INSERT INTO b VALUES (7)');
    $db->loads_same('b', 'origin.b', 'and its later changes');
    $db->sql('DROP TABLE b');
};

subtest 'two owners share no slot' => sub {
    my $sharing = "SELECT count(DISTINCT slot_name), string_agg(state, ',' ORDER BY name) FROM delta_load.status";

    start_load($_, ", load_group => 'one'") for qw(a b);
    $db->sql("CREATE ROLE ann SUPERUSER; UPDATE delta_load.loads SET load_group = NULL, owner = 'ann'; CALL delta_load.sync()");
    $db->gives($sharing, '1|ok,ok', 'loads that change hands together keep theirs');
    $db->sql("UPDATE delta_load.loads SET owner = current_user::regrole WHERE name = 'a'");
    $db->gives($sharing, '1|needs reload,ok', 'one that does so alone leaves it');
    $origin->sql('INSERT INTO a VALUES (8); INSERT INTO b VALUES (8)');
    $db->gives("UPDATE delta_load.loads SET enable_reload = true; CALL delta_load.sync(); $sharing", '2|ok,ok', 'and gets its own');
    $db->same("origin.$_", $_, "$_ has lost nothing") for qw(a b);
    $db->sql('DROP TABLE a, b');
};

subtest 'every way of dropping a load drops its slot' => sub {
    for my $case (
        ['DROP TABLE a'],
        ["UPDATE delta_load.loads SET delta_type = 'full', publication = NULL; DROP TABLE a"],
        [ 'DROP FOREIGN TABLE origin.a',       sub { $db->borrow('origin', 'a') } ],
        [ 'DROP SERVER origin CASCADE',        sub { $db->sql('DROP SCHEMA origin'); attach() } ],
        [ 'DROP EXTENSION delta_load CASCADE', sub { $db->sql('CREATE EXTENSION delta_load') } ])
    {
        my ($sql, $mend) = @$case;

        start_load('a');
        is(warnings_of($sql) . $origin->sql($slots), '0', $sql);
        $mend->() if $mend;
    }
};

subtest 'a slot that cannot be dropped is named' => sub {
    my $statement = qr/WARNING.*could not drop.*(SELECT pg_drop_replication_slot\('delta_load_\w+'\))/s;

    for my $sql (
        "BEGIN; SELECT delta_load.drop_load('a'); PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'",
        "ALTER SERVER origin OPTIONS (SET dbname 'absent'); SELECT delta_load.drop_load('a')")
    {
        start_load('a');
        my ($fix) = warnings_of($sql) =~ $statement;
        $origin->sql($fix) if ok($fix, $sql);
        $origin->gives($slots, 0, 'the statement of the warning drops it');
    }
};

done_testing();
