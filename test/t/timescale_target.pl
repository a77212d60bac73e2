#!/usr/bin/perl
# Hypertables as targets. Each load has a twin with an ordinary target, and the two have to agree.
use v5.26;
use warnings;
use experimental 'signatures';
use Test::More;
use Timescale;

my $db = Timescale->node('main');
sub days (@days) { return Timescale::days(@days) }

my $key    = 'PRIMARY KEY (device, at)';
my $by_key = "delta_type => 'trigger'";
my $period = '_valid_from timestamptz, _valid_to timestamptz';

# For each load: its options, the rest of its target, and what to compare besides the source's columns.
my %loads = (
    merged   => [ $by_key,                                  $key ],
    grouped  => [ "$by_key, load_group => 'all'",           $key ],
    lenient  => [ "$by_key, max_rejects => 5",              "$key, CHECK (v <> 13)" ],
    compared => [ "delta_type => 'full'",                   $key ],
    by_xmin  => [ "delta_type => 'xmin'",                   $key ],
    marked   => [ "$by_key, deletes => 'mark'",             "_deleted_at timestamptz, $key", '_deleted_at IS NULL' ],
    replaced => [ "delta_type => 'full', write_mode => 'replace'", $key ],
    appended => [ "$by_key, write_mode => 'append'",        'CHECK (true)' ],
    logged   => [ "$by_key, write_mode => 'append', deletes => 'mark'", '_deleted_at timestamptz', '_deleted_at IS NULL' ],
    versions => [ "$by_key, write_mode => 'history'",       $period, '_valid_to IS NULL' ],
    part     => [ "$by_key, filter => 'device = 1', target_filter => 'device = 1'", $key ],
);
my @names = sort keys %loads;

$db->sql("CREATE TABLE s AS @{[ days(1, 4) ]}; ALTER TABLE s ADD $key");
for my $name (@names) {
    my ($options, $rest) = $loads{$name}->@*;
    $db->hypertable($name, $rest);
    $db->sql(join ';', "CREATE TABLE ${name}_twin (LIKE $name INCLUDING ALL)",
        map { Remote::definition($_, 's', "$options, on_schema_change => 'add'") } $name, "${name}_twin");
}

sub rows_of ($table, $more) { return "SELECT to_jsonb(t) - '{_deleted_at, _valid_from, _valid_to}'::text[], $more FROM $table t" }

# Compresses the targets, runs the statements, makes a call for each load, and compares the results and the rows.
sub agree ($title, $sql, $call = undef) {
    $call //= "run('%s')";
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my @steps = ('SET client_min_messages = warning', map { "SELECT FROM show_chunks('$_') AS c, compress_chunk(c)" } @names);
    my $counts = "SELECT status, rows_inserted, rows_updated, rows_deleted, rows_rejected FROM delta_load.$call";

    push @steps, $sql;
    for my $name (@names) {
        my $more = $loads{$name}[2] // 'true';
        my @pair = ($name, "${name}_twin");
        my ($got, $expected) = map { sprintf $counts, $_ } @pair;
        push @steps, "SELECT '$name', * FROM ($got EXCEPT $expected) AS d",
          "SELECT '$name', * FROM (" . DeltaLoad::difference(map { rows_of($_, $more) } @pair) . ') AS d';
    }
    return is($db->sql(join ";\n", @steps) =~ s/^\n+//r, '', $title);
}

agree('first loads', 'SELECT');
agree('inserts, updates and deletes', <<~"SQL");
    INSERT INTO s @{[ days(5) ]}; INSERT INTO s VALUES (9, '2020-01-01', 0);
    UPDATE s SET v = 1 WHERE extract(hour FROM at) = device; DELETE FROM s WHERE extract(hour FROM at) = 7 AND device < 3;
    SQL
agree('keys that return, and a reject',
    "INSERT INTO s VALUES (1, '2020-01-02 07:00', 2); UPDATE s SET v = 13 WHERE device = 9");
agree('a new column', "ALTER TABLE s ADD w int DEFAULT 4; UPDATE s SET v = 3 WHERE device = 9");
$db->same('s', 'merged', 'merge gives the rows of the source');
is($db->sql("SELECT count(*) FROM delta_load.verify('$_')"), 0, "verify finds $_ sound") for qw(merged marked logged versions);

my $damage = join q{}, map { <<~"SQL" } map { ($_, "${_}_twin") } @names;
    DELETE FROM $_ WHERE at = '2020-01-01 10:00'; UPDATE $_ SET v = 99 WHERE at = '2020-01-02 10:00';
    INSERT INTO $_ (device, at) VALUES (1, '2020-01-03 10:30');
    SQL
agree('damage', $damage);
$db->gives("SELECT count(*) FROM delta_load.verify('merged')", 7, 'verify finds it in compressed chunks');
agree('repair', 'SELECT', "repair('%s')");
$db->same('s', 'merged', 'repair mends it');
agree('reloads', $damage =~ s/10:/11:/gr, "run('%s', reload => true)");
agree('TRUNCATE of the source', "TRUNCATE s; INSERT INTO s @{[ days(2) ]}");

# A number as the time, a second dimension, segments that may be NULL, a key without the time, and no superuser.
my %ann = (user => 'ann');
$db->sql('CREATE ROLE ann LOGIN; GRANT USAGE ON SCHEMA delta_load TO ann; GRANT CREATE ON SCHEMA public TO ann');
$db->sql(<<~"SQL", %ann);
    CREATE TABLE odd (id int PRIMARY KEY, n smallint NOT NULL, "Tag" text, v int);
    INSERT INTO odd SELECT g, g / 10 - 150, (ARRAY['it''s', '', 'a,b', NULL])[g % 4 + 1], 0 FROM generate_series(1, 3000) AS g;
    CREATE TABLE spread (LIKE odd);
    SELECT create_hypertable('spread', 'n', 'id', 2, chunk_time_interval => 100);
    ALTER TABLE spread SET (timescaledb.compress, timescaledb.compress_segmentby = '"Tag", v');
    CREATE TABLE past (LIKE odd, _valid_from timestamptz NOT NULL, _valid_to timestamptz);
    SELECT create_hypertable('past', '_valid_from');
    ALTER TABLE past SET (timescaledb.compress, timescaledb.compress_segmentby = '"Tag"');
    @{[ Remote::definition('spread', 'odd', "$by_key, key_columns => '{id}', batch_size => 1000") ]};
    @{[ Remote::definition('past',   'odd', "$by_key, key_columns => '{id}', write_mode => 'history'") ]};
    SQL
for my $change ('SELECT', 'UPDATE odd SET v = id, "Tag" = upper("Tag")', 'UPDATE odd SET v = -1 WHERE id % 4 > 1',
    'DELETE FROM odd WHERE id % 97 = 0')
{
    $db->compress($_) for qw(spread past);
    $db->sql("$change; CALL delta_load.sync('spread'); CALL delta_load.sync('past')", %ann);
    $db->same('odd', 'spread',                                                    "merge after $change");
    $db->same('odd', 'SELECT id, n, "Tag", v FROM past WHERE _valid_to IS NULL', "history after $change");
}
$db->sql('UPDATE odd SET n = 100 WHERE id = 1');
$db->refuses("SELECT delta_load.run('spread')", qr/another chunk/, 'a row cannot move to another chunk');

# An update would set columns of a unique index: a key whose equal values may differ, and a time outside the key.
$db->sql(<<~"SQL");
    CREATE TABLE priced (id numeric PRIMARY KEY, at timestamptz NOT NULL, v int);
    INSERT INTO priced SELECT g, timestamptz '2020-01-01' + g * interval '1 day', 0 FROM generate_series(1, 3) AS g;
    CREATE TABLE prices (LIKE priced, PRIMARY KEY (id, at));
    SELECT create_hypertable('prices', 'at', chunk_time_interval => interval '1 day');
    ALTER TABLE prices SET (timescaledb.compress, timescaledb.compress_segmentby = 'id');
    @{[ Remote::definition('prices', 'priced', "$by_key, key_columns => '{id}'") ]};
    SELECT delta_load.run('prices');
    SELECT compress_chunk(c) FROM show_chunks('prices', older_than => timestamptz '2020-01-04') AS c;
    UPDATE priced SET v = 1, at = at + (id = 3)::int * interval '1 hour';
    SQL
is($db->load('prices'), 'loaded +0 ~3 -0', 'columns of a unique index are set only where they change');
$db->same('priced', 'prices', 'and all rows are right');

$db->sql(<<~"SQL");
    CREATE TABLE dated (LIKE priced, $period, PRIMARY KEY (id, _valid_from));
    SELECT create_hypertable('dated', '_valid_from');
    ALTER TABLE dated SET (timescaledb.compress, timescaledb.compress_segmentby = 'id');
    @{[ Remote::definition('dated', 'priced', "$by_key, key_columns => '{id}', write_mode => 'history', valid_from => 'at'") ]};
    SELECT delta_load.run('dated');
    SELECT compress_chunk(c) FROM show_chunks('dated') AS c;
    UPDATE priced SET v = 2, at = at + (id = 1)::int * interval '30 days';
    SELECT delta_load.run('dated');
    SQL
$db->gives('SELECT id, v, _valid_to - _valid_from FROM dated ORDER BY 1, 2', "1|1|30 days\n1|2|\n2|2|\n3|2|",
    'compressed versions are ended and corrected');

# Rows without a key.
$db->hypertable('bag', 'CHECK (true)');
$db->sql("CREATE TABLE loose AS @{[ days(1, 2) ]}");
$db->define('bag', 'loose', "delta_column => 'at', write_mode => 'append'");
$db->load('bag');
$db->sql("INSERT INTO bag VALUES (7, '2020-01-01 05:00')");
$db->compress('bag');
$db->sql("SELECT delta_load.repair('bag')");
$db->same('loose', 'bag', 'repair deletes a compressed row without a key');
$db->sql("INSERT INTO bag VALUES (1, '2020-01-01 05:00', 0)");
$db->refuses("SELECT delta_load.repair('bag')", qr/Decompress it/, 'equal rows in a compressed chunk are refused');
$db->sql("SELECT decompress_chunk('@{[ $db->chunk('bag', 1) ]}'); SELECT delta_load.repair('bag')");
$db->same('loose', 'bag', 'and mended once that chunk is decompressed');

$db->hypertable('recent');
$db->define('recent', 's', $by_key);
$db->load('recent');
like($db->sql("SELECT * FROM delta_load.explain('recent')"), qr/ON CONFLICT/, 'a merge beside no compressed chunk is an upsert');

$db->hypertable('distant');
$db->attach('far', $db);
$db->borrow('far', 'distant');
like(($db->attempt("SELECT delta_load.create_load('distant', 's', 'far.distant', $by_key)"))[2],
    qr/wrong rows/, 'a hypertable on another server gets a warning');

# A table that becomes a hypertable, and a first load that is large enough to have its indexes built afterwards.
$db->sql(<<~"SQL");
    CREATE TABLE big AS SELECT device, at, 0 AS v FROM generate_series(1, 80) AS device,
        generate_series(timestamptz '2020-01-01', '2020-01-02 23:59', '2 min') AS at;
    ALTER TABLE big ADD $key; CREATE TABLE wide (LIKE big INCLUDING ALL);
    @{[ Remote::definition('wide', 'big', "$by_key, on_schema_change => 'add'") ]};
    SELECT FROM delta_load.explain('wide');
    SELECT create_hypertable('wide', 'at', chunk_time_interval => interval '1 day');
    SELECT delta_load.run('wide');
    ALTER TABLE wide SET (timescaledb.compress, timescaledb.compress_segmentby = 'device', timescaledb.compress_orderby = 'at');
    SQL
$db->gives('SELECT (SELECT count(*) FROM wide), count(*) FROM ONLY wide', '115200|0', 'a first load fills the chunks');
$db->compress('wide');

# Runs the load after a change, and returns how many rows were written to chunks, which counts decompressed ones.
sub written ($change) {
    $db->sql($change);
    return $db->sql(<<~'SQL') =~ s/^\n//r;
        BEGIN; SELECT FROM delta_load.run('wide');
        SELECT sum(pg_stat_get_xact_tuples_inserted(c)) FROM show_chunks('wide') AS c; COMMIT
        SQL
}
is(written("UPDATE big SET v = 1 WHERE (device, at) IN ((1, '2020-01-01'), (2, '2020-01-02'))"), 2 * 720, 'two updates decompress two batches');
is(written("DELETE FROM big WHERE (device, at) = (3, '2020-01-01')"), 720, 'a delete decompresses one');
is(written("UPDATE big SET v = v WHERE at = '2020-01-01 12:00'"),     0,   'rows that are the same decompress none');

$db->sql("UPDATE big SET v = 2 WHERE at = '2020-01-01 12:00'");
$db->refuses("SET timescaledb.max_tuples_decompressed_per_dml_transaction = 10; SELECT delta_load.run('wide')",
    qr/decompression limit/, 'a limit that someone has chosen holds');
$db->sql('ALTER TABLE big ADD w int DEFAULT 1');
$db->compress('wide');
$db->load('wide');
$db->gives('SELECT sum(w), sum(v) FROM wide', $db->sql('SELECT sum(w), sum(v) FROM big'), 'the default limit does not stop a load');

done_testing;
