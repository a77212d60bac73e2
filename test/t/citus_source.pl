#!/usr/bin/perl
# Tables that Citus manages as sources, here and behind postgres_fdw.
use v5.26;
use warnings;
use experimental 'signatures';
use Citus;
use IPC::Run;
use PostgreSQL::Test::Utils qw(append_to_file);
use Test::More;

my $db = Citus->cluster('citus.recover_2pc_interval = -1', 'max_worker_processes = 32');
my ($one, $other) = $db->workers;
my $far = Remote->launch('far', conf => ['wal_level = logical']);

$db->sql('CREATE ROLE ann LOGIN; GRANT CREATE ON SCHEMA public TO ann');
$far->attach('cluster', $db, mapping => { user => 'ann' });

sub distribute ($table, $columns) {
    $db->sql(<<~"SQL");
        CREATE TABLE $table ($columns);
        SELECT create_distributed_table('$table', 'id');
        GRANT SELECT ON $table TO ann;
        SQL
    $far->borrow('cluster', $table);
    return;
}

sub status ($node, $name, $column) { return $node->sql("SELECT $column FROM delta_load.status WHERE name = '$name'") }

# Returns an id whose row lives on this worker.
sub id_on ($worker, $table) {
    return $db->sql(<<~"SQL");
        SELECT min(g) FROM generate_series(1000, 1100) g, pg_dist_shard_placement
        WHERE shardid = get_shard_id_for_distribution_column('$table', g) AND nodeport = ${\ $worker->port}
        SQL
}

# Leaves a row on a worker as a commit does that has reached the other nodes. Returns the function that finishes it.
sub half_commit ($worker, $table, $values) {
    my $id    = id_on($worker, $table);
    my $shard = $db->sql("SELECT get_shard_id_for_distribution_column('$table', $id)");

    $worker->sql(<<~"SQL");
        SET citus.enable_manual_changes_to_shards = on;
        BEGIN; INSERT INTO ${table}_$shard VALUES ($id, $values); PREPARE TRANSACTION 'citus_0_1_1_1';
        SQL
    return sub { $worker->sql("COMMIT PREPARED 'citus_0_1_1_1'") };
}

# The same load here and on another server, whose role cannot see the writers' sessions.
sub define_both ($name, $source, $options) {
    $db->define($name, $source, $options);
    $far->define($name, "cluster.$source", $options);
    return;
}

sub load_both ($name, $expected, $title) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is_deeply([ map { $_->load($name) } $db, $far ], [ ($expected) x 2 ], $title);
}

subtest 'delta types, write modes and kinds of table' => sub {
    distribute('s', 'id int PRIMARY KEY, n int, batch int, v text');
    $db->sql(<<~'SQL');
        CREATE INDEX ON s (batch);
        CREATE TABLE ref (LIKE s INCLUDING ALL); SELECT create_reference_table('ref');
        CREATE TABLE kept (LIKE s INCLUDING ALL); SELECT citus_add_local_table_to_metadata('kept');
        CREATE TABLE parted (LIKE s INCLUDING ALL) PARTITION BY RANGE (id);
        CREATE TABLE parted_1 PARTITION OF parted FOR VALUES FROM (0) TO (100);
        SELECT create_distributed_table('parted', 'id');
        CREATE SCHEMA tenant; CREATE TABLE tenant.s (LIKE s INCLUDING ALL); SELECT citus_schema_distribute('tenant');
        CREATE VIEW joined AS SELECT s.* FROM s JOIN ref USING (id);
        GRANT USAGE ON SCHEMA tenant TO ann; GRANT SELECT ON ALL TABLES IN SCHEMA public, tenant TO ann;
        GRANT USAGE ON SCHEMA delta_load TO ann;
        SQL
    my @tables = qw(s ref kept parted tenant.s);
    my @types  = (
        "delta_type => 'full'",
        "delta_column => 'n'",
        map { "delta_type => '$_', delta_column => 'batch'" } qw(run_id distinct));
    my @extras = ('batch_size => 7', 'workers => 2', "write_mode => 'history'", 'max_rejects => 1', "load_group => 'g'");
    my %source;
    my $add = sub ($from) {
        $db->sql(join q{}, map { "INSERT INTO $_ SELECT g, g, g / 10, 'v' FROM generate_series($from, $from + 19) g;" } @tables);
    };

    $add->(0);
    for my $table (@tables, 'joined') {
        for my $type (@types) {
            my $number = keys %source;

            $source{"l$number"} = $table;
            $db->define(
                "l$number", $table,
                "$type, key_columns => '{id}', deletes => 'delete', filter => 'id % 3 > 0', $extras[$number % @extras]",
                user => 'ann');
        }
    }
    $db->sql('CALL delta_load.sync()', user => 'ann');
    $add->(20);
    $db->sql(join q{}, map { "DELETE FROM $_ WHERE id = 4;" } @tables);
    $db->sql(join(q{}, map { "SELECT delta_load.pending('$_'); SELECT delta_load.explain('$_');" } keys %source), user => 'ann');
    $db->sql('CALL delta_load.sync()', user => 'ann');
    for my $name (sort keys %source) {
        my $current = $db->sql("SELECT ' WHERE _valid_to IS NULL' FROM delta_load.loads WHERE name = '$name' AND write_mode = 'history'");

        $db->same("SELECT * FROM $source{$name} WHERE id % 3 > 0", "SELECT id, n, batch, v FROM $name$current", "$name of $source{$name}");
    }

    like(status($db, 'l4', 'reason'), qr/not consistent: .* reads Citus tables/, 'a group says that it has no one snapshot');

    $db->sql('DELETE FROM l1 WHERE id IN (1, 31)');
    $db->gives("SELECT count(*) FROM delta_load.verify('l1', within => 'id < 10')", 1, 'verify finds a lost row in a range');
    $db->sql("SELECT delta_load.repair('l1')");
    $db->gives('SELECT count(*) FROM l1 WHERE id IN (1, 31)', 2, 'repair brings the rows back');

    $db->sql(<<~'SQL');
        CREATE TABLE parted_2 (LIKE parted); INSERT INTO parted_2 VALUES (100, 5, 0, 'late');
        ALTER TABLE parted ATTACH PARTITION parted_2 FOR VALUES FROM (100) TO (200);
        SELECT delta_load.run('l13');
        SQL
    like(status($db, 'l13', 'reason'), qr/parted_2 was attached .* below the mark/, 'a filled partition is noticed');
    $db->sql('SELECT delta_load.drop_load(name) FROM delta_load.loads');

    my $zoned = Remote::definition('zoned', 's', "filter => 'to_timestamp(n)::date > ''1970-01-01'''");

    like(($db->attempt("SET TimeZone = 'Asia/Tokyo'; $zoned"))[2], qr/WARNING: .* in time zone UTC, and not in Asia/, 'the workers\' time zone is pointed out');
};

subtest 'a watermark waits for every node' => sub {
    distribute('w', 'id int, n int');
    define_both('marked', 'w', "delta_column => 'n'");

    my $writer = $one->session;

    $writer->sql('BEGIN; SELECT 1');
    $db->sql('INSERT INTO w VALUES (2, 2)');
    load_both('marked', 'loaded +1 ~0 -0', 'rows are delivered beside an open transaction on a worker');
    like(status($_, 'marked', 'held_by'), qr/pid ${\ $writer->pid} on Citus node \d/, 'which holds the mark') for $db, $far;
    $writer->sql('INSERT INTO w VALUES (1, 1); COMMIT');
    load_both('marked', 'loaded +1 ~0 -0', 'its lower value arrives');

    my $finish = half_commit($other, 'w', 3);

    $db->sql('INSERT INTO w VALUES (4, 4)');
    load_both('marked', 'loaded +1 ~0 -0', 'a part of a commit is delivered');
    like(status($_, 'marked', 'held_by'), qr/prepared transaction \d+ on Citus node/, 'the rest holds the mark') for $db, $far;
    $finish->();
    load_both('marked', 'loaded +1 ~0 -0', 'and arrives');

    # The session ends, and leaves its write prepared on another node.
    $writer->sql('BEGIN; SELECT 1');
    $db->sql('INSERT INTO w VALUES (6, 6)');
    load_both('marked', 'loaded +1 ~0 -0', 'a candidate waits for a session');
    $finish = half_commit($other, 'w', 5);
    $writer->sql('COMMIT');
    $writer->quit;
    $_->load('marked') for $db, $far;
    $finish->();
    load_both('marked', 'loaded +1 ~0 -0', 'and then for what that has prepared elsewhere');
    $_->eventually("SELECT mark FROM delta_load.run('marked') r, delta_load.status s WHERE s.name = 'marked'", 6, 'the mark catches up')
        for $db, $far;
};

subtest 'values from the workers\' ranges of a sequence' => sub {
    distribute('q', 'id int, n bigserial');
    $db->define('drawn', 'q', "delta_column => 'n'");
    for my $node ($other, $one, $db, $other, $db) {
        $node->sql('INSERT INTO q VALUES (1)');
        $db->load('drawn') for 1 .. 2;
    }
    $db->same('q', 'drawn', 'all rows arrive once');
    like(status($db, 'drawn', "state || ' ' || held_by"), qr/^ok .*own ranges of the sequence/, 'the mark stays below them');
};

subtest 'batches stay whole' => sub {
    distribute('b', 'id int, batch int');
    define_both('run_id', 'b', "delta_type => 'run_id', delta_column => 'batch'");
    $db->define('queued', 'b', "delta_type => 'run_id', delta_column => 'batch', queued_only => true");
    $db->define($_, 'b', "delta_type => 'distinct', delta_column => 'batch'") for qw(days fresh);
    $db->load($_) for qw(run_id queued days);
    $far->load('run_id');

    my $finish = half_commit($other, 'b', 1);

    $db->sql("INSERT INTO b VALUES (${\ id_on($one, 'b')}, 1); SELECT delta_load.queue_run_id('b', 1)");
    load_both('run_id', 'idle +0 ~0 -0', 'a batch that is visible on one node is not taken');
    is($db->load($_), 'idle +0 ~0 -0', "nor by $_") for qw(queued days);
    like(status($db, 'run_id', 'held_by'), qr/prepared transaction citus_0_1_1_1/, 'status says why');
    $db->refuses("SELECT delta_load.run('fresh')", qr/has to wait for prepared transaction/, 'a first load fails');
    $finish->();
    load_both('run_id', 'loaded +2 ~0 -0', 'it arrives whole');
    is($db->load($_), 'loaded +2 ~0 -0', "also in $_") for qw(queued days fresh);
    $db->refuses("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT delta_load.run('days')", qr/READ COMMITTED/, 'old snapshots are refused');
};

subtest 'writers on all nodes' => sub {
    distribute('c', 'id int, at timestamptz DEFAULT now(), batch bigint');
    define_both('by_time',  'c', "delta_column => 'at'");
    define_both('by_batch', 'c', "delta_type => 'run_id', delta_column => 'batch'");
    $_->load('by_batch') for $db, $far;

    my $script = $db->basedir . '/writer.sql';

    append_to_file($script, <<~'SQL');
        \set batch random(1, 1000000000000000)
        BEGIN;
        SELECT pg_sleep(CASE WHEN random() < 0.02 THEN 2.5 ELSE 0 END);
        INSERT INTO c (id, batch) VALUES (1, :batch), (2, :batch), (3, :batch), (6, :batch);
        COMMIT;
        SQL
    my @writers = map { IPC::Run::start([ 'pgbench', '-n', '-c2', '-T6', '-f', $script, $_->connstr('postgres') ], '&>', \my $log) }
        $db, $one, $other;

    while (grep { $_->pumpable && $_->pump_nb } @writers) {
        $_->sql('SELECT delta_load.run(name) FROM unnest(\'{by_time,by_batch}\'::text[]) name') for $db, $far;
    }
    ok($_->finish, 'the writers succeed') for @writers;
    for my $name (qw(by_time by_batch)) {
        $db->loads_same($name, 'c', "$name has each row once");
        $far->loads_same($name, 'cluster.c', 'also on another server');
    }
};

subtest 'a shard moves' => sub {
    distribute('moved', 'id int, n int');
    define_both('of_moved', 'moved', "delta_column => 'n'");

    my $id = id_on($one, 'moved');

    $db->sql("INSERT INTO moved VALUES ($id, 1)");
    load_both('of_moved', 'loaded +1 ~0 -0', 'a row arrives from its first node');
    $db->sql(<<~"SQL");
        SELECT update_distributed_table_colocation('moved', 'none');
        SELECT citus_move_shard_placement(get_shard_id_for_distribution_column('moved', $id),
            '127.0.0.1', ${\ $one->port}, '127.0.0.1', ${\ $other->port}, 'block_writes');
        INSERT INTO moved VALUES ($id, 2);
        SQL
    load_both('of_moved', 'loaded +1 ~0 -0', 'and only the next from its second');
};

subtest 'the scheduler sees writes that leave no trace on the coordinator' => sub {
    $db->sql("UPDATE delta_load.loads SET schedule = '100 ms' WHERE name = 'run_id'; SELECT delta_load.start_worker()");
    for my $batch (2, 3) {
        my $since = $db->sql('SELECT now()');

        $db->wait_for("SELECT fresh_as_of > '$since'::timestamptz + '0.5 s' FROM delta_load.status WHERE name = 'run_id'");
        $one->sql("INSERT INTO b VALUES (1, $batch)");
        $db->eventually('SELECT max(batch) FROM run_id', $batch, "batch $batch arrives");
    }
    $db->sql("UPDATE delta_load.loads SET schedule = NULL WHERE name = 'run_id'; SELECT delta_load.stop_worker()");
};

my $in_shards = qr/Citus keeps its rows in shards.*watermark, run_id, distinct or full/s;

subtest 'what cannot be exact is refused' => sub {
    $far->borrow('cluster', 'joined');
    for my $type (qw(trigger xmin temporal logical)) {
        my $options = "delta_type => '$type', key_columns => '{id}'" . ($type eq 'logical' ? ", publication => 'p'" : q{});

        $db->refuses(Remote::definition('no', $_, $options), $in_shards, "$type of $_") for qw(s kept joined);
        $far->refuses(Remote::definition('no', "cluster.$_", $options), $in_shards, "$type of remote $_") for qw(s joined);
    }
    $db->refuses("SELECT delta_load.track('ref')", $in_shards, 'track');
    $far->sql('CREATE VIEW wrapped AS TABLE cluster.b');
    $far->refuses(
        Remote::definition('no', 'wrapped', "delta_type => 'run_id', delta_column => 'batch'"),
        qr/may see a part of a commit/,
        'batches through the wrapper');
};

subtest 'tables that are distributed later' => sub {
    $db->sql("CREATE TABLE $_ (id int PRIMARY KEY, n int); INSERT INTO $_ VALUES (1, 1); GRANT SELECT ON $_ TO ann")
        for qw(plain tracked linked);
    $db->sql('CREATE VIEW over_linked AS TABLE linked');
    $db->define('by_xmin',    'plain',       "delta_type => 'xmin'");
    $db->define('by_mark',    'plain',       "delta_column => 'n'");
    $db->define('by_name',    'plain',       "delta_type => 'full', by_name => true");
    $db->define('of_tracked', 'tracked',     "delta_type => 'trigger'");
    $db->define('of_linked',  'linked',      "delta_type => 'trigger'");
    $db->define('of_view',    'over_linked', "delta_type => 'trigger', key_columns => '{id}'");
    $far->sql("SELECT delta_load.create_mirror('m', 'cluster', 'public', 'mirrored', tables => '{plain,s}'); CALL delta_load.sync('m')");
    $far->same('cluster.s', 'mirrored.s', 'a mirror copies a distributed table');

    $far->borrow('cluster', 'plain');
    $far->sql('CREATE VIEW over_plain AS TABLE cluster.plain');
    $far->define('over_wrapper', 'over_plain', "delta_type => 'run_id', delta_column => 'n'");
    is($far->load('over_wrapper'), 'loaded +1 ~0 -0', 'run_id reads an ordinary table through the wrapper');

    my $runner = $db->session;
    my $writer = $one->session;

    is($runner->sql("SELECT rows_inserted FROM delta_load.run('$_')"), 1, "$_ reads an ordinary table") for qw(by_xmin by_mark by_name);
    $db->sql("SELECT create_distributed_table('plain', 'id'); INSERT INTO plain VALUES (3, 3)");
    $runner->start("SELECT delta_load.run('by_xmin')");
    like(($runner->result)[1], $in_shards, 'xmin stops');
    $writer->sql('BEGIN; INSERT INTO plain VALUES (2, 2)');
    $runner->sql("SELECT delta_load.run('by_mark')");
    $writer->sql('COMMIT');
    $runner->sql("SELECT delta_load.run('by_mark')");
    $db->same('plain', 'by_mark', 'a watermark starts to wait for the workers');
    $_->quit for $runner, $writer;
    $far->sql("CALL delta_load.sync('m')");
    $far->same('cluster.plain', 'mirrored.plain', 'a mirror changes its delta type');
    $far->refuses("SELECT delta_load.run('over_wrapper')", qr/may see a part of a commit/, 'run_id through the wrapper stops');

    $db->refuses("SELECT create_distributed_table('tracked', 'id')", qr/has triggers/, 'Citus refuses a tracked table');
    $db->sql("SET citus.enable_unsafe_triggers = on; SELECT create_distributed_table('tracked', 'id')");
    is($_->error('INSERT INTO tracked SELECT generate_series(2, 9); DELETE FROM tracked; TRUNCATE tracked'), q{}, 'if it is forced, writers go on')
        for $db, $one;
    $db->refuses("SELECT delta_load.run('of_tracked')", $in_shards, 'and the load stops');

    like(
        ($db->attempt('ALTER TABLE linked ADD FOREIGN KEY (n) REFERENCES ref'))[2],
        qr/WARNING:  load "of_view": Citus replaces its source/,
        'a foreign key replaces a view, with a warning');
    is($_->error('INSERT INTO linked VALUES (2, 2); DELETE FROM linked; TRUNCATE linked'), q{}, 'writers go on') for $db, $one;
    $db->refuses("SELECT delta_load.run('of_linked')", qr/is a shard of Citus table linked/, 'the load of the table stops');
    $db->refuses("SELECT delta_load.run('of_view')",   qr/its source does not exist/,        'and that of the view');
    $db->sql("SELECT delta_load.drop_load(name) FROM delta_load.loads WHERE name LIKE 'of\\_%'");
    is($db->error('INSERT INTO linked VALUES (2, 2); INSERT INTO tracked VALUES (1, 1)'), q{}, 'they can be dropped');

    like(
        ($db->attempt("SELECT alter_distributed_table('plain', shard_count => 3, cascade_to_colocated => false)"))[2],
        qr/WARNING:  load "by_mark": Citus replaces its source/,
        'a new shard count warns');
    $db->loads_same('by_name', 'plain', 'by_name follows');
    $db->sql("UPDATE delta_load.loads SET source = 'plain' WHERE name = 'by_mark'; INSERT INTO plain VALUES (4, 4)");
    $db->sql("SELECT delta_load.run('by_mark', reload => true)");
    $db->same('plain', 'by_mark', 'another load goes on once it is told');
    $db->sql('DROP TABLE public.plain CASCADE');
    $db->gives("SELECT count(*) FROM delta_load.loads WHERE name = 'by_mark'", 0, 'a plain drop still takes its loads along');
};

subtest 'a node that is down' => sub {
    $db->define('of_ref', 'ref', "delta_column => 'n'");
    $other->stop;
    like($db->load('of_ref'), qr/^loaded/, 'a reference table can be read');
    like(status($db, 'of_ref', "concat(mark, '|', held_by)"), qr/^\|Citus node \d+, which cannot be asked/, 'but the mark stays');
    $other->start;
    $db->eventually("SELECT mark FROM delta_load.run('of_ref') r, delta_load.status s WHERE s.name = 'of_ref'", 39, 'until it is back');
};

done_testing;
