#!/usr/bin/perl
# A long tail: a run fetches little more than its new rows, and delivers exactly what reading all of it would.
use v5.26;
use warnings;
use experimental 'signatures';
use Test::More;
use Remote;

my $db = Remote->launch('db');
$db->attach('afar', $db);

# The mapping counts the rows that a run fetches. A view has no xmin, so its load reads the whole tail.
$db->sql(<<~'SQL');
    CREATE SEQUENCE fetched;
    CREATE FUNCTION counted(v text) RETURNS text LANGUAGE sql AS $$ SELECT nextval('fetched'); SELECT v $$;
    CREATE TABLE s (id int, day date DEFAULT '2020-01-01', v text DEFAULT repeat('x', 200)) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF s FOR VALUES FROM (MINVALUE) TO (10000) WITH (autovacuum_enabled = off);
    CREATE TABLE high (LIKE s INCLUDING DEFAULTS);
    INSERT INTO high (id) VALUES (10000);
    INSERT INTO s (id) SELECT generate_series(1, 1500);
    CREATE VIEW shown AS TABLE s;
    CREATE TABLE wanted AS SELECT 1400 AS up_to;
    SQL
$db->borrow('afar', 's');
my $log     = q{delta_column => 'day', write_mode => 'append', columns => '{"id": "id", "v": "counted(v)"}'};
my %sources = (here => 's', there => 'afar.s', whole => 'shown');
my $runner  = $db->session;
$db->define($_, $sources{$_}, $log) for sort keys %sources;

# Returns the rows that a run inserts, and those that it fetches.
sub run_counting ($name) {
    $runner->sql("SELECT setval('fetched', 1)");
    return ($runner->sql("SELECT rows_inserted FROM delta_load.run('$name')"),
        $runner->sql('SELECT last_value - 1 FROM fetched'));
}

# Checks that each load delivers that many rows, and unless $reads_all that it leaves most of the tail alone.
sub delivers ($count, $title, $reads_all = 0) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    for my $name (sort keys %sources) {
        my ($inserted, $fetched) = run_counting($name);
        is($inserted, $count, "$title: $name");
        cmp_ok($fetched, '<', 200, "$title: $name fetches little") unless $reads_all || $name eq 'whole';
    }
    return;
}

sub after ($sql, @expected) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $runner->sql($sql);
    return delivers(@expected);
}

my $stored = 'SELECT array_agg(x ORDER BY x) FROM (SELECT xmin::text FROM delta_load.ledger '
    . 'UNION ALL SELECT xmin::text FROM delta_load.shard_position) AS t (x)';

delivers(1500, 'the first load', 1);
my $before = $db->sql($stored);
delivers(0, 'an idle run');
$db->gives($stored, $before, 'an idle run stores nothing');

after('INSERT INTO s (id) VALUES (2000)', 1, 'a new row');
$db->gives('SELECT max(n) FROM (SELECT count(*) FROM delta_load.ledger l JOIN delta_load.shard_position p USING (load_id) '
        . 'WHERE l.xmin = p.xmin GROUP BY load_id) AS t (n)', 1, 'a new row changes one chunk');
after('INSERT INTO s (id) VALUES (7)',                          1, 'a twin');
after('UPDATE s SET v = v WHERE id = 300',                      0, 'an update that changes nothing');
after("UPDATE s SET v = 'b' WHERE id = 500",                    1, 'from A to B');
after('UPDATE s SET v = DEFAULT WHERE id = 500',                1, 'and back to A');
after('DELETE FROM s WHERE id = 700',                           0, 'a delete');
after('INSERT INTO s (id) VALUES (700)',                        1, 'the row returns');
after('DELETE FROM s WHERE id = 900; INSERT INTO s (id) VALUES (900)', 0, 'a row moves between two runs');
after('VACUUM FREEZE s',                                        0, 'frozen rows');
after('DELETE FROM s WHERE id = 20; VACUUM s; INSERT INTO s (id) VALUES (2001)', 1, 'a row takes the place of another');
$db->gives('SELECT DISTINCT sum(length(digests)) / 16 - (SELECT count(*) FROM s) FROM delta_load.ledger GROUP BY load_id',
    0, 'no digest outlives its row');

# The late row has a lower id than any snapshot lists, and leaves its block with as many rows as before.
my $writer = $db->session;
$writer->sql("BEGIN; SELECT txid_current(); SAVEPOINT a; UPDATE s SET v = 'late' WHERE id = 2001; RELEASE a");
after('INSERT INTO s (id) VALUES (2002)', 1, 'behind a writer');
after('INSERT INTO s (id) VALUES (2003)', 1, 'still behind it');
$writer->sql('COMMIT');
delivers(1, 'its subtransaction');

$runner->sql("BEGIN; INSERT INTO s (id) VALUES (2004)");
$db->sql('SELECT txid_current()');
is((run_counting('here'))[0], 1, 'a row of the own transaction');
$runner->sql("UPDATE s SET v = 'own' WHERE id = 2004");
is((run_counting('here'))[0], 1, 'its update');
$runner->sql("UPDATE s SET v = 'last' WHERE id = 2004; COMMIT");
delivers(1, 'its update after the last run');

after('VACUUM FULL s', 0, 'a rewrite', 1);
after('DELETE FROM s WHERE id = 1; ALTER TABLE s ATTACH PARTITION high DEFAULT', 1, 'a partition with an old row', 1);
after("INSERT INTO s (id, day) VALUES (2005, NULL)", 1, 'a first NULL', 1);
after("INSERT INTO s (id, day) VALUES (2006, NULL)", 1, 'a second NULL');
$db->same('there', 'whole', 'both ways have delivered the same');
after("INSERT INTO s (id, day) VALUES (2007, '2020-01-02')", 1, 'the mark moves on', 1);
$db->gives('SELECT DISTINCT sum(length(digests)) / 16 FROM delta_load.ledger GROUP BY load_id', 3, 'the ledgers shrink');

$db->sql("DELETE FROM s WHERE id > 2000");
$db->define('filtered', 's', "$log, filter => 'id BETWEEN (TABLE wanted) - 1300 AND (TABLE wanted)'");
$db->load('filtered');
$db->sql('UPDATE wanted SET up_to = up_to + 1');
is($db->load('filtered'), 'loaded +1 ~0 -0', 'a filter lets an old row in');

subtest 'temporal' => sub {
    $db->sql(<<~'SQL');
        CREATE TABLE t (id int PRIMARY KEY, v text DEFAULT repeat('x', 200), began timestamptz DEFAULT now(), ended timestamptz);
        CREATE TABLE past (LIKE t);
        INSERT INTO t SELECT generate_series(1, 1200);
        SQL
    $db->borrow('afar', qw(t past));
    my $options = q{period_columns => '{began, ended}', lookback => '1 day', columns => '{"id": "id", "v": "counted(v)"}'};
    $db->define('present',  't',      "$options, history_table => 'past'");
    $db->define('versions', 'afar.t', "$options, history_table => 'afar.past', write_mode => 'history'");
    $db->load($_) for qw(present versions);
    $db->sql('WITH gone AS (DELETE FROM t WHERE id = 5 RETURNING *) INSERT INTO past SELECT id, v, began, now() FROM gone; '
            . 'INSERT INTO t VALUES (0)');
    cmp_ok((run_counting($_))[1], '<', 200, "$_ fetches little") for qw(present versions);
    $db->same('SELECT id FROM t', 'SELECT id FROM present',                          'the current rows');
    $db->same('SELECT id FROM t', 'SELECT id FROM versions WHERE _valid_to IS NULL', 'the open versions');

    # The mark stays 2 s behind the clock, and is stored until it has caught up.
    $db->sql('SELECT pg_sleep(2.1)');
    $db->load($_) for qw(present versions present versions);
    $before = $db->sql($stored);
    $db->load($_) for qw(present versions);
    $db->gives($stored, $before, 'an idle run stores nothing');
};

subtest 'batches' => sub {
    $db->sql(<<~'SQL');
        CREATE TABLE b (id int PRIMARY KEY, v text, at timestamptz, few timestamptz, day date, never date);
        INSERT INTO b SELECT g, g, '2020-01-01'::date + g * interval '1 s', '2020-01-01'::date + g / 7 * interval '1 s',
                             '2020-01-01' FROM generate_series(1, 6000) g;
        CREATE VIEW unkeyed AS TABLE b;
        SQL
    $db->borrow('afar', 'b');
    for my $case ([qw(b at)], [qw(afar.b few)], [qw(unkeyed few)], [qw(b day)], [qw(b never)]) {
        my ($source, $column) = @$case;
        my $name = "${source}_$column" =~ tr/./_/r;
        $db->define($name, $source, ($log =~ s/day/$column/r) . ", lookback => '1 day', batch_size => 500");
        $db->sql("SELECT setval('fetched', 1); CALL delta_load.sync('$name')");
        $db->same('SELECT id, v FROM b', "SELECT id, v FROM $name", "$name has each row once");
        cmp_ok($db->sql('SELECT last_value FROM fetched'), '<', 3 * 6000, "$name is linear");
    }
};

$db->sql("CREATE TABLE n (at date); INSERT INTO n SELECT NULL FROM generate_series(1, 20000)");
$db->define('nulls', 'n', "delta_column => 'at'");
$db->load('nulls');
$db->gives("SELECT reason FROM delta_load.status WHERE name = 'nulls'",
    'a tail of 20000 rows slows its runs: rows whose delta value is NULL stay in it', 'status names the cause');

# After a crash, the other server may give out transaction ids again that a run has seen.
$db->sql("UPDATE s SET day = '2020-01-03'");
$db->load('there');
$_->quit for $runner, $writer;
$db->crash;
$runner = $db->session;
my ($inserted, $fetched) = run_counting('there');
ok($inserted == 0 && $fetched > 1000, 'a server that has crashed is read again');
cmp_ok((run_counting('there'))[1], '<', 200, 'but only once');

# Stored ledgers depend on these bytes.
$db->sql("CREATE TABLE big AS SELECT '2000-01-01'::date AS day, repeat('abc', 9000) AS t, repeat('xy', 9000)::bytea AS b");
$db->define('pieces', 'big', "delta_column => 'day'");
$db->load('pieces');
$db->gives(<<~'SQL', 't', 'a large value is hashed in pieces as it would be whole');
    SELECT substr(digests, 2) = substr(sha256(decode(repeat('00', 20), 'hex') || t::bytea || '\x0000'::bytea
                                              || convert_to(b::text, 'UTF8') || '\x00'::bytea), 2, 15)
    FROM big, delta_load.ledger JOIN delta_load.definition USING (load_id) WHERE name = 'pieces'
    SQL
done_testing();
