#!/usr/bin/perl
# A mirror of a schema with all kinds of types and tables, and how it follows changes to that schema.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $origin = Remote->launch('origin', extension => 0);
my $db     = Remote->launch('db');
my $long   = 'x' x 63;

$origin->sql(<<~"SQL");
    CREATE ROLE reader LOGIN; CREATE EXTENSION citext; CREATE SCHEMA common;
    CREATE COLLATION common.own FROM "C";
    CREATE TYPE mood AS ENUM ('calm', 'glad');
    CREATE TYPE common.mood AS ENUM ('it''s');
    CREATE FUNCTION is_fine(int) RETURNS bool RETURN true;
    CREATE DOMAIN year AS int NOT NULL CHECK (is_fine(VALUE));
    CREATE DOMAIN late AS year; CREATE DOMAIN moods AS mood[]; CREATE DOMAIN code AS varchar(3) COLLATE "C";
    CREATE TYPE pair AS (m mood, c code); CREATE TYPE span AS RANGE (subtype = float8);
    CREATE TABLE plain (id int PRIMARY KEY, a text, b text); INSERT INTO plain VALUES (1, 'a', '7');
    CREATE TABLE typed (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED,
        m mood, o common.mood, l late, ls late[], ms moods, p pair[], s span, ss span_multirange, r regclass, a aclitem[],
        t text COLLATE common.own, n numeric(5, 2), j json);
    INSERT INTO typed VALUES (DEFAULT, DEFAULT, 'calm', 'it''s', 1, '{2}', '{glad}', '{"(calm,x)"}', '[1,2)', '{[1,2)}',
        'pg_class', '{reader=r/reader}', 't', 1.5, '{}');
    CREATE TABLE bare (v int, j json); INSERT INTO bare VALUES (1, '1'), (1, '1');
    CREATE TABLE by_index (v int NOT NULL UNIQUE); INSERT INTO by_index VALUES (1);
    CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, v int); INSERT INTO deferred VALUES (1, 1), (2, 2);
    CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE part PARTITION OF parted DEFAULT; INSERT INTO parted VALUES (1);
    CREATE TABLE parent (id int PRIMARY KEY, v int); CREATE TABLE child () INHERITS (parent);
    INSERT INTO parent VALUES (1, 1); INSERT INTO child VALUES (1, 2);
    CREATE TABLE "Odd ""One"".%" ("a b" int PRIMARY KEY); CREATE TABLE $long (id int PRIMARY KEY);
    CREATE TABLE mail (address citext PRIMARY KEY); INSERT INTO mail VALUES ('A');
    CREATE TABLE nothing (); CREATE TABLE guarded (id int); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
    CREATE VIEW shown AS SELECT id FROM plain; CREATE VIEW unnamed AS SELECT 1;
    CREATE MATERIALIZED VIEW stored AS SELECT id FROM plain;
    GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader;
    CREATE TABLE secret (id int); CREATE TABLE partly (id int PRIMARY KEY, pin int); INSERT INTO partly VALUES (1, 2);
    REVOKE SELECT ON secret, partly FROM reader; GRANT SELECT (id) ON partly TO reader;
    SQL
$db->attach('origin', $origin, mapping => { user => 'reader' });
$db->sql("SELECT delta_load.create_mirror('m', 'origin', 'public', 'copy', tables => '{*, shown, Stored}')");

# Makes the change on the source, syncs, and compares the tables.
sub follows ($change, $title, @tables) {
    my $rows = sub ($schema) {
        join ' UNION ALL ', map { "(SELECT to_jsonb(t)::text FROM $schema.$_ t ORDER BY 1)" } @tables;
    };

    $origin->sql($change);
    $db->sql("CALL delta_load.sync('m')");
    return is($db->sql($rows->('copy')), $origin->sql($rows->('public')), $title);
}

sub reported ($column, $expected, $title) {
    return $db->gives("SELECT string_agg(key, ' ' ORDER BY key) FROM delta_load.mirrors, jsonb_each($column)",
        $expected, $title);
}

my @all = (qw(plain typed bare by_index deferred parted parent child shown stored), '"Odd ""One"".%"', $long);

follows('SELECT', 'the first load', @all);
reported('set_aside', 'guarded mail nothing secret', 'what cannot be mirrored is reported');
reported('caveats',   'partly typed',                'and so are unreadable columns and missing collations');
like($db->sql("SELECT set_aside ->> 'mail' FROM delta_load.mirrors"), qr/CREATE EXTENSION citext/, 'with the cure');
$db->gives("SELECT to_regclass('copy.part'), to_regclass('copy.unnamed'), * FROM copy.partly",
    '||1', 'a partition gets no copy, and a view only by name');

my $next_xid = 'SELECT pg_snapshot_xmax(pg_current_snapshot())';
my $before   = $db->sql($next_xid);
$db->sql("CALL delta_load.sync('m')");
$db->gives("SELECT count(*) FROM delta_load.mirror_member WHERE xmin::text::int8 >= $before",
    0, 'tables that stay aside are not written again');

$db->sql('CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext');
follows(<<~'SQL', 'rows change, and a table comes once its extension is there', @all, 'mail');
    UPDATE deferred SET id = 3 - id; DELETE FROM bare WHERE ctid = '(0,1)'; INSERT INTO child VALUES (1, 3)
    SQL

$origin->sql("ALTER TYPE mood ADD VALUE 'sad' BEFORE 'calm'; ALTER TYPE mood ADD VALUE 'so so' BEFORE 'glad'");
$db->refuses("SELECT delta_load.run_group('m')", qr/new label.*CALL delta_load.sync/s, 'run_group cannot use new labels');
follows(<<~'SQL', 'labels, fields and columns arrive', 'typed', 'plain');
    ALTER TYPE mood RENAME VALUE 'calm' TO 'still'; ALTER TYPE pair ADD ATTRIBUTE n int;
    ALTER TABLE plain ADD m mood DEFAULT 'sad'
    SQL
$db->gives('SELECT enum_range(NULL::copy.mood)', '{sad,still,"so so",glad}', 'in their order');

follows('ALTER TABLE plain RENAME id TO number; ALTER TABLE plain RENAME a TO name', 'renamed columns', 'plain');
follows('ALTER TABLE plain ALTER b TYPE int USING b::int + 1',                       'a new type',      'plain');
follows('ALTER TABLE plain ALTER name TYPE bool USING true', 'one that the old values do not fit', 'plain');
follows(<<~'SQL', 'columns that swap their names', 'plain');
    ALTER TABLE plain RENAME b TO c; ALTER TABLE plain RENAME name TO b; ALTER TABLE plain RENAME c TO name
    SQL
follows(<<~'SQL', 'an enum is replaced by one in another order', 'plain', 'typed');
    ALTER TYPE mood RENAME TO former; CREATE TYPE mood AS ENUM ('glad', 'new', 'sad');
    ALTER TABLE plain ALTER m DROP DEFAULT, ALTER m TYPE mood USING 'new'
    SQL
follows(<<~'SQL', 'keys come and go', 'bare', 'deferred');
    ALTER TABLE bare ADD id serial PRIMARY KEY; GRANT SELECT ON bare_id_seq TO reader;
    ALTER TABLE deferred DROP CONSTRAINT deferred_pkey; INSERT INTO deferred VALUES (1, 5)
    SQL
follows('DROP TABLE by_index; CREATE TABLE fresh AS SELECT 1 AS v', 'one table goes and one comes', 'fresh');
reported('set_aside', 'by_index guarded nothing secret', 'the one that has gone is reported');
follows(<<~'SQL', 'tables come back by themselves', 'by_index', 'secret');
    CREATE TABLE by_index (v int NOT NULL UNIQUE); INSERT INTO by_index VALUES (2); GRANT SELECT ON secret TO reader
    SQL
$db->gives("SELECT name, state, reason FROM delta_load.status WHERE state <> 'ok'", '', 'all loads are well');

done_testing;
