#!/usr/bin/perl
# The rows in a Citus target and the load's position commit together, whichever node crashes and when.
use v5.26;
use warnings;
use experimental 'signatures';
use Citus;
use Test::More;

# Citus is kept from finishing commits by itself, so that the next run meets them.
my $db = Citus->cluster('citus.recover_2pc_interval = -1', 'wal_level = replica', 'max_wal_senders = 2');

$db->sql(<<~'SQL');
    CREATE TABLE s (id int PRIMARY KEY);
    CREATE TABLE spread (id int);
    CREATE TABLE single (id int);
    CREATE TABLE counter (id int, n bigint);
    CREATE ROLE ann LOGIN;
    CREATE TABLE blind (id int);
    SELECT create_distributed_table('spread', 'id'), create_distributed_table('blind', 'id');
    GRANT USAGE ON SCHEMA delta_load TO ann;
    GRANT SELECT ON s, spread TO ann;
    GRANT INSERT ON blind TO ann;
    SELECT create_distributed_table('single', NULL, colocate_with => 'none');
    SELECT create_distributed_table('counter', NULL, colocate_with => 'single');
    INSERT INTO counter VALUES (1, 0);
    SELECT delta_load.create_load('spread', 's', 'spread', 'trigger', 'append', deletes => 'delete');
    SELECT delta_load.create_load('single', 's', 'single', 'trigger', 'append', deletes => 'delete');
    SELECT delta_load.create_load('counter', 's', 'counter', 'trigger', command => 'UPDATE counter SET n = n + 1 WHERE id = 1');
    SQL
my $port = $db->sql("SELECT nodeport FROM citus_shards WHERE table_name = 'single'::regclass");
my ($worker) = grep { $_->port == $port } $db->workers;

my $next = 1;

sub add_rows () {
    $db->sql("INSERT INTO s SELECT generate_series($next, $next + 19)");
    $next += 20;
    return;
}

# The rows that were in doubt are deleted in the source, which a run can only follow if it sees them.
sub recovers ($load, $title) {
    $db->sql("DELETE FROM s WHERE id % 2 = 0");
    $db->sql("CALL delta_load.sync('$load')");
    $db->sql('SELECT recover_prepared_transactions()');
    return $db->same('s', $load, "$title: $load has each row once");
}

# Starts a run that stops when its commit is on disk here, and not yet told to the workers.
sub run_until_committed ($load) {
    my $session = $db->session;

    $db->configure('synchronous_standby_names', 'nobody');
    $session->start("SELECT delta_load.run('$load')");
    $db->wait_for('SELECT wait_event FROM pg_stat_activity WHERE pid = ' . $session->pid, 'SyncRep');
    $worker->wait_for('SELECT count(*) > 0 FROM pg_prepared_xacts');
    return $session;
}

for my $load (qw(spread single)) {
    add_rows();
    my $session = $db->session;
    $session->sql("BEGIN; SELECT count(*) FROM $load; SELECT delta_load.run('$load')");
    $worker->crash;
    $session->start('COMMIT');
    like(($session->result)[1], qr/ERROR/, 'the commit fails if a worker has lost its part');
    $session->quit;
    recovers($load, 'a worker crashes before the commit');

    add_rows();
    $session = $db->session;
    $session->sql("BEGIN; SELECT delta_load.run('$load')");
    $db->crash;
    $session->quit;
    recovers($load, 'the coordinator crashes before the commit');

    add_rows();
    $session = run_until_committed($load);
    $db->stop('immediate');
    $session->quit;
    $db->append_conf('postgresql.auto.conf', "synchronous_standby_names = ''");
    $db->start;
    $worker->gives('SELECT count(*) > 0 FROM pg_prepared_xacts', 't', 'the rows are only prepared');
    recovers($load, 'the coordinator crashes within the commit');

    add_rows();
    $session = run_until_committed($load);
    $worker->crash;
    $db->configure('synchronous_standby_names', '');
    $session->result;
    $session->quit;
    $worker->gives('SELECT count(*) > 0 FROM pg_prepared_xacts', 't', 'the rows are only prepared');
    recovers($load, 'a worker crashes within the commit');
}

# The transaction has read shards that lie with those of the target, which its role may not read.
$db->sql("SELECT delta_load.create_load('blind', 's', 'blind', 'distinct', 'append', delta_column => 'id')", user => 'ann');
my $session = $db->session(user => 'ann');
$session->sql("BEGIN; SELECT count(*) FROM spread; SELECT delta_load.run('blind')");
$worker->crash;
$session->start('COMMIT');
$session->result;
$session->quit;
$db->sql("SELECT recover_prepared_transactions(); SELECT delta_load.run('blind')");
$db->same('s', 'blind', 'no row is lost if the owner may only insert');

# Left to itself, Citus would commit this single statement on its own.
$db->sql(<<~'SQL');
    CREATE TABLE veto (id int UNIQUE DEFERRABLE INITIALLY DEFERRED);
    INSERT INTO veto VALUES (1);
    SQL
like($db->error("BEGIN; SELECT delta_load.run('counter'); INSERT INTO veto VALUES (1); COMMIT"), qr/duplicate key/, 'a commit fails');
$session = run_until_committed('counter');
$db->configure('synchronous_standby_names', '');
$session->result;
$session->quit;
$db->gives('SELECT n FROM counter', 1, 'a command on one shard is prepared too, and counts once');

done_testing();
