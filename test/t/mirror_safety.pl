#!/usr/bin/perl
# What a mirror must never do: show a state that the source did not have, lose rows here, or run a stranger's code.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $origin = Remote->launch('origin', extension => 0);
my $db     = Remote->launch('db');

$origin->sql(<<~'SQL');
    CREATE TABLE a (id int PRIMARY KEY, v text, n numeric(6, 3)); INSERT INTO a VALUES (1, 'x', 1.125);
    CREATE TABLE b (id int PRIMARY KEY, s varchar(2)); INSERT INTO b VALUES (1, 'b');
    CREATE SCHEMA family; CREATE TABLE family.parent (id int PRIMARY KEY); INSERT INTO family.parent VALUES (1);
    CREATE TABLE family.child (v int) INHERITS (family.parent); INSERT INTO family.child VALUES (1, 2);
    CREATE TYPE side AS ENUM ('l', 'r'); CREATE TABLE c AS SELECT 'l'::side AS s;
    CREATE SCHEMA empty; CREATE SCHEMA common; CREATE DOMAIN common.code AS int;
    SQL
$db->attach('origin', $origin);

sub mirror ($name, $schema, $options = '') {
    return "SELECT delta_load.create_mirror('$name', 'origin', '$schema', '$name'$options)";
}

sub aside ($name, $table) {
    return $db->sql("SELECT set_aside ->> '$table' FROM delta_load.mirrors WHERE name = '$name'");
}

my $sync = "CALL delta_load.sync('m')";

$db->sql(mirror('m', 'public') . ';' . mirror('h', 'public', ", write_mode => 'history', tables => '{a}'"));
$db->sql('CALL delta_load.sync()');
$origin->sql('ALTER TABLE a ALTER n TYPE numeric(9, 1)');
$db->gives('CALL delta_load.sync(); SELECT m.a.n, h.a.n, (SELECT max(n_old) FROM h.a) FROM m.a, h.a WHERE _valid_to IS NULL',
    '1.1|1.1|1.125', 'versions are not rounded');

$origin->sql("ALTER TABLE a ALTER v TYPE int USING 7, ALTER id TYPE uuid USING md5('')::uuid; UPDATE b SET s = 'no'");
$db->sql("ALTER TABLE m.b ADD CONSTRAINT picky CHECK (s <> 'no')");
$db->refuses($sync, qr/picky/, 'the run after a change of type and key fails');
$db->gives('TABLE m.a', '1|x|1.1', 'and the copy is as it was');
$db->gives(mirror('m', 'public', ', batch_size => 9, or_replace => true') . '; TABLE m.a',
    "\n1|x|1.1", 'also after or_replace');
$db->gives("ALTER TABLE m.b DROP CONSTRAINT picky; $sync; SELECT v, batch_size FROM m.a, delta_load.loads WHERE name = 'm.a'",
    '7|9', 'until a run succeeds');

$origin->sql('ALTER TABLE a DROP v');
$db->sql($sync);
$origin->sql("ALTER TABLE a ADD v text DEFAULT 'new'");
$db->gives("$sync; SELECT v, v_old FROM m.a", 'new|7', 'a dropped column comes back with another type');

$db->sql('CREATE VIEW mine AS TABLE m.b; CREATE TABLE m.notes AS SELECT 1 AS v');
$origin->sql("ALTER TABLE b ALTER s TYPE text; UPDATE b SET s = 'long'; UPDATE a SET n = 2; CREATE TABLE notes AS SELECT 2 AS v");
$db->gives("$sync; SELECT n, (TABLE m.notes) FROM m.a", '2.0|1', 'a view stops no other table, and a namesake is kept');
like(aside('m', 'b'),     qr/used by a view/, 'the view is reported');
like(aside('m', 'notes'), qr/exists here/,    'and so is the namesake');
$db->gives("DROP VIEW mine; TRUNCATE m.notes; $sync; SELECT s, (TABLE m.notes) FROM m.b", 'long|2', 'both heal');

$origin->sql(join ';', map { "ALTER TYPE side RENAME VALUE $_" } "'l' TO 'x'", "'r' TO 'l'", "'x' TO 'r'");
$db->gives("DO 'BEGIN PERFORM delta_load.run(''m.c''); END'; $sync; SELECT s, enum_range(s) FROM m.c",
    'r|{r,l}', 'labels swap, and a run comes before the mirror has noticed');

$db->sql(mirror('f', 'family', ", delta_type => 'full'") . "; CALL delta_load.sync('f')");
$db->gives('SELECT count(*), (SELECT v FROM f.child) FROM f.parent', '2|2', "a child may repeat its parent's key");

$db->sql('CREATE ROLE mallory; CREATE SCHEMA m_common AUTHORIZATION mallory; CREATE DOMAIN m_common.code AS int CHECK (false)');
$origin->sql('CREATE TABLE coded AS SELECT 1::common.code AS c');
$db->sql($sync);
like(aside('m', 'coded'), qr/belongs to role "mallory"/, "a stranger's domain is not used");

$db->sql(mirror('f', 'family', ", write_mode => 'history', or_replace => true"));
$origin->sql('ALTER TABLE family.child NO INHERIT family.parent, ADD PRIMARY KEY (id)');
$db->sql("CALL delta_load.sync('f')");
$origin->sql('UPDATE family.child SET v = 3');
$db->gives("CALL delta_load.sync('f'); SELECT array_agg(v ORDER BY _valid_from), (SELECT count(*) FROM f.parent) FROM f.child",
    '{2,3}|1', 'a table keeps versions once it has a key');

my $other = $db->session;
$other->sql('BEGIN; ' . mirror('f', 'family', ", write_mode => 'history', or_replace => true"));
like(($db->attempt("CALL delta_load.sync('f')"))[2], qr/mirror "f" is being run or changed/, 'no run without a look at the schema');
$db->gives("SELECT DISTINCT status FROM delta_load.run_group('f')", 'busy', 'nor in run_group');
$other->sql('COMMIT');

my $error = "SELECT last_error LIKE '%does not exist%' FROM delta_load.mirrors WHERE name = 'e'";
$db->sql(mirror('e', 'empty') . '; ALTER SERVER origin RENAME TO away');
$db->refuses("CALL delta_load.sync('e')", qr/does not exist/, 'a mirror without loads fails');
$db->gives($error, 't', 'which is on record');
$db->gives("ALTER SERVER away RENAME TO origin; CALL delta_load.sync('e'); $error", '', 'until it works again');

done_testing;
