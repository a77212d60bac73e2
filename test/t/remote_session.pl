#!/usr/bin/perl
# The session on the source: the defaults of its role, hosts that do not answer, and cancel requests.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Remote::Relay;
use Test::More;

my $origin = Remote->launch('origin');
my $db     = Remote->launch('db');

$origin->sql(<<~'SQL');
    CREATE TABLE items (id int PRIMARY KEY, v text);
    INSERT INTO items VALUES (1, 'a');
    CREATE TABLE "back\slash's $1" AS SELECT 'x\y''$1' AS id;
    CREATE VIEW limits AS SELECT name, setting FROM pg_settings
        WHERE name IN ('statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout');
    CREATE VIEW slow AS SELECT id FROM items, pg_sleep(0.6);
    SELECT delta_load.track('items');
    CREATE ROLE reader LOGIN;
    GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
    GRANT USAGE ON SCHEMA delta_load TO reader;
    SQL
$db->attach('origin', $origin, mapping => { user => 'reader' });
$db->sql('IMPORT FOREIGN SCHEMA public FROM SERVER origin INTO origin');

sub defaults (%settings) {
    $origin->sql(join ';', 'ALTER ROLE reader RESET ALL', map { "ALTER ROLE reader SET $_ = '$settings{$_}'" } keys %settings);
    return;
}

sub reach ($hosts, $ports) {
    $db->sql("ALTER SERVER origin OPTIONS (SET host '" . join(',', @$hosts) . "', SET port '" . join(',', @$ports) . "')");
    return;
}

subtest 'limits of the role' => sub {
    defaults(
        map { $_ => '500ms' } qw(statement_timeout lock_timeout idle_in_transaction_session_timeout),
        $origin->sql(q{SELECT name FROM limits WHERE name = 'transaction_timeout'}) || ());
    $db->define($_, "origin.$_", "delta_type => 'full'") for qw(limits slow);
    $db->load('limits');
    $db->gives('SELECT DISTINCT setting FROM limits', 0, 'none holds for the read');
    is($db->load('slow'), 'loaded +1 ~0 -0', 'which may take longer');
};

subtest 'transaction modes and parsing' => sub {
    defaults(
        default_transaction_read_only  => 'on',
        default_transaction_isolation  => 'serializable',
        default_transaction_deferrable => 'on',
        standard_conforming_strings    => 'off',
        backslash_quote                => 'off',
        exit_on_error                  => 'on');

    # A deferrable reader would wait for this transaction.
    my $writer = $origin->session;
    $writer->sql('BEGIN ISOLATION LEVEL SERIALIZABLE; CREATE TABLE unrelated AS SELECT 1');
    $db->define('changes', 'origin.items', "delta_type => 'trigger'");
    $db->sql(q{CALL delta_load.sync('changes')});
    $origin->sql(q{INSERT INTO items VALUES (2, 'b')});
    $db->sql(q{CALL delta_load.sync('changes')});
    $db->gives('SELECT count(*) FROM changes', 2, 'a trigger load subscribes');
    $origin->gives('SELECT changes_behind FROM delta_load.tracked', '{0}', 'and acknowledges');
    $db->sql(q{SELECT delta_load.drop_load('changes')});
    $origin->gives('SELECT count(*) FROM delta_load.capture_reader', 0, 'and leaves');
    $writer->quit;

    $db->define('odd', q{origin."back\slash''s $1"}, "delta_column => 'id'");
    is($db->load('odd'), 'loaded +1 ~0 -0', 'backslashes, quotes and dollars in a name');
    is($db->load('odd'), 'idle +0 ~0 -0',   'and in a mark');
};

subtest 'idle_session_timeout' => sub {
    defaults(idle_session_timeout => '200ms');

    # The second shard's session is idle while the first one's row is read.
    $db->attach('second', $origin, mapping => { user => 'reader' });
    $db->sql(<<~'SQL');
        CREATE TABLE shards (id int) PARTITION BY LIST (id);
        CREATE FOREIGN TABLE shard_1 PARTITION OF shards FOR VALUES IN (1, 2) SERVER origin OPTIONS (table_name 'slow');
        CREATE FOREIGN TABLE shard_2 PARTITION OF shards DEFAULT SERVER second OPTIONS (table_name 'slow');
        SQL
    $db->define('gathered', 'shards', "delta_type => 'full', write_mode => 'replace'");
    like($db->log_during(sub { is($db->load('gathered'), 'loaded +4 ~0 -0', 'the run connects again') }),
        qr/idle-session timeout/, 'after the source has ended a session');
    defaults();
};

$db->define('copy', 'origin.items', "delta_column => 'id'");

subtest 'several hosts' => sub {
    my $silent  = Remote::Relay::listener();
    my $nowhere = PostgreSQL::Test::Utils::tempdir_short();

    $db->sql(q{ALTER SERVER origin OPTIONS (ADD connect_timeout '1')});
    reach([ $nowhere, '127.0.0.1', $origin->host ], [ $origin->port, $silent->sockport, $origin->port ]);
    is($db->load('copy'), 'loaded +2 ~0 -0', 'the third is tried after one that is down and one that is silent');

    $db->sql(q{ALTER SERVER origin OPTIONS (ADD target_session_attrs 'standby')});
    $db->refuses(q{SELECT delta_load.run('copy')}, qr/08001: .*not in hot standby mode/s, 'target_session_attrs still holds');
    $db->sql('ALTER SERVER origin OPTIONS (DROP connect_timeout, DROP target_session_attrs)');
    $db->refuses(q{SET statement_timeout = 200; SELECT delta_load.run('copy')}, qr/57014/, 'the wait obeys cancel');
};

subtest 'a server that needs a cancel request' => sub {
    my $holder = $origin->session;
    my $caller = $db->session;
    my $cancel = sub {
        $caller->start(q{SELECT delta_load.run('copy')});
        $origin->wait_for(Remote::visitors("wait_event_type = 'Lock'"), 1);
        $db->sql('SELECT pg_cancel_backend(' . $caller->pid . ')');
        return ($caller->result)[1];
    };

    # Without this function, the source seems to lack client_connection_check_interval.
    $origin->sql('REVOKE EXECUTE ON FUNCTION set_config FROM PUBLIC');
    $holder->sql('BEGIN; LOCK TABLE items');
    reach([ $origin->host ], [ $origin->port ]);
    like($cancel->(), qr/user request/, 'the run is cancelled');
    $origin->eventually(Remote::visitors(), 0, 'and so is its statement on the source');

    # The relay serves one connection at a time, so the request is never answered.
    my $relay = Remote::Relay->new($origin);
    reach(['127.0.0.1'], [ $relay->port ]);
    like($cancel->(), qr/user request/, 'a request that gets no answer does not hold up the cancel');
    $_->quit for $holder, $caller;
};

done_testing;
