#!/usr/bin/perl
# The loads of views carry on after a dump and restore, with the changes that they had not read.
use v5.26;
use warnings;
use experimental 'signatures';
use DeltaLoad;
use PostgreSQL::Test::Utils qw(system_or_bail);
use Test::More;

my $node = DeltaLoad->launch('views');

$node->sql(<<~'SQL');
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE s (gone int, g int, m mood, n int) PARTITION BY HASH (n);
    CREATE TABLE s0 PARTITION OF s FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    INSERT INTO s SELECT 0, g, 'sad', 1 FROM generate_series(1, 100) g;
    CREATE VIEW by_gone AS SELECT gone AS k, sum(n) FROM s GROUP BY 1;
    CREATE VIEW by_g AS SELECT g AS k, sum(n) FROM s GROUP BY 1;
    CREATE VIEW by_m AS SELECT m AS k, sum(n) FROM s GROUP BY 1;
    SELECT delta_load.create_load(v, v::regclass, v || '_copy', delta_type => 'trigger', key_columns => '{k}')
    FROM unnest('{by_gone,by_g,by_m}'::text[]) AS v;
    CALL delta_load.sync();
    DROP VIEW by_gone;
    ALTER TABLE s DROP gone;
    UPDATE s SET g = 200, m = 'glad' WHERE g = 1;
    SQL

sub restore_as ($name, @options) {
    my $file = $node->basedir . "/$name.sql";

    system_or_bail('pg_dump', '-f', $file, @options, $node->connstr('postgres'));
    $node->sql("CREATE DATABASE $name");
    $node->sql("\\i $file", db => $name);
    return (db => $name);
}

my %in = restore_as('whole');
for my $round ('unread changes', 'later changes') {
    $node->gives("SELECT rows_read FROM delta_load.run('by_g')", 2, "$round: a run reads only what they affect", %in);
    $node->sql("SELECT delta_load.run('by_m')", %in);
    $node->same($_, "${_}_copy", "$round: $_", %in) for qw(by_g by_m);
    $node->sql("UPDATE s SET g = 300, m = 'sad' WHERE g = 200", %in);
}
$node->gives('SELECT DISTINCT state FROM delta_load.status', 'ok', 'no reload is due', %in);

my $remains = <<~'SQL';
    SELECT (SELECT count(*) FROM pg_trigger WHERE tgname ~ '^delta_load_')
         + (SELECT count(*) FROM pg_class WHERE relname ~ '^shadow_') + (SELECT count(*) FROM delta_load.capture)
    SQL

%in = restore_as('lacking', map { ('-T', $_) } qw(s s0 by_g by_m));
$node->sql('SELECT delta_load.drop_load(name) FROM delta_load.loads', %in);
$node->gives($remains, 0, 'the loads can be dropped if the dump has left their tables out', %in);

%in = restore_as('bare', '--schema-only');
$node->sql("INSERT INTO s VALUES (1, 'sad', 1); SELECT delta_load.untrack('s')", %in);
$node->gives($remains, 0, 'untrack removes what a restore without data has left', %in);

done_testing();
