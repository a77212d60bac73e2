#!/usr/bin/perl
# Hypertables as sources, here and on another server.
use v5.26;
use warnings;
use experimental 'signatures';
use Test::More;
use Timescale;

my $db = Timescale->node('main', 'wal_level = logical');
sub days (@days) { return Timescale::days(@days) }

sub standing ($name, %session) {
    return $db->sql("SELECT concat_ws(': ', state, reason) FROM delta_load.status WHERE name = '$name'", %session);
}

# Neither the owner nor the writer has any rights on delta_load.
$db->hypertable('s');
$db->sql('INSERT INTO s ' . days(1, 4));
$db->sql(<<~'SQL');
    CREATE ROLE keeper LOGIN; CREATE ROLE writer LOGIN;
    ALTER TABLE s OWNER TO keeper; GRANT SELECT, INSERT, UPDATE, DELETE ON s TO writer;
    CREATE VIEW sums AS SELECT device, count(*) AS n, sum(v) AS v FROM s GROUP BY 1;
    CREATE EXTENSION postgres_fdw;
    SQL
$db->attach('far', $db);
$db->borrow('far', 's');
$db->define('here',   's',     "delta_type => 'trigger'");
$db->define('there',  'far.s', "delta_type => 'trigger'");
$db->define('summed', 'sums',  "delta_type => 'trigger', key_columns => '{device}'");

# Checks that the three loads follow, and what the first of them did.
sub follows ($title, $sql, $counts, %session) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $db->sql($sql, %session);
    my @results = split /\n/, $db->sql(<<~"SQL");
        SELECT format('+%s ~%s -%s', rows_inserted, rows_updated, rows_deleted) FROM delta_load.run('here');
        SELECT FROM delta_load.run('there'); SELECT FROM delta_load.run('summed');
        SELECT name, reason FROM delta_load.status WHERE state <> 'ok' AND name IN ('here', 'there', 'summed');
        @{[ join ';', map { DeltaLoad::difference(@$_) } [qw(s here)], [qw(s there)], [qw(sums summed)] ]}
        SQL
    return is("@results", $counts, $title);
}

# Checks that the loads ask for a reload, and go on after one.
sub is_loud ($title, $sql, $pattern) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $db->sql($sql);
    $db->attempt("SELECT delta_load.run('$_')") for qw(here there summed);
    like(standing($_), qr/^needs reload: .*$pattern/, "$title: $_ says so") for qw(here there summed);
    $db->sql("SELECT delta_load.run('$_', reload => true)") for qw(here there summed);
    return follows("$title: a reload mends it", 'SELECT', '+0 ~0 -0');
}

follows('first load', 'SELECT', '+288 ~0 -0');
follows('new chunks of a writer without rights', 'INSERT INTO s ' . days(5, 6), '+144 ~0 -0', user => 'writer');
follows('new chunks in COPY', "COPY s FROM STDIN;\n1\t2020-01-07\t1\n1\t2020-01-08\t1\n2\t2020-01-07\t1\n\\.\n",
    '+3 ~0 -0', user => 'writer');
follows('a new chunk in a savepoint that is rolled back',
    "BEGIN; SAVEPOINT a; INSERT INTO s @{[ days(9) ]}; ROLLBACK TO a; INSERT INTO s VALUES (1, '2020-01-09'); COMMIT",
    '+1 ~0 -0');
follows('a replica writes to a new chunk', "SET session_replication_role = replica; UPDATE s SET v = 1 WHERE at = '2020-01-09'",
    '+0 ~1 -0');
follows('a write to a chunk itself', "INSERT INTO @{[ $db->chunk('s', 9) ]} VALUES (2, '2020-01-09')", '+1 ~0 -0');
follows('TRUNCATE of a new chunk',   'TRUNCATE ' . $db->chunk('s', 9),                                 '+0 ~0 -2');

my $writer = $db->session(user => 'writer');
$writer->sql('BEGIN; INSERT INTO s ' . days(10));
follows('a run does not wait for a chunk in the making', 'SELECT', '+0 ~0 -0');
$writer->sql('COMMIT');
follows('and gets its rows afterwards', 'SELECT', '+72 ~0 -0');

$db->sql(<<~'SQL');
    CREATE TABLE told (n bigint);
    SELECT delta_load.create_load('told', 's', delta_type => 'trigger', command => 'INSERT INTO told SELECT count(*) FROM delta');
    SELECT delta_load.run('told');
    SQL
$db->compress('s');
follows('compression', 'SELECT', '+0 ~0 -0');
follows('an update of compressed rows', "UPDATE s SET v = 2 WHERE device = 1 AND at < '2020-01-02'", '+0 ~24 -0');
follows('a delete of whole batches',    "DELETE FROM s WHERE device = 3",                            '+0 ~0 -168');
follows('recompression, decompression and reordering', <<~"SQL", '+0 ~0 -0');
    SELECT compress_chunk('@{[ $db->chunk('s', 1) ]}');
    SELECT decompress_chunk(c) FROM show_chunks('s', newer_than => timestamptz '2020-01-05') AS c;
    SELECT reorder_chunk('@{[ $db->chunk('s', 5) ]}', 's_pkey');
    SQL
$db->load('told');
$db->gives('SELECT n FROM told ORDER BY 1', "192\n507", 'a command gets each change once, and nothing of compression');

follows('drop_chunks, and a new chunk',
    "SELECT drop_chunks('s', timestamptz '2020-01-02'); INSERT INTO s VALUES (1, '2020-01-11')", '+1 ~0 -48');
$db->attempt("SELECT delta_load.run('told')");
like(standing('told'), qr/^needs reload/, 'a command cannot be told of dropped chunks, and says so');
follows('TRUNCATE of a compressed chunk', 'TRUNCATE ' . $db->chunk('s', 2), '+0 ~0 -48');
follows('merge_chunks', "CALL merge_chunks('@{[ $db->chunk('s', 7) ]}', '@{[ $db->chunk('s', 8) ]}')", '+0 ~0 -0');

my $chunk = $db->chunk('s', 6);
follows('detach_chunk', "CALL detach_chunk('$chunk')", '+0 ~0 -48');
is_loud('attach_chunk', qq{CALL attach_chunk('s', '$chunk', '{"at": ["2020-01-06", "2020-01-07"]}')}, 'was attached');
is_loud('split_chunk',  "CALL split_chunk('@{[ $db->chunk('s', 5) ]}')",                              'split off');
is_loud('a chunk that a replica made',
    "BEGIN; SET LOCAL session_replication_role = replica; INSERT INTO s VALUES (1, '2020-01-12');"
      . "SET LOCAL session_replication_role = origin; INSERT INTO s VALUES (2, '2020-01-12'); COMMIT",
    'not created by a captured insert');

# A dump holds unread changes, and a chunk that is dropped after the restore is noticed.
$db->sql("INSERT INTO s VALUES (1, '2020-01-13'); CREATE DATABASE restored");
my $dump = $db->basedir . '/dump';
$db->command_ok([ 'pg_dump', '-Fc', '-f', $dump, $db->connstr('postgres') ], 'dump');
$db->sql('CREATE EXTENSION timescaledb; SELECT timescaledb_pre_restore()', db => 'restored');
$db->command_ok([ 'pg_restore', '-d', $db->connstr('restored'), $dump ], 'restore');
$db->sql('SELECT timescaledb_post_restore()', db => 'restored');
is($db->load('here', db => 'restored'), 'loaded +1 ~0 -0', 'the restored load goes on');
$db->sql("INSERT INTO s VALUES (1, '2020-01-14'); SELECT drop_chunks('s', timestamptz '2020-01-04')", db => 'restored');
is($db->load('here', db => 'restored'), 'loaded +1 ~0 -48', 'and follows chunks');

follows('a retention policy', <<~'SQL', '+1 ~0 -48');
    SELECT add_retention_policy('s', now() - timestamptz '2020-01-04 12:00', initial_start => now() + '1 day') AS job \gset
    CALL run_job(:job);
    SQL
follows('TRUNCATE', "TRUNCATE s; INSERT INTO s @{[ days(20) ]}", '+72 ~0 -' . $db->sql('SELECT count(*) FROM s'));

# Without a unique index, TimescaleDB would compress rows as they come, unless there are triggers.
$db->hypertable('loose', 'CHECK (true)');
$db->define('direct', 'loose', "delta_type => 'trigger', key_columns => '{device, at}'");
$db->load('direct');
$db->sql(<<~"SQL");
    SET timescaledb.enable_direct_compress_insert = on; SET timescaledb.enable_direct_compress_copy = on;
    INSERT INTO loose @{[ days(1) ]};
    COPY loose FROM STDIN;\n1\t2020-01-07\t1\n\\.
    SQL
is($db->load('direct'), 'loaded +73 ~0 -0', 'direct compression');

# Tables that become hypertables, one of them in a database that gets TimescaleDB only afterwards.
my %late = (db => $db->database('late'));
$db->sql('CREATE TABLE s (device int, at timestamptz, v int, PRIMARY KEY (device, at)); ALTER TABLE s OWNER TO keeper', %late);
$db->define('copy', 's', "delta_type => 'trigger'", %late);
$db->load('copy', %late);
$db->sql('CREATE EXTENSION timescaledb',                            %late);
$db->sql("SELECT create_hypertable('s', 'at'); INSERT INTO s @{[ days(1) ]}", %late, user => 'keeper');
is($db->load('copy', %late), 'loaded +72 ~0 -0', 'an empty tracked table becomes a hypertable');

$db->sql("CREATE TABLE filled AS @{[ days(1, 2) ]}; ALTER TABLE filled ADD id serial, ADD PRIMARY KEY (device, at)");
$db->define('by_trigger', 'filled', "delta_type => 'trigger'");
$db->define('by_xmin',    'filled', "delta_type => 'xmin'");
$db->define('by_id',      'filled', "delta_column => 'id'");
is($db->load($_), 'loaded +144 ~0 -0', "$_ reads an ordinary table") for qw(by_trigger by_xmin by_id);
$db->sql("SELECT create_hypertable('filled', 'at', chunk_time_interval => interval '1 day', migrate_data => true)");
$db->attempt("SELECT delta_load.run('by_trigger')");
like(standing('by_trigger'), qr/^needs reload: .*create_hypertable/, 'moving the rows is reported');
$db->refuses("SELECT delta_load.run('by_xmin')", qr/lose their xmin.*trigger, watermark/s, 'xmin stops');

# A watermark, also with a long tail in compressed chunks.
$db->sql("ALTER TABLE filled SET (timescaledb.compress); INSERT INTO filled @{[ days(3, 20) ]}");
$db->borrow('far', 'filled');
$db->define('tail',     'filled',     "delta_column => 'id', lookback => '5000'");
$db->define('far_tail', 'far.filled', "delta_column => 'id', lookback => '5000'");
$db->define('whole',    'filled',     "delta_type => 'full'");
$db->define('by_value', 'filled',     "delta_type => 'distinct', delta_column => 'at'");
$db->load($_) for qw(by_id tail far_tail whole by_value);
$db->sql('INSERT INTO filled ' . days(21));
$db->compress('filled');
for my $name (qw(by_id tail far_tail whole by_value)) {
    is($db->load($name), 'loaded +72 ~0 -0', "$name reads a new compressed chunk");
    $db->same('filled', $name, "$name is complete");
}
$writer = $db->session;
$writer->sql("BEGIN; INSERT INTO @{[ $db->chunk('filled', 21) ]} VALUES (8, '2020-01-21')");
$db->sql("INSERT INTO filled VALUES (9, '2020-01-22')");
$db->load('by_id') for 1 .. 2;
$writer->sql('COMMIT');
is($db->load('by_id'), 'loaded +1 ~0 -0', 'the mark waits for a writer to a chunk');
$db->sql(<<~'SQL');
    CREATE TABLE old (LIKE filled); INSERT INTO old VALUES (1, '2019-01-01', 0, 1);
    CALL attach_chunk('filled', 'old', '{"at": ["2019-01-01", "2019-01-02"]}'); SELECT compress_chunk('old');
    SQL
$db->attempt("SELECT delta_load.run('by_id')");
like(standing('by_id'), qr/^needs reload: .*below the mark/, 'an attached chunk with old rows is reported');

# What cannot be exact is refused.
$db->sql('CREATE PUBLICATION everything FOR TABLES IN SCHEMA public');
for my $source ('s', 'far.s', $db->chunk('s', 20)) {
    $db->refuses(Remote::definition('no', $source, "delta_type => 'xmin'"), qr/lose their xmin/, 'xmin is refused');
}
$db->refuses(Remote::definition('no', 'far.s', "delta_type => 'logical', publication => 'everything'"),
    qr/hypertable.*trigger, watermark/s, 'logical is refused');
$db->sql('DROP PUBLICATION everything');

$db->hypertable('untracked');
$db->sql(<<~"SQL");
    INSERT INTO untracked @{[ days(1) ]}; CREATE TABLE plain (id int PRIMARY KEY);
    SELECT delta_load.create_mirror('m', 'far', 'public', 'mirrored', tables => '{s, untracked, plain}');
    CALL delta_load.sync('m');
    SQL
$db->gives("SELECT target, delta_type FROM delta_load.loads WHERE target::text LIKE 'mirrored.%' ORDER BY target::text",
    "mirrored.plain|xmin\nmirrored.s|trigger\nmirrored.untracked|full", 'a mirror chooses exact types');
$db->same($_, "mirrored.$_", "and copies $_") for qw(s untracked);

# Continuous aggregates.
for my $only (qw(true false)) {
    $db->sql(<<~"SQL");
        CREATE MATERIALIZED VIEW daily_$only WITH (timescaledb.continuous, timescaledb.materialized_only = $only)
        AS SELECT device, time_bucket('1 day', at) AS day, sum(v) FROM untracked GROUP BY 1, 2
        SQL
    $db->define("${_}_$only", "daily_$only", "delta_type => '$_', key_columns => '{device, day}'") for qw(trigger full);
    $db->load("${_}_$only") for qw(trigger full);
    $db->sql(<<~"SQL");
        UPDATE untracked SET v = v + 1; INSERT INTO untracked SELECT 1, max(at) + '90 days', 1 FROM untracked;
        CALL refresh_continuous_aggregate('daily_$only', NULL, NULL);
        SQL
    $db->loads_same("${_}_$only", "daily_$only", "$_ follows a continuous aggregate") for qw(trigger full);
}
like(($db->attempt(Remote::definition('by_day', 'daily_true', "delta_column => 'day'")))[2],
    qr/late commits out of order/, 'a watermark on one gets a notice');

# Compression hides rows from an older snapshot. The group's first member holds the others up after theirs is taken.
$db->hypertable('busy');
$db->sql(<<~"SQL");
    INSERT INTO busy @{[ days(1) ]}; CREATE VIEW all_busy AS TABLE busy; CREATE TABLE gate AS SELECT 1 AS id;
    SELECT delta_load.track('busy');
    SELECT delta_load.create_load('gate', 'gate', delta_type => 'full', load_group => 'late',
        command => 'SELECT pg_advisory_xact_lock(1)');
    SQL
$db->borrow('far', $_) for qw(busy all_busy);
$db->compress('busy');
my ($runner, $device) = ($db->session, 10);
for my $case ([qw(busy trigger)], [qw(all_busy full)], [qw(far.busy trigger)], [qw(far.all_busy full)]) {
    my ($source, $type) = @$case;
    my $name = 'late_' . ++$device;

    # This member makes sure that the other server's snapshot is taken in time.
    $db->define("${name}_first", 'far.s', "delta_type => 'trigger', load_group => 'late'");
    $db->define($name, $source, "delta_type => '$type', key_columns => '{device, at}', load_group => 'late'");
    $db->sql("SELECT delta_load.run_group('late'); INSERT INTO busy VALUES ($device, '2020-01-01'); UPDATE gate SET id = id + 1");
    $writer->sql('SELECT pg_advisory_lock(1)');
    $runner->start("SELECT delta_load.run_group('late')");
    $db->wait_for("SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");
    $db->compress('busy');
    $writer->sql('SELECT pg_advisory_unlock(1)');
    like(($runner->result)[1], qr/was compressed or decompressed/, "a run of $source notices compression");
    $db->loads_same($name, 'busy', 'and the next delivers the rows');
    $db->sql("SELECT delta_load.drop_load('$name'), delta_load.drop_load('${name}_first')");
}
$db->define('old_view', 'busy', "delta_type => 'full'");
$runner->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$db->sql("SELECT decompress_chunk(c) FROM show_chunks('busy') AS c");
$runner->start("SELECT delta_load.run('old_view')");
like(($runner->result)[1], qr/was compressed or decompressed/, 'an old snapshot is refused after decompression');
$runner->quit;

# The loads go with their hypertable.
$db->sql('DROP TABLE loose');
$db->gives("SELECT count(*) FROM delta_load.loads WHERE name = 'direct'", 0, 'DROP TABLE');

done_testing;
