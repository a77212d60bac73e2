#!/usr/bin/env perl
# status.fresh_as_of: what moves it, what must not, and that it is never later than the truth.
use v5.26;
use warnings;
use experimental 'signatures';
use DeltaLoad::Gate;
use Test::More;

my $node = DeltaLoad::Gate->launch('main', allows_streaming => 1)->prepare;
$node->define('a', '');

sub fresh ($name, %options) { return $node->sql("SELECT fresh_as_of FROM delta_load.status WHERE name = '$name'", %options) }

sub moves ($name, $sql, $title) {
    my $began = $node->sql('SELECT now()');
    $node->sql($sql);
    return $node->gives("SELECT fresh_as_of BETWEEN '$began' AND now() FROM delta_load.status WHERE name = '$name'", 't', $title);
}

sub stands ($name, $sql, $title) {
    my $before = fresh($name);
    $node->attempt($sql);
    return is(fresh($name), $before, $title);
}

my $run = q{SELECT delta_load.run('a')};
is(fresh('a'), '', 'a new load has no time');
moves('a', $run, 'a run sets it');
my $logged = fresh('a');
moves('a', "BEGIN; $run; SELECT 1 / (txid_current_if_assigned() IS NULL)::int; COMMIT", 'an idle run moves it and writes nothing');
stands('a', "BEGIN; $run; ROLLBACK",                                   'not if it is rolled back');
stands('a', "BEGIN; SAVEPOINT s; $run; ROLLBACK TO s; COMMIT",         'to a savepoint');
stands('a', "BEGIN; $run; PREPARE TRANSACTION 'p'; ROLLBACK PREPARED 'p'", 'or after PREPARE');
stands('a', q{SELECT delta_load.pending('a'); SELECT delta_load.verify('a')}, 'looking does not move it');
moves('a', "BEGIN; SAVEPOINT s; $run; RELEASE s; SAVEPOINT t; ROLLBACK TO t; COMMIT", 'a later savepoint does not lose it');
$node->restart;
is(fresh('a'), $logged, 'after a restart it is that of the last logged run');
moves('a', "INSERT INTO a DEFAULT VALUES; BEGIN; $run; PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'",
    'a prepared run that wrote moves it');

note 'Old snapshots';
my $old = $node->session;
$old->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
my $unseen = $node->sql('INSERT INTO a DEFAULT VALUES RETURNING now()');
$old->sql("$run; COMMIT");
$node->gives("SELECT fresh_as_of < '$unseen' FROM delta_load.status", 't', 'a run proves no more than its snapshot shows');
$old->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
$node->sql("$run; $run");
is($old->sql("SELECT fresh_as_of < '$unseen' FROM delta_load.status; COMMIT"), 't', 'nor does status for an old snapshot');

note 'Rows that are due';
$node->sql(q{CREATE TABLE cap AS SELECT 10 AS id});
$node->define('capped', q{max_expression => 'SELECT id FROM cap'});
my $capped = q{CALL delta_load.sync('capped')};
moves('capped', $capped, 'a max_expression that holds nothing back');
stands('capped', "INSERT INTO capped DEFAULT VALUES; $capped", 'one that does');
stands('capped', "UPDATE cap SET id = NULL; $capped",          'one that is NULL');
moves('capped', "UPDATE cap SET id = 11; $capped", 'it moves once they have come');
stands('a', "UPDATE delta_load.loads SET need_reload = true WHERE name = 'a'; $run", 'a reload is due');
moves('a', q{SELECT delta_load.run('a', reload => true)}, 'and done');

$node->sql(<<~'SQL');
    CREATE TABLE wide (id int PRIMARY KEY, v int);
    INSERT INTO wide SELECT g, 0 FROM generate_series(1, 6) AS g;
    SELECT delta_load.create_load('wide', 'wide', 'wide_copy', delta_type => 'trigger', batch_size => 2);
    SQL
my $wide = q{CALL delta_load.sync('wide')};
moves('wide', $wide, 'the last batch moves it');
stands('wide', "ALTER TABLE wide_copy ADD CONSTRAINT late CHECK (id + v < 7); UPDATE wide SET v = 1; $wide", 'earlier ones do not');
my $changed = $node->sql('UPDATE wide SET v = 2 WHERE id = 1 RETURNING now()');
$node->sql("ALTER TABLE wide_copy DROP CONSTRAINT late; $wide");
$node->gives("SELECT fresh_as_of < '$changed' OR (SELECT v = 2 FROM wide_copy WHERE id = 1) FROM delta_load.status WHERE name = 'wide'",
    't', 'batches that go on later do not vouch for the rows of earlier ones');

note 'A standby as the source';
$node->backup('base');
my $standby = DeltaLoad->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;
$node->sql(sprintf <<~'SQL', $standby->host, $standby->port);
    CREATE EXTENSION postgres_fdw;
    CREATE SERVER standby FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '%s', port '%d', dbname 'postgres');
    CREATE USER MAPPING FOR CURRENT_USER SERVER standby;
    CREATE FOREIGN TABLE far (id int) SERVER standby OPTIONS (table_name 'a');
    SELECT delta_load.create_load('far', 'far', 'far_copy', delta_type => 'distinct', delta_column => 'id');
    SQL
for my $connection ('new', 'kept') {
    $standby->sql('SELECT pg_wal_replay_resume()');
    $node->sql('INSERT INTO a DEFAULT VALUES');
    $node->wait_for_catchup($standby);
    $standby->sql('SELECT pg_wal_replay_pause()');
    $standby->wait_for('SELECT pg_get_wal_replay_pause_state()', 'paused');
    $old->sql(q{SELECT delta_load.run('far')});
    is(fresh('far'), $standby->sql('SELECT pg_last_xact_replay_timestamp()'), "the replay time, on a $connection connection");
}
$old->quit;
$standby->stop;

note 'Turns that the scheduler skips';
$node->sql('DROP EXTENSION delta_load CASCADE; CREATE EXTENSION delta_load');
$node->define($_, q{load_group => 'g', schedule => '100 ms'}) for qw(one two);
is(fresh('one'), '', 'a new extension does not inherit the times of the old');
$node->prepare(db => $node->database('other'))->define('one', q{schedule => '100 ms'}, db => 'other');
$node->configure('delta_load.max_workers', 1);
$node->sql('SELECT delta_load.start_worker()', db => $_) for qw(postgres other);
$node->wait_for('SELECT bool_and(fresh_as_of IS NOT NULL) FROM delta_load.status', 't', db => $_) for qw(postgres other);

# One worker cannot serve two databases, so while it stays, the turns of one of them are skipped.
my ($worker, $tries) = ('', 0);
my $workers = q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'delta_load worker'};
until ($tries++ == 20 || ($worker ne '' && $worker eq $node->sql($workers))) {
    $worker = $node->sql($workers);
    my $since = $node->sql('SELECT now()');
    $node->wait_for("SELECT bool_and(fresh_as_of > '$since') FROM delta_load.status", 't', db => $_) for qw(postgres other);
}
cmp_ok($tries, '<=', 20, 'move it for a load and for all members of a group');

done_testing;
