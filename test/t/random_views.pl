#!/usr/bin/perl
# Trigger loads on random views under random writes. A view is either refused, or its target equals it after each run.
# The values come from small ranges, so that rows keep meeting, and each step writes few rows, so that a row which the
# trace has missed is not mended by the trace of another.
#
#   SEED, ROUNDS  the seed, and how often to draw 60 views (3)
use v5.26;
use warnings;
use experimental 'signatures';
use List::Util qw(shuffle uniq);
use Test::More;
use Workload;

my $seed   = Workload::seed();
my $node   = Workload->launch('main', conf => ['autovacuum = off']);
my @tables = qw(a b c);
my $names  = 0;

# For the view that is being drawn: the statements that create the views below it, and the columns that it mostly
# joins and groups by. Without such a habit few views could be traced.
my (@views, %favoured);

sub one_of (@choices) { return Workload::one_of(@choices) }
sub chance ($share)   { return rand() < $share }
sub name ($prefix)    { return $prefix . ++$names }
sub list (@columns)   { return join ', ', map { $_->{sql} } @columns }

# The tables' columns besides id: the type, the kind of columns that it is joined to, and a value.
my %columns = (
    k    => [ 'int',         'number', sub { 1 + int rand 12 } ],
    big  => [ 'bigint',      'number', sub { chance(0.1) ? 2**40 : 1 + int rand 12 } ],
    n    => [ 'numeric',     'number', sub { (1 + int rand 12) . one_of('', '.0', '.00', '.5') } ],
    word => [ 'text',        'text',   sub { q(') . one_of(qw(a A b B c d e f)) . q(') } ],
    code => [ 'varchar(3)',  'text',   sub { q(') . one_of(qw(a A b B c d e f)) . q(') } ],
    at   => [ 'timestamptz', 'time',   sub { sprintf q('2024-03-%02d %02d:00 UTC'), 1 + rand 8, one_of(1, 23) } ],
);
my @names = sort keys %columns;
my %expressions = (
    number => [ '(%s + 1)',     'abs(%s)', 'coalesce(%s, 3)' ],
    text   => [ 'lower(%s)',    "coalesce(%s, 'a')" ],
    time   => [ '(%s::date)',   "date_trunc('day', %s)" ],
);

sub value ($name) { return chance(0.12) ? 'NULL' : $columns{$name}[2]->() }

# A relation is an item of FROM, with its columns and those of them that tell its rows apart.
sub table () {
    my $alias = name('t');
    my $id    = { sql => "$alias.id", kind => 'number', favoured => $favoured{id} };

    return {
        from    => one_of(@tables) . " $alias",
        key     => [$id],
        columns => [ $id, map { { sql => "$alias.$_", kind => $columns{$_}[1], favoured => $favoured{$_} } } @names ]
    };
}

sub column ($relation, $kind = undef) {
    my @fitting = grep { !$kind || $_->{kind} eq $kind } $relation->{columns}->@*;
    my @usual   = grep { $_->{favoured} } @fitting;

    return one_of(@usual && chance(0.92) ? @usual : @fitting);
}

sub computed ($column) {
    return chance(0.8) ? $column : { %$column, sql => sprintf one_of($expressions{ $column->{kind} }->@*), $column->{sql} };
}

sub some_columns ($relation) { return uniq map { computed(column($relation)) } 0 .. rand 2 }

sub condition ($relation) {
    my $column = column($relation, 'number') or return 'true';
    return one_of("$column->{sql} > 3", "coalesce($column->{sql}, 0) < 9", "$column->{sql} IS NOT NULL");
}

sub equality ($one, $other) {
    my $column  = column($one);
    my $partner = column($other, $column->{kind}) or return 'true';

    return join chance(0.9) ? ' = ' : ' IS NOT DISTINCT FROM ', map { computed($_)->{sql} } $column, $partner;
}

sub joined ($one, $other) {
    my $type = one_of('', '', 'LEFT', 'LEFT', 'RIGHT', 'FULL');
    my $on   = equality($one, $other);

    $type = 'LEFT' if $type eq 'FULL' && $on =~ /DISTINCT/;
    $on .= ' AND ' . condition(one_of($one, $other)) if chance(0.25) && $on ne 'true';
    return {
        from => "($one->{from} $type JOIN $other->{from} ON $on)",
        map { $_ => [ $one->{$_}->@*, $other->{$_}->@* ] } qw(key columns)
    };
}

sub joined_using () {
    my ($one, $other) = (table(), table());
    my $shared = one_of(sort keys %favoured);
    my $alias  = name('j');
    my $type   = one_of('', 'LEFT', 'RIGHT', 'FULL');

    return {
        from    => "($one->{from} $type JOIN $other->{from} USING ($shared) AS $alias)",
        key     => [ $one->{key}->@*, $other->{key}->@* ],
        columns => [ { sql => "$alias.$shared", kind => $shared eq 'id' ? 'number' : $columns{$shared}[1], favoured => 1 },
                     map { $_->{columns}->@* } $one, $other ]
    };
}

sub lateral ($outer) {
    my ($inner, $alias) = (table(), name('l'));
    my $query = "SELECT $inner->{key}[0]{sql} FROM $inner->{from} WHERE " . equality($inner, $outer) . ' ORDER BY 1 LIMIT 1';

    return {
        from    => "($outer->{from} " . one_of('', 'LEFT') . " JOIN LATERAL ($query) AS $alias (id) ON true)",
        key     => $outer->{key},
        columns => [ $outer->{columns}->@*, { sql => "$alias.id", kind => 'number' } ]
    };
}

sub where ($outer) {
    my $inner = table();
    my $rows  = "FROM $inner->{from} WHERE " . equality($inner, $outer);
    my $in    = (column($outer, 'number') // { sql => 1 })->{sql} . ' %s (SELECT ' . column($inner, 'number')->{sql} . " FROM $inner->{from})";

    return chance(0.5) ? '' : ' WHERE ' . one_of(condition($outer), condition($outer), equality($outer, $outer), "EXISTS (SELECT $rows)",
        "NOT EXISTS (SELECT $rows)", sprintf($in, 'IN'), sprintf($in, one_of('IN', 'NOT IN')) . ' OR ' . condition($outer));
}

# A query has its text, its columns, and the number of leading ones that are its key.
sub query ($key, $others, $rest, $distinct = '') {
    my @columns = (@$key, @$others);

    return {
        sql   => "SELECT $distinct" . join(', ', map { $columns[$_]{sql} . " AS c$_" } keys @columns) . " $rest",
        shown => \@columns,
        key   => scalar @$key
    };
}

sub number ($sql) { return { sql => $sql, kind => 'number' } }

sub plain ($input) {
    my @columns = grep { chance(0.85) } $input->{columns}->@*;
    my $inner   = table();

    push @columns, number("(SELECT sum($inner->{key}[0]{sql}) FROM $inner->{from} WHERE " . equality($inner, $input) . ')') if chance(0.2);
    push @columns, number('rank() OVER (PARTITION BY ' . list(some_columns($input)) . ' ORDER BY ' . list($input->{key}->@*) . ')')
      while chance(0.2);
    return query($input->{key}, \@columns, "FROM $input->{from}" . where($input));
}

sub grouped ($input) {
    my @groups = some_columns($input);
    my $sum    = (column($input, 'number') // { sql => 1 })->{sql};

    return query(\@groups, [ number('count(*)'), number("sum($sum)") ],
        "FROM $input->{from}" . where($input) . ' GROUP BY ' . list(@groups) . (chance(0.25) ? ' HAVING count(*) > 1' : ''));
}

sub distinct ($input) {
    my @groups = some_columns($input);

    return query(\@groups, [], "FROM $input->{from}" . where($input), 'DISTINCT ') if chance(0.5);
    return query(\@groups, $input->{columns}, "FROM $input->{from} ORDER BY " . list(@groups, $input->{key}->@*),
        'DISTINCT ON (' . list(@groups) . ') ');
}

sub combined ($input) {
    my $operation = one_of('UNION ALL', 'UNION', 'INTERSECT', 'EXCEPT');
    my @sides     = map {
        query([ $operation eq 'UNION ALL' ? number($_->[1]) : (), column($_->[0], 'number') // number(1) ], [],
            "FROM $_->[0]{from}", 'DISTINCT ')
    } [ $input, 1 ], [ table(), 2 ];

    return { $sides[0]->%*, sql => "$sides[0]{sql} $operation $sides[1]{sql}" };
}

sub draw_query ($depth) { return one_of((\&plain) x 4, (\&grouped) x 2, \&distinct, \&combined)->(draw_relation($depth)) }

# Makes a relation of a query: as a subquery, through WITH, or as a view.
sub nested ($query) {
    my $alias   = name('q');
    my @columns = map { +{ $query->{shown}[$_]->%*, sql => "$alias.c$_" } } keys $query->{shown}->@*;
    my $from    = one_of("($query->{sql}) AS $alias", "(WITH w AS ($query->{sql}) TABLE w) AS $alias", $alias);

    push @views, "CREATE VIEW $alias AS $query->{sql};" if $from eq $alias;
    return { from => $from, columns => \@columns, key => [ @columns[ 0 .. $query->{key} - 1 ] ] };
}

sub draw_relation ($depth) {
    return table() if $depth == 0 || chance(0.15);
    return joined(draw_relation($depth - 1), draw_relation(int rand $depth)) if chance(0.55);
    return nested(draw_query($depth - 1))                                    if chance(0.55);
    return chance(0.5) ? joined_using() : lateral(draw_relation($depth - 1));
}

sub insert ($table, $id) { return "INSERT INTO $table VALUES ($id, " . join(', ', map { value($_) } @names) . ') ON CONFLICT DO NOTHING;' }

sub draw_write () {
    my ($table, $name, $id) = (one_of(@tables), one_of(@names), 1 + int rand 16);

    return one_of(
        insert($table, $id), insert($table, $id),
        ("UPDATE $table SET $name = " . value($name) . " WHERE id = $id;") x 3,
        "DELETE FROM $table WHERE id = $id;",
        "UPDATE $table SET id = (SELECT min(g) FROM generate_series(1, 20) g WHERE g NOT IN (SELECT id FROM $table)) WHERE id = $id;");
}

my $definition = join ', ', 'id int PRIMARY KEY', map { "$_ $columns{$_}[0]" } @names;
$node->sql(<<~"SQL");
    CREATE TABLE a ($definition);
    CREATE TABLE b ($definition);
    CREATE TABLE c ($definition) PARTITION BY RANGE (id);
    CREATE TABLE c_low PARTITION OF c FOR VALUES FROM (0) TO (8);
    CREATE TABLE c_high PARTITION OF c DEFAULT;
    SQL
$node->sql(<<~'SQL');
    CREATE FUNCTION define(view text, key text[]) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE 'TABLE ' || view;    -- PostgreSQL cannot plan every full join
        PERFORM delta_load.create_load(view, view::regclass, view || '_copy', 'trigger', key_columns => key);
        RETURN 'accepted';
    EXCEPTION WHEN feature_not_supported THEN
        IF SQLERRM !~ 'cannot tell which rows of view \w+ a change to table [abc] affects|^FULL JOIN' THEN RAISE; END IF;
        RETURN 'refused';
    END $$;

    -- Runs the loads, and returns those whose targets are wrong then.
    CREATE FUNCTION wrong_loads() RETURNS SETOF text LANGUAGE plpgsql AS $$
    DECLARE
        load text;
    BEGIN
        FOR load IN SELECT name FROM delta_load.loads ORDER BY 1 LOOP
            PERFORM delta_load.run(load);
            RETURN QUERY EXECUTE format('WITH v AS (TABLE %1$s) SELECT %1$L WHERE EXISTS (
                (TABLE v EXCEPT ALL TABLE %1$s_copy) UNION ALL (TABLE %1$s_copy EXCEPT ALL TABLE v))', load);
        END LOOP;
    END $$;
    SQL

my $settings = q(SET TimeZone = 'Asia/Tokyo'; SET client_min_messages = warning; SET jit = off;);
for my $round (1 .. $ENV{ROUNDS} || 3) {
    my (%scripts, @definitions);

    for (1 .. 60) {
        %favoured = map { $_ => 1 } split ' ', one_of(qw(id k k big n word code at), 'id k', 'k big', 'k n', 'word code');

        my ($view, $query) = (name('v'), draw_query(one_of(1, 1, 2, 2, 3)));

        $scripts{$view} = join "\n", splice(@views), "CREATE VIEW $view AS $query->{sql};";
        push @definitions, $scripts{$view}, "SELECT define('$view', '{" . join(',', map { "c$_" } 0 .. $query->{key} - 1) . "}');";
    }
    my @rows = map {
        my $table = $_;
        map { insert($table, $_) } (shuffle 1 .. 16)[ 0 .. 10 ]
    } @tables;
    my $accepted = () = $node->sql(join "\n", $settings, @rows, 'ANALYZE a, b, c;', @definitions) =~ /accepted/g;
    my @steps    = map { (map({ draw_write() } 0 .. rand 3), 'SELECT wrong_loads();') } 1 .. 14;
    my @wrong    = uniq split ' ', $node->sql(join "\n", $settings, 'SELECT wrong_loads();', @steps);

    note "$accepted views were accepted";
    cmp_ok($accepted, '>=', 12, 'many views are accepted');
    is("@wrong", '', "the targets equal their views: SEED=$seed ROUNDS=$round") or diag join "\n\n", @scripts{@wrong};
    $node->sql('DELETE FROM delta_load.loads; TRUNCATE a, b, c');
}
done_testing();
