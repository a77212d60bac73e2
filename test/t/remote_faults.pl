#!/usr/bin/perl
# A dead, slow or locked source: a clear error or a prompt cancel, the position kept, and nothing left open.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Remote::Relay;
use Test::More;

my $origin = Remote->launch('origin', extension => 0);
my $db     = Remote->launch('db');
my $run    = "SELECT delta_load.run('copy')";

# Row 5000 of the view waits for an advisory lock, or fails, long after the first rows have been sent.
$origin->sql(<<~'SQL');
    CREATE TABLE items (id int PRIMARY KEY, v text);
    INSERT INTO items VALUES (1, 'a');
    CREATE FUNCTION gate(id int, v text) RETURNS text STABLE LANGUAGE plpgsql AS $$
    BEGIN
        IF v = 'poison' THEN
            RAISE 'no good' USING ERRCODE = 'XY123', DETAIL = 'Some detail.', HINT = 'Some hint.';
        END IF;
        IF id = 5000 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
        RETURN v;
    END $$;
    CREATE VIEW gated AS SELECT id, gate(id, v) AS v FROM items;
    SQL
$db->attach('origin', $origin);
$db->borrow('origin', 'gated');
$db->sql('CREATE TABLE nearby AS SELECT 1 AS id');
$db->define('copy', 'origin.gated', "delta_column => 'id', write_mode => 'append'");
$db->define('other', 'nearby');
$db->load('copy');
$origin->sql("INSERT INTO items SELECT g, repeat('x', 100) FROM generate_series(2, 6000) g");

# It stays connected throughout, so that its exit cannot hide a leak.
my $caller = $db->session;
my $holder = $origin->session;
$caller->sql('\set VERBOSITY verbose');

sub fails_cleanly ($pattern, $title) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    like(($caller->result)[1], $pattern, $title);
    $db->gives("SELECT mark, (SELECT count(*) FROM copy) FROM delta_load.status WHERE name = 'copy'",
        '1|1', 'position and target are as before');
    return;
}

sub nothing_left () {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $origin->eventually(Remote::visitors(), 0, 'no connection is left');
}

sub start_and_block ($session = $caller) {
    $session->start($run);
    $origin->wait_for(Remote::visitors("wait_event_type = 'Lock'"), 1);
    return;
}

subtest 'a locked table' => sub {
    $holder->sql('BEGIN; LOCK TABLE items');
    start_and_block();
    is($db->load('other'), 'loaded +1 ~0 -0', 'other loads go on');
    $db->sql('SELECT pg_cancel_backend(' . $caller->pid . ')');
    fails_cleanly(qr/57014: .*user request/, 'cancel');
    nothing_left();

    $caller->start("SET statement_timeout = 200; $run; RESET statement_timeout");
    fails_cleanly(qr/57014: .*statement timeout/, 'statement_timeout');
    nothing_left();

    my $doomed = $db->session;
    start_and_block($doomed);
    $db->sql('SELECT pg_terminate_backend(' . $doomed->pid . ')');
    $doomed->quit;
    nothing_left();
    $holder->sql('ROLLBACK');
};

subtest 'halfway through the rows' => sub {
    $holder->sql('SELECT pg_advisory_lock(1)');
    start_and_block();
    $db->sql('SELECT pg_cancel_backend(' . $caller->pid . ')');
    fails_cleanly(qr/57014/, 'cancel');
    nothing_left();

    start_and_block();
    $origin->sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'delta_load'");
    fails_cleanly(qr/57P01: .*server "origin"/s, 'the remote session is terminated');

    start_and_block();
    $origin->stop('immediate');
    fails_cleanly(qr/08006: connection to server "origin" failed/, 'the source crashes');
    $holder->quit;
};

subtest 'a server that is down' => sub {
    $caller->start($run);
    fails_cleanly(qr/08001: could not connect to server "origin".*load "copy"/s, 'the error names server and load');
    $db->sql('INSERT INTO nearby VALUES (2)');
    $db->refuses('CALL delta_load.sync()', qr/"copy"|"origin"/, 'sync reports it');
    $db->gives('SELECT name, state FROM delta_load.status ORDER BY 1', "copy|failing\nother|ok", 'status shows it');
    $db->same('nearby', 'other', 'other loads go on');
    is(
        $db->error(
            "UPDATE delta_load.loads SET active = false WHERE name = 'copy'; UPDATE delta_load.loads SET active = true"
        ),
        '',
        'the load can be paused');
    $origin->start;
};

subtest 'a server that never answers' => sub {
    my $silent = Remote::Relay::listener();

    $db->sql("ALTER SERVER origin OPTIONS (SET host '127.0.0.1', SET port '" . $silent->sockport . "')");
    $caller->start("SET statement_timeout = 200; $run; RESET statement_timeout");
    fails_cleanly(qr/57014/, 'statement_timeout');
    $db->sql("ALTER SERVER origin OPTIONS (ADD connect_timeout '1')");
    $caller->start($run);
    fails_cleanly(qr/08001: .*connect_timeout/s, 'connect_timeout');
    $db->sql( 'ALTER SERVER origin OPTIONS (DROP connect_timeout, SET host \''
            . $origin->host
            . "', SET port '"
            . $origin->port
            . "')");
};

subtest 'errors' => sub {
    $origin->sql("UPDATE items SET v = 'poison' WHERE id = 5000");
    $caller->start($run);
    fails_cleanly(qr/XY123: no good\nDETAIL:  Some detail.\nHINT:  Some hint.\nCONTEXT: .*gate.*server "origin"/s,
        'a remote error keeps its fields');
    nothing_left();
    $origin->sql("UPDATE items SET v = 'fine' WHERE id = 5000");

    # More failures than the source has connections.
    $db->sql('ALTER TABLE copy ADD CONSTRAINT small CHECK (id < 3)');
    $caller->sql(<<~'SQL');
        BEGIN;
        DO $$ BEGIN
            FOR i IN 1..40 LOOP
                BEGIN PERFORM delta_load.run('copy'); EXCEPTION WHEN check_violation THEN NULL; END;
            END LOOP;
        END $$
        SQL
    nothing_left();
    $caller->sql('COMMIT; ALTER TABLE copy DROP CONSTRAINT small');

    $caller->start("BEGIN; DROP USER MAPPING FOR PUBLIC SERVER origin; $run; ROLLBACK");
    fails_cleanly(qr/42704: user mapping not found/, 'the user mapping is gone');
};

subtest 'recovery' => sub {
    $db->sql(<<~'SQL');
        CREATE FUNCTION stumble() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            BEGIN PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN NULL; END;
            RETURN NEW;
        END $$;
        CREATE TRIGGER stumble BEFORE INSERT ON copy FOR EACH ROW EXECUTE FUNCTION stumble();
        SQL
    $caller->sql("BEGIN; $run; SELECT delta_load.pending('copy'); SELECT delta_load.explain('copy')");
    $origin->eventually(Remote::visitors("state <> 'idle'"), 0, 'no transaction is left');
    $caller->sql('SELECT delta_load.disconnect()');
    nothing_left();
    $caller->sql("PREPARE TRANSACTION 'run'; COMMIT PREPARED 'run'");
    $db->same('origin.gated', 'copy',
        'each row arrives once, past errors that a trigger catches, in a prepared transaction');
};

$caller->quit;
done_testing;
