#!/usr/bin/env perl
# The README and docs/: their examples run and print what the pages show, their links lead somewhere, the reference
# names the whole interface, and every object has a comment. docs/development.md says how to write an example.
use v5.26;
use warnings;
use experimental 'signatures';
use DeltaLoad;
use File::Basename qw(basename dirname);
use PostgreSQL::Test::Utils;
use Test::More;

my @pages    = ('README.md', glob 'docs/*.md');
my ($shared) = run_command([ 'pg_config', '--sharedir' ]);
my $has_cron = -e "$shared/extension/pg_cron.control";

my $node   = DeltaLoad->launch('main');
my $source = DeltaLoad->launch('source', extension => 0, conf => ['wal_level = logical']);
$source->sql('CREATE DATABASE shop');
if ($has_cron) {
    $node->append_conf('postgresql.conf', join "\n", "shared_preload_libraries = 'pg_cron'",
        "cron.database_name = 'operation'", 'cron.use_background_workers = on');
    $node->restart;
}

sub psql_on ($server, $db) {
    my $psql = $server->session(db => $db);
    $psql->sql(<<~'SQL');
        \pset format aligned
        \pset tuples_only off
        \pset footer off
        SET client_min_messages = warning
        SQL
    return $psql;
}

# Without trailing spaces, and without the empty results of functions that return void.
sub as_shown ($output) {
    return "$output\n" =~ s/^ \w+ \n-+\n \n\n//mgr =~ s/ +$//mgr =~ s/\n*\z/\n/r;
}

sub run_examples ($page) {
    my $text = slurp_file($page);
    my $db   = lc basename($page, '.md');
    my $address = sprintf "host '%s', port '%d'", $source->host, $source->port;
    my %connections;

    $node->sql("CREATE DATABASE $db") if $text =~ /^```sql$/m;
    while ($text =~ /^```sql\n(.*?)^```\n(?:```text\n(.*?)^```\n)?/msg) {
        my ($sql, $shown) = ($1, $2);
        my $place = "$page:" . (1 + substr($text, 0, $-[0]) =~ tr/\n//);
        my ($where) = $sql =~ /\A-- (On the source server|In a second connection)/;

        next if $sql =~ /\A-- Needs pg_cron/ && !$has_cron;
        $sql =~ s/host '[^']*', port '\d+'/$address/ or BAIL_OUT("$place: no host and port") if $sql =~ /CREATE SERVER/;
        $where //= 'here';
        $connections{$where} //= $where =~ /source/ ? psql_on($source, 'shop') : psql_on($node, $db);
        $connections{$where}->start($sql);

        my ($output, $messages) = $connections{$where}->result;
        is($messages, '', "$place runs without errors or warnings");
        is(as_shown($output), $shown, "$place prints what the page shows") if defined $shown;
    }
    $_->quit for values %connections;
    return;
}

# A page's text under each heading of the second or third level.
sub sections ($page) {
    my (undef, %sections) = split /^\#{2,3} (.*)\n/m, slurp_file($page);
    return %sections;
}

sub leads_somewhere ($page, $link) {
    my ($file, $anchor) = split /#/, $link;
    $file = $file ? dirname($page) . "/$file" : $page;
    return -e $file unless -e $file && $anchor;

    my %sections = sections($file);
    return scalar grep { lc(tr/ /-/r) eq $anchor } keys %sections;
}

for my $page (@pages) {
    run_examples($page);
    is(join(' ', grep { !leads_somewhere($page, $_) } slurp_file($page) =~ /\]\(([^):]+)\)/g), '', "$page: links");
}

my $functions = q{pg_proc WHERE pronamespace = 'delta_load'::regnamespace};
my $columns   = q{pg_class c JOIN pg_attribute ON attrelid = c.oid
                  WHERE relnamespace = 'delta_load'::regnamespace AND attnum > 0 AND NOT attisdropped};

$node->gives(<<~"SQL", '', 'every function, view, table, sequence and column has a comment');
    SELECT oid::regprocedure::text FROM $functions AND obj_description(oid, 'pg_proc') IS NULL
    UNION ALL SELECT relname FROM pg_class
        WHERE relnamespace = 'delta_load'::regnamespace AND relkind <> 'i' AND obj_description(oid, 'pg_class') IS NULL
    UNION ALL SELECT relname || '.' || attname FROM $columns
        AND relkind IN ('r', 'v') AND col_description(c.oid, attnum) IS NULL
    SQL

my %reference = map { sections("docs/$_.md") } qw(reference options status);
$reference{$_} .= join '', @reference{qw(Reading Writing Running)} for qw(create_load loads);

# The query gives a heading of the reference, and a name that must stand under it as code.
sub documented ($query, $title) {
    my @rows = map { [ split /\|/ ] } split /\n/, $node->sql($query);
    my @missing = grep { ($reference{ $_->[0] } // '') !~ /[`(,] ?\Q$_->[1]\E[`( ]/ } @rows;

    return is(@rows ? join(', ', map { "$_->[0]: $_->[1]" } @missing) : 'nothing was checked', '', $title);
}

my $internal = q{obj_description(oid, 'pg_proc') LIKE 'Internal:%'};
documented("SELECT proname, unnest(proname::text || proargnames) FROM $functions AND NOT $internal",
    'the reference has every function, argument and option');
documented("SELECT 'Internal objects', proname FROM $functions AND $internal", 'and every internal function');
documented("SELECT relname, attname FROM $columns AND relkind = 'v'",          'and every column of a view');
documented(q{LOAD 'delta_load'; SELECT 'Settings', name FROM pg_settings WHERE name LIKE 'delta\_load.%'},
    'and every setting');

done_testing;
