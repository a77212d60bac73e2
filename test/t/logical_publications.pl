#!/usr/bin/perl
# What a logical load makes of its source's publication: refusals, harmless changes, and gaps between two runs.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $origin = Remote->launch('origin', extension => 0, conf => ['wal_level = logical']);
my $db     = Remote->launch('db');

$db->attach('origin', $origin);
my ($there, $here) = map { $_->session } $origin, $db;
$_->sql('SET client_min_messages = error') for $there, $here;

my $plain = 'CREATE TABLE s (id int PRIMARY KEY, v int NOT NULL UNIQUE); INSERT INTO s VALUES (1, 1), (2, 2), (12, 12);';
my $parts = <<~'SQL';
    CREATE TABLE s (id int PRIMARY KEY, v int NOT NULL) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF s FOR VALUES FROM (0) TO (10);
    CREATE TABLE high PARTITION OF s FOR VALUES FROM (10) TO (100);
    INSERT INTO s VALUES (1, 1), (2, 2), (12, 12);
    SQL
my $named   = 'CREATE PUBLICATION p FOR TABLE s';
my $by_root = "$named WITH (publish_via_partition_root)";
my $all     = 'CREATE PUBLICATION p FOR ALL TABLES';
my $schema  = 'CREATE PUBLICATION p FOR TABLES IN SCHEMA public';
my $every   = "publish = 'insert, update, delete, truncate'";

# Returns the messages of statements that may fail.
sub messages ($sql) {
    $here->start($sql);
    return ($here->result)[1];
}

# Starts afresh with a source s, and tries to define a load of it.
sub define ($setup, $publication = 'p') {
    $here->sql("SELECT delta_load.drop_load('copy', if_exists => true); DROP TABLE IF EXISTS copy; DROP FOREIGN TABLE IF EXISTS origin.s");
    $there->sql(<<~"SQL");
        SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication \\gexec
        DROP SCHEMA IF EXISTS public, away CASCADE; CREATE SCHEMA public; CREATE SCHEMA away; $setup
        SQL
    $here->sql('CREATE FOREIGN TABLE origin.s (id int, v int) SERVER origin OPTIONS (schema_name \'public\')');
    return messages(Remote::definition('copy', 'origin.s', "delta_type => 'logical', publication => '$publication'"));
}

# Returns the reason for a reload, or else the errors of a sync and the rows that differ after it.
sub outcome () {
    my $errors = messages("CALL delta_load.sync('copy')");

    return $here->sql("SELECT 'reload: ' || reason FROM delta_load.status JOIN delta_load.loads USING (name) WHERE need_reload")
      || $errors . $here->sql(DeltaLoad::difference('origin.s', 'copy'));
}

for (
    [ $plain,                                        qr/does not exist.*CREATE PUBLICATION p FOR TABLE public\.s;/s ],
    [ "$plain CREATE PUBLICATION \"P\" FOR TABLE s", qr/Perhaps you meant "P"/ ],
    [ "$plain CREATE PUBLICATION p",                 qr/does not include.*ALTER PUBLICATION p ADD TABLE public\.s;/s ],
    [ "$plain $named WITH (publish = 'insert')",     qr/does not publish UPDATE, DELETE, TRUNCATE.*SET \(\Q$every\E\)/s ],
    [ "$plain $named WHERE (id > 1)",                qr/filters the rows of public\.s/ ],
    [ "$plain $named (v)",                           qr/leaves out key column "id"/ ],
    [ "$plain ALTER TABLE s REPLICA IDENTITY NOTHING",            qr/lacks the key \(id\).*REPLICA IDENTITY DEFAULT;/s ],
    [ "$plain ALTER TABLE s SET UNLOGGED; $all",                  qr/is unlogged.*ALTER TABLE public\.s SET LOGGED;/s ],
    [ "$plain $named; CREATE TABLE child (PRIMARY KEY (id)) INHERITS (s)", qr/ADD TABLE ONLY public\.child;/ ],
    [ "$parts ALTER TABLE low REPLICA IDENTITY NOTHING; $named",  qr/identity of table public\.low lacks/ ],
    [ "$parts CREATE PUBLICATION p FOR TABLE low",                qr/does not include public\.s/ ],
    [ 'CREATE TABLE s (id int, v int)',                           qr/has no key/ ],
    [ "CREATE VIEW s AS SELECT 1 AS id, 1 AS v; $all",            qr/is a view/ ],
    [ "CREATE TABLE s (v int, id int PRIMARY KEY GENERATED ALWAYS AS (v) STORED); $all", qr/is generated/ ],
    [ "$plain CREATE TABLE top (LIKE s) PARTITION BY RANGE (id); ALTER TABLE top ATTACH PARTITION s DEFAULT; "
        . "$all WITH (publish_via_partition_root)", qr/only as a part of its partitioned table/ ],
  )
{
    like(define($$_[0]), $$_[1], "refused: $$_[1]");
}
$here->sql('CREATE TABLE near (id int PRIMARY KEY)');
like(messages(Remote::definition('copy', 'near', "delta_type => 'logical', publication => 'p'")),
    qr/postgres_fdw/, 'a local source is refused');
$origin->gives('SELECT count(*) FROM pg_replication_slots', 0, 'no refusal leaves a slot');

for ([ 'p', ' P ' ], [ '"My Tables"', 'My Tables' ], [ '"it\'s, ""so"""', q{"it''s, ""so"""} ]) {
    is(define("$plain CREATE PUBLICATION $$_[0] FOR TABLE s", $$_[1]) . outcome(), '', "a publication typed as [$$_[1]]");
    $there->sql('DELETE FROM s WHERE id = 1');
    is(outcome(), '', '...is decoded');
}

# Makes the changes one by one, each between two writes. None may leave a difference or ask for a reload.
sub is_harmless ($setup, @changes) {
    is(define($setup) . outcome(), '', 'loaded: ' . $setup =~ s/.*CREATE PUB/PUB/sr);
    for my $change (@changes) {
        $there->sql("UPDATE s SET v = v + 100 WHERE id = 2; $change; UPDATE s SET v = v + 100 WHERE id = 12");
        is(outcome(), '', "harmless: $change");
    }
    return;
}

my @upkeep = ('ANALYZE s; VACUUM FULL s; GRANT SELECT ON s TO PUBLIC', 'ALTER TABLE s ADD more text; REINDEX TABLE s');
my $empty  = 'CREATE TABLE later (LIKE s); ALTER TABLE s ATTACH PARTITION later FOR VALUES FROM (200) TO (300)';
my @layout = (
    'CREATE TABLE next PARTITION OF s FOR VALUES FROM (100) TO (200); INSERT INTO s VALUES (100, 0), (101, 0)',
    "$empty; UPDATE s SET id = 200 WHERE id = 1",
    'TRUNCATE next; INSERT INTO s VALUES (102, 0)',
    'ALTER TABLE s DETACH PARTITION later',
    'DROP TABLE next'
);

is_harmless("$plain $named", @upkeep, 'CREATE TABLE other (); ALTER PUBLICATION p ADD TABLE other',
    'ALTER PUBLICATION p SET TABLE s', 'ALTER TABLE s REPLICA IDENTITY FULL; UPDATE s SET id = 3 WHERE id = 1');
is_harmless("$plain $all",    @upkeep, 'BEGIN; TRUNCATE s; INSERT INTO s VALUES (2, 2); COMMIT');
is_harmless("$plain $all", 'TRUNCATE s; ALTER TABLE s SET UNLOGGED; INSERT INTO s VALUES (5, 5); ALTER TABLE s SET LOGGED');
is_harmless("$plain $schema", @upkeep, 'ALTER PUBLICATION p ADD TABLE s');
is_harmless("$plain $named (id)", 'UPDATE s SET v = -1 WHERE id = 1');
is_harmless("$parts $_", @upkeep, @layout) for $named, $by_root;
is_harmless("$plain CREATE TABLE child (PRIMARY KEY (id)) INHERITS (s); $named", 'INSERT INTO child VALUES (5, 5)');

is_harmless("$_ $named", 'ALTER TABLE s ALTER v TYPE int USING v + 1000') for $plain, $parts;
is_harmless("$plain $named", 'ALTER TABLE s ALTER id TYPE int USING id + 50', 'ALTER TABLE s ADD n serial');

my $swap = 'ALTER TABLE s RENAME id TO was; ALTER TABLE s RENAME v TO id; ALTER TABLE s RENAME was TO v';

is_harmless("CREATE TABLE s (id int, v int, PRIMARY KEY (v, id)); INSERT INTO s VALUES (1, 5), (2, 6); $named",
    "$swap; DELETE FROM s WHERE id = 5; $swap");

# A command cannot compare keys, so it shows whether a load has taken rows to have gone.
define("$parts CREATE TABLE spare PARTITION OF s DEFAULT; $by_root");
$here->sql("UPDATE delta_load.loads SET write_mode = 'command', command = 'INSERT INTO copy SELECT id, v FROM delta'");
outcome();
$there->sql('VACUUM FULL s');
is(outcome(), '', 'VACUUM FULL of an empty partition is not taken for a TRUNCATE');
$there->sql('TRUNCATE low');
like(outcome(), qr/^reload: .*truncated/, 'a TRUNCATE that the log lacks is');

# Each change hides a write from the log, or might have. Some need a statement before the load can recover.
my $write = 'UPDATE s SET v = -1 WHERE id = 1; DELETE FROM s WHERE id = 2';
for (
    [ "$plain $named", "ALTER PUBLICATION p DROP TABLE s; $write", qr/does not include/, 'ALTER PUBLICATION p ADD TABLE s' ],
    [ "$plain $named", "ALTER PUBLICATION p DROP TABLE s; $write; ALTER PUBLICATION p ADD TABLE s", qr/all the time/ ],
    [ "$plain $named", "DROP PUBLICATION p; $write", qr/does not exist/, $named ],
    [ "$plain $named", "DROP PUBLICATION p; $write; $named", qr/publication "p"/ ],
    [ "$plain $named", "ALTER PUBLICATION p RENAME TO q; $write; ALTER PUBLICATION q RENAME TO p", qr/publication "p"/ ],
    [ "$plain $named", "ALTER PUBLICATION p SET (publish = 'insert'); $write; ALTER PUBLICATION p SET ($every)", qr/publication "p"/ ],
    [ "$plain $named", "ALTER PUBLICATION p SET TABLE s WHERE (id > 5); $write; ALTER PUBLICATION p SET TABLE s", qr/all the time/ ],
    [ "$plain $schema", "ALTER TABLE s SET SCHEMA away; DELETE FROM away.s WHERE id = 2; ALTER TABLE away.s SET SCHEMA public", qr/all the time/ ],
    [ "$plain $all",   "ALTER TABLE s SET UNLOGGED; $write; ALTER TABLE s SET LOGGED; VACUUM FULL s", qr/unlogged/ ],
    [ "$plain $named", 'ALTER TABLE s REPLICA IDENTITY NOTHING', qr/replica identity/, 'ALTER TABLE s REPLICA IDENTITY DEFAULT' ],
    [ "$plain $named", "ALTER TABLE s REPLICA IDENTITY USING INDEX s_v_key; $write", qr/replica identity/, 'ALTER TABLE s REPLICA IDENTITY DEFAULT' ],
    [ "$plain $named", "ALTER TABLE s REPLICA IDENTITY USING INDEX s_v_key; $write; ALTER TABLE s REPLICA IDENTITY DEFAULT", qr/replica identity/ ],
    [ "$parts $by_root", 'CREATE UNIQUE INDEX by_v ON low (v); ALTER TABLE low REPLICA IDENTITY USING INDEX by_v; '
        . 'UPDATE s SET id = 3 WHERE id = 1; ALTER TABLE low REPLICA IDENTITY DEFAULT; DROP INDEX by_v', qr/replica identity/ ],
    [ "$parts $named", 'ALTER PUBLICATION p SET (publish_via_partition_root)', qr/publication "p"/ ],
    [ "$parts $named", 'CREATE TABLE old (LIKE s); INSERT INTO old VALUES (200, 0); ALTER TABLE s ATTACH PARTITION old DEFAULT', qr/attached with rows/ ],
    [ "$parts $named", 'ALTER TABLE s DETACH PARTITION low; DELETE FROM low; ALTER TABLE s ATTACH PARTITION low FOR VALUES FROM (0) TO (10)', qr/detached or attached/ ],
  )
{
    my ($setup, $change, $reason, $remedy) = @$_;
    my $before = define($setup) . outcome();

    $there->sql($change);
    like($before . outcome(), qr/^reload: .*$reason/, "a gap: $change");
    $there->sql($remedy) if $remedy;
    $here->sql('UPDATE delta_load.loads SET enable_reload = true');
    my $reloaded = outcome();
    $there->sql('INSERT INTO s VALUES (7, 7); DELETE FROM s WHERE id = 12');
    is($reloaded . outcome() . $here->sql('SELECT kind FROM delta_load.runs ORDER BY run_id DESC LIMIT 1'), 'delta', '...and a reload recovers');
}

# ALTER PUBLICATION does not wait for writers, so this row is neither in the log nor in the reload.
my $writer = $origin->session;
define("$plain $named");
outcome();
$there->sql('ALTER PUBLICATION p DROP TABLE s');
$writer->sql('BEGIN; INSERT INTO s VALUES (8, 8)');
$there->sql('ALTER PUBLICATION p ADD TABLE s');
$here->sql('UPDATE delta_load.loads SET enable_reload = true');
is(outcome(), '', 'a reload beside a writer that began before the table was published');
$writer->sql('COMMIT');
is(outcome(), '', '...is repeated once that has committed');

# pgoutput fails on changes that are older than one of its publications, which must not stop the other members.
define("$plain $named; CREATE TABLE t (LIKE s INCLUDING ALL)");
$here->sql("UPDATE delta_load.loads SET load_group = 'both'; IMPORT FOREIGN SCHEMA public LIMIT TO (t) FROM SERVER origin INTO origin");
outcome();
my $traffic = 'UPDATE s SET v = v + 100; INSERT INTO t SELECT count(*), count(*) FROM t;';
my $both    = join ';', "CALL delta_load.sync('both')", DeltaLoad::difference('origin.s', 'copy'),
  DeltaLoad::difference('origin.t', 'second'), "SELECT count(*) FROM delta_load.runs WHERE name = 'copy' AND kind = 'reload'";

$there->sql("$traffic CREATE PUBLICATION newer FOR TABLE t; $traffic");
$here->sql(Remote::definition('second', 'origin.t', "publication => 'newer', load_group => 'both', enable_reload => true"));
for my $change ('', "DROP PUBLICATION newer; $traffic CREATE PUBLICATION newer FOR TABLE t;", '') {
    $there->sql("$change $traffic");
    is($here->sql($both), 0, 'a group with two publications: ' . ($change ? 'one is made anew' : 'both are decoded'));
}

# A member joins through run, after changes that are older than its publication. One of them commits while it waits.
my $appends = "load_group => 'both', write_mode => 'append', deletes => 'mark'";

$there->sql('CREATE TABLE aside (id int)');
$writer->sql('BEGIN; INSERT INTO aside VALUES (1)');
$there->sql("$traffic CREATE PUBLICATION newest FOR TABLE t (id); $traffic");
$here->sql(Remote::definition('third', 'origin.t', "publication => 'newest', $appends"));
$here->start("SELECT FROM delta_load.run('third')");
$origin->wait_for(Remote::visitors("query LIKE '%pg_locks%'"), 1);
$writer->sql('COMMIT');
is(($here->result)[1], '', 'a member joins through run, with a new publication');
$there->sql($traffic);
is($here->sql($both), 0, '...whose column list differs from that of another');
is($here->sql(DeltaLoad::difference('origin.t', 'SELECT id, v FROM third')), '', '...and it has each row once');
$there->sql("$traffic CREATE PUBLICATION latest FOR TABLE t");
$here->sql(Remote::definition('fourth', 'origin.t', "publication => 'latest', $appends"));
$here->sql("BEGIN; SELECT delta_load.run('fourth')");
$there->sql($traffic);
like(messages("SELECT delta_load.run('copy')"), qr/"latest" does not exist.*commit that run/s,
    'another run in the transaction of the first is told to wait for its commit');
is(messages("ROLLBACK; SELECT delta_load.run('fourth'); SELECT delta_load.run('copy')"), '', '...which is enough');
$here->sql("SELECT delta_load.drop_load(name) FROM unnest('{second,third,fourth}'::text[]) AS name");

# What one publication says about a partitioned table does not bear on the members that have another.
define("$parts $named; CREATE TABLE u (id int PRIMARY KEY); CREATE PUBLICATION leaf FOR TABLE low; "
      . 'CREATE PUBLICATION root FOR TABLE u, s WHERE (id <> 2) WITH (publish_via_partition_root)');
$here->sql(
    join ';',
    "UPDATE delta_load.loads SET load_group = 'both'",
    'IMPORT FOREIGN SCHEMA public LIMIT TO (u, low) FROM SERVER origin INTO origin',
    Remote::definition('rooted', 'origin.u',   "publication => 'root', load_group => 'both'"),
    Remote::definition('leaf',   'origin.low', "publication => 'leaf', $appends"),
    'CALL delta_load.sync()');
$there->sql('DELETE FROM s WHERE id = 12; UPDATE s SET v = 0 WHERE id = 2');
$here->sql('CALL delta_load.sync()');
is($here->sql(DeltaLoad::difference('origin.s', 'copy')), '', "another publication's row filter hides nothing");
is($here->sql('SELECT count(*), count(_deleted_at) FROM leaf'), '3|0', 'a partition gets no keys of its siblings');

$_->quit for $writer, $there, $here;
done_testing();
