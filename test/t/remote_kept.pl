#!/usr/bin/perl
# Connections that are kept between runs: who may use them, when they go, and how few messages a run needs.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $origin = Remote->launch('origin', conf => [ 'log_statement = all', 'log_connections = on' ]);
my $db     = Remote->launch('db');

$origin->sql(<<~'SQL');
    CREATE TABLE items (id serial PRIMARY KEY, at timestamptz DEFAULT now() - interval '1 day');
    INSERT INTO items DEFAULT VALUES;
    SQL
$db->attach('origin', $origin);
$db->borrow('origin', 'items');
$db->define('by_time', 'origin.items', "delta_column => 'at'");

my $caller = $db->session;
my $run    = "SELECT status FROM delta_load.run('by_time')";

# Returns the logins and the messages that the source sees while the caller runs some SQL.
sub traffic ($sql) {
    my $log = $origin->log_during(sub { $caller->sql($sql) });
    return map { scalar(() = $log =~ /$_/g) } qr/connection authorized/, qr/LOG:  statement:/;
}

sub logins ($sql = $run) { return (traffic($sql))[0] }

subtest 'between runs' => sub {
    is(logins(), 1, 'the first run logs in');
    is(logins(), 0, 'the second does not');
    $origin->gives(Remote::visitors("state = 'idle' AND backend_xmin IS NULL"), 1, 'the session is in no transaction');

    $origin->sql(q{INSERT INTO items (at) VALUES (now() - interval '1 hour')});
    $db->define('by_id', 'origin.items', "delta_column => 'id'");
    $db->load($_) for qw(by_time by_id);
    $db->gives('SELECT count(mark), count(held_by) FROM delta_load.status', '2|0', 'and holds back no mark');
    is($caller->sql('SELECT delta_load.disconnect()'), 1, 'disconnect closes it');
    $origin->eventually(Remote::visitors(), 0, 'as the source sees');
};

subtest 'changed definitions' => sub {
    $caller->sql($run);
    $db->sql(q{ALTER SERVER origin OPTIONS (ADD keep_connections 'off')});
    is(logins("$run; $run"), 2, 'keep_connections is obeyed');
    $origin->eventually(Remote::visitors(), 0, 'and the earlier connection is closed');
    $db->sql('ALTER SERVER origin OPTIONS (DROP keep_connections)');
    $caller->sql($run);
    $caller->sql('BEGIN; DROP USER MAPPING FOR PUBLIC SERVER origin');
    $origin->eventually(Remote::visitors(), 0, 'dropping the user mapping closes it');
    $caller->sql('ROLLBACK');
};

subtest 'roles' => sub {
    $db->sql(<<~'SQL');
        CREATE ROLE ann SUPERUSER;
        GRANT USAGE ON SCHEMA delta_load, origin TO ann;
        GRANT SELECT ON origin.items TO ann;
        SET ROLE ann;
        SELECT delta_load.create_load('anns', 'origin.items', 'anns', delta_column => 'id');
        SQL
    $caller->sql($run);
    is(logins(q{SELECT delta_load.run('anns')}), 1, 'another role logs in for itself, under the same mapping');
    $db->sql('ALTER ROLE ann NOSUPERUSER');
    $caller->start(q{SELECT delta_load.run('anns')});
    like(($caller->result)[1], qr/password is required/, 'and needs a password once it is no superuser');
    $caller->sql('SELECT delta_load.disconnect()');
};

subtest 'a connection that the source has closed' => sub {
    my %ways = (
        'is terminated' => sub {
            $origin->sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'delta_load'");
        },
        'is lost in a crash' => sub { $origin->stop('immediate'); $origin->start });

    for my $way (sort keys %ways) {
        $caller->sql($run);
        $ways{$way}->();
        $origin->wait_for(Remote::visitors(), 0);
        my $log = $db->log_during(sub { is(logins(), 1, "a run logs in again if the session $way") });
        unlike($log, qr/ERROR|message from server/, 'without a word');
    }

    $db->sql(q{ALTER SERVER origin OPTIONS (ADD options '-c idle_session_timeout=200')});
    $caller->sql($run);
    $origin->wait_for(Remote::visitors(), 0);
    is($caller->sql($run), 'idle', 'or has been idle for too long');
    $db->sql('ALTER SERVER origin OPTIONS (DROP options)');
};

subtest 'messages of an idle run' => sub {
    my @parts = 1 .. 6;
    my %most  = (by_time => 3, by_id => 3, by_shard => 3, by_batch => 4, whole => 3, changes => 5, shard_changes => 5);

    $db->sql('CREATE TABLE parts (id int NOT NULL) PARTITION BY LIST (id)');
    $origin->sql(join ';', q{SELECT delta_load.track('items')},
        map { ("CREATE TABLE part_$_ (id int PRIMARY KEY)", "INSERT INTO part_$_ VALUES ($_)", "SELECT delta_load.track('part_$_')") } @parts);
    $db->sql(join ';', map { "CREATE FOREIGN TABLE part_$_ PARTITION OF parts FOR VALUES IN ($_) SERVER origin" } @parts);
    $caller->sql(Remote::definition(@$_))
        for [ 'by_shard', 'parts', "delta_column => 'id'" ], [ 'shard_changes', 'parts', "delta_type => 'trigger'" ],
        [ 'by_batch', 'origin.items', "delta_type => 'run_id', delta_column => 'id'" ],
        [ 'whole', 'origin.items', "delta_type => 'full'" ], [ 'changes', 'origin.items', "delta_type => 'trigger'" ];
    $caller->sql("CALL delta_load.sync('$_')") for sort keys %most;
    for my $name (sort keys %most) {
        my ($logins, $messages) = traffic("SELECT delta_load.run('$name')");
        ok($logins == 0 && $messages <= $most{$name}, "$name: $messages, and $logins logins");
    }
    $db->same('parts', $_, "$_ has the rows of all shards") for qw(by_shard shard_changes);
};

subtest 'an error among several questions' => sub {
    $origin->sql('ALTER TABLE part_4 RENAME TO aside');
    $caller->start(q{SELECT delta_load.run('by_shard')});
    like(($caller->result)[1], qr/"public.part_4" does not exist.*load "by_shard"/s, 'is that of its own statement');
    $origin->sql('ALTER TABLE aside RENAME TO part_4; DROP EXTENSION delta_load CASCADE');
    $caller->start(q{SELECT delta_load.run('shard_changes')});
    like(($caller->result)[1], qr/public.part_1 is not tracked/, 'and is not raised if the answer is not needed');
};

$caller->quit;
done_testing;
