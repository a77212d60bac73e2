#!/usr/bin/perl
# Every pair of delta type and write mode, with random options and random changes, against the model in Model.pm.
# ROUNDS is the number of cases for each pair. A case that fails leaves its SQL in the test's log.
# With TARGETS=citus, each target is handed to Citus in one of several ways.
use v5.26;
use warnings;
use experimental 'signatures';
use Citus;
use List::Util qw(max);
use Model;
use Storable qw(dclone);
use Test::More;
use Workload;

my $seed    = Workload::seed();
my $citus   = ($ENV{TARGETS} // '') eq 'citus';
my $node    = $citus ? Citus->cluster : Workload->launch('main');
my $session = $node->session;

# The case under way: its model, the models to roll back to, its statements, and how many of them have been sent.
my ($model, @savepoints, @script, $sent);

sub one_of     (@choices) { return Workload::one_of(@choices) }
sub chance     ($share)   { return rand() < $share }
sub literal    ($value)   { return defined $value ? "'$value'" : 'NULL' }
sub send_later (@sql)     { return push @script, map { "$_;" } @sql }

sub ask ($query) {
    send_later($query);
    my $sql = join "\n", @script[ $sent .. $#script ];
    $sent = @script;
    return $session->sql($sql) =~ s/^\n+//r;
}

sub random_case ($type, $mode) {
    my %case    = (type => $type, mode => $mode, map { $_ => chance(0.3) } qw(filter mapped));
    my $sees    = $type =~ /trigger|temporal|xmin/;
    my $periods = $type eq 'temporal' && $mode eq 'history';

    $case{key}            = one_of(qw(single composite nullable), $sees || $mode =~ /merge|history/ ? () : 'none');
    $case{delta_subset}   = chance(0.15);
    $case{skip}           = $type ne 'full' && !$periods && chance(0.1);
    $case{queued}         = $type eq 'run_id' && chance(0.4);
    $case{lookback}       = $type eq 'watermark' && chance(0.3);
    $case{ignore_changes} = $mode =~ /merge|history/ && $type ne 'temporal' && !$case{mapped} && chance(0.3);

    my $finds_deletes = $case{key} ne 'none' && ($sees || !$case{delta_subset} && $mode ne 'command');
    $case{deletes} = one_of('auto', $mode eq 'replace' || $periods ? () : 'ignore',
        $finds_deletes ? ('delete', $mode eq 'replace' ? () : 'mark') : ());
    return Model->new(%case);
}

# Column d is n in another type, with the amount by which a lookback covers three steps of n.
my @delta_types = (
    [ 'bigint',    'n',                                           '3' ],
    [ 'numeric',   'n / 2.0',                                     '1.5' ],
    [ 'date',      "date '2001-01-01' + n",                       '3 days' ],
    [ 'timestamp', "timestamp '2001-01-01' + n * interval '1 s'", '3 s' ],
    [ 'text',      "lpad(n::text, 6, '0')" ],
);

sub create_source ($delta_type) {
    my $temporal    = $model->{type} eq 'temporal';
    my $partitioned = !$temporal && chance(0.25);
    my %constraint  =
      (single => ', PRIMARY KEY (a)', composite => ', PRIMARY KEY (a, b)', nullable => ', UNIQUE (a, b)', none => '');

    send_later("CREATE TABLE s (a int, b text, v int, n int, d $delta_type->[0] GENERATED ALWAYS AS ($delta_type->[1]) STORED"
          . ($temporal ? ', began timestamptz, ended timestamptz' : '') . "$constraint{ $model->{key} })"
          . ($partitioned ? ' PARTITION BY HASH (a)' : ''));
    send_later(map { "CREATE TABLE s$_ PARTITION OF s FOR VALUES WITH (MODULUS 2, REMAINDER $_)" } 0, 1) if $partitioned;
    send_later('CREATE INDEX ON s (d)') if chance(0.5);
    return if !$temporal;

    my $clock = one_of('clock_timestamp()', "timestamptz '2001-01-01' + nextval('ticks') * interval '0.5 s'");
    send_later('CREATE TABLE h (LIKE s)', 'CREATE SEQUENCE ticks', <<~"SQL",
        CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS \$\$
        BEGIN
            OLD.ended = $clock;
            INSERT INTO h SELECT OLD.* WHERE TG_OP <> 'INSERT';
            IF TG_OP = 'DELETE' THEN RETURN OLD; END IF;
            NEW.began = OLD.ended;
            RETURN NEW;
        END \$\$
        SQL
        'CREATE TRIGGER keep BEFORE INSERT OR UPDATE OR DELETE ON s FOR EACH ROW EXECUTE FUNCTION keep()');
    return;
}

sub create_load ($delta_type) {
    my ($type, $mode) = @$model{qw(type mode)};
    my $columns = $model->{mapped} ? 'a, b, v' : 'a, b, v, n';
    my %options = (delta_type => $type, write_mode => $mode, deletes => $model->{deletes}, run_id_column => 'run');

    $options{key_columns}       = $model->{key} eq 'single' ? '{a}' : '{a, b}' if $model->{key} ne 'none';
    $options{delta_column}      = 'd'                                          if $type =~ /watermark|distinct|run_id/;
    $options{filter}            = 'v % 3 <> 0'                                 if $model->{filter};
    $options{columns}           = '{"a": "a", "b": "b", "v": "v * 2"}'         if $model->{mapped};
    $options{ignore_changes}    = '{n, d}'                                     if $model->{ignore_changes};
    $options{subset}            = 'delta'                                      if $model->{delta_subset};
    $options{skip_initial_load} = 'true'                                       if $model->{skip};
    $options{queued_only}       = 'true'                                       if $model->{queued};
    $options{lookback}          = $delta_type->[2]                             if $model->{lookback};
    $options{batch_size}        = one_of(1, 2, 5)                              if $mode ne 'replace' && chance(0.6);
    @options{qw(workers partition_column)}     = (2, 'a')                if chance(0.1);
    @options{qw(history_table period_columns)} = ('h', '{began, ended}') if $type eq 'temporal';
    if ($mode eq 'command') {
        send_later('CREATE TABLE t (a int, b text, v int, n int, _deleted_at timestamptz, run bigint)');
        $columns .= ', _deleted_at' if $model->sees_deletes;
        $options{command} = "INSERT INTO t ($columns, <targetrunidattr>) SELECT $columns, <targetrunid> FROM delta";
    }
    send_later("SELECT delta_load.create_load('l', 's', 't', "
          . join(', ', map { "$_ => '$options{$_}'" } sort keys %options) . ')');
    return;
}

# A row moves to another shard when v changes. A logged delete has no v.
sub distribute_target () {
    my $has_v  = $model->{mode} ne 'command' && !($model->{mode} eq 'append' && $model->{deletes} eq 'mark');
    my $column = one_of("'a'", "'a'", 'NULL', $has_v ? "'v'" : (), 'none');

    send_later('ALTER TABLE t DROP CONSTRAINT IF EXISTS t_pkey', 'DROP INDEX IF EXISTS t_a_idx, t_a_b_idx') if $column eq "'v'";
    send_later('SELECT FROM ' . ($column eq 'none' ? "create_reference_table('t')" : "create_distributed_table('t', $column)"));
    return;
}

# A watermark may tie with the highest value, or lie below it within the lookback, but it rises for each key.
sub next_value ($key) {
    return 0                                 if $model->{type} =~ /full|trigger|xmin/;
    return ++$model->{highest}               if $model->{type} eq 'temporal';
    return chance(0.1) ? undef : int rand 25 if $model->{type} ne 'watermark';

    my $previous = $model->{previous}{$key};
    my $step     = one_of(0, 0, 1, $model->{lookback} ? (-1, -3) : ());
    my $value    = max(($model->{highest} // 9) + $step, ($previous // 0) + 1);

    $model->{previous}{$key} = $value;
    return if !defined $previous && chance(0.15);
    $model->{highest} = max($value, $model->{highest} // 0);
    return $value;
}

sub random_row () {
    my %row = (a => int rand($model->{key} eq 'single' ? 16 : 8), v => int rand 6);

    $row{b} = $model->{key} eq 'single' ? 'x' : one_of('x', $model->{key} eq 'composite' ? 'y' : undef);
    return \%row;
}

sub where_key ($row) { return "WHERE a = $row->{a} AND b IS NOT DISTINCT FROM " . literal($row->{b}) }

# An insert, an update, or an update that gives another row this key.
sub write_row () {
    my $row = random_row();
    my $old = $model->{source}{ Model::key($row) } // (chance(0.2) ? $model->{source}{ Model::key(random_row()) } : undef);

    $row->{n} = next_value(Model::key($row));
    my $values = join ', ', map { literal($_) } @$row{qw(a b v n)};
    send_later($old ? "UPDATE s SET (a, b, v, n) = ($values) " . where_key($old) : "INSERT INTO s VALUES ($values)");
    $model->remove(Model::key($old)) if $old;
    $model->put($row);
    return;
}

sub delete_row () {
    my $row = $model->{source}{ Model::key(random_row()) } or return;

    send_later('DELETE FROM s ' . where_key($row));
    $model->remove(Model::key($row));
    return;
}

# A command cannot be told which keys went, and the versions that went are in no history table.
sub truncate_source () {
    return if $model->keeps_periods || $model->{mode} eq 'command' && $model->sees_deletes && $model->{deletes} ne 'ignore';

    # To xmin, a refill in the transaction that truncates looks like a rewrite, which stops a log.
    return if $model->{type} eq 'xmin' && @savepoints && $model->{mode} =~ /append|command/;
    send_later('TRUNCATE s');
    $model->remove($_) for keys $model->{source}->%*;
    $model->{truncated} = 1;
    return;
}

sub announce () {
    for my $n (map { int rand 25 } $model->{queued} ? 1 .. 4 : ()) {
        send_later("SELECT delta_load.queue_run_id('s', ($model->{to_delta})::text) FROM (VALUES ($n)) AS batch (n)");
        $model->{announced}{$n} = 1;
    }
    return;
}

sub begin () {
    send_later(@savepoints ? 'SAVEPOINT p' : 'BEGIN ISOLATION LEVEL ' . one_of('READ COMMITTED', 'REPEATABLE READ'));
    push @savepoints, dclone($model);
    return;
}

sub end ($commit) {
    my $before = pop @savepoints or return;

    send_later(@savepoints ? ($commit ? () : 'ROLLBACK TO p', 'RELEASE p') : $commit ? 'COMMIT' : 'ROLLBACK');
    $model = $before if !$commit;
    return;
}

# The target in the form that the model prints.
sub target () {
    my $is_log = $model->{mode} eq 'command' || $model->{mode} eq 'append' && $model->{deletes} eq 'mark';
    my $text   = $model->{mapped} ? "format('%s,%s,%s', a, b, v)" : "format('%s,%s,%s,%s', a, b, v, n)";
    my $closed = $model->{deletes} eq 'mark' ? '_deleted_at IS NOT NULL' : 'false';

    $closed = 'EXISTS (SELECT FROM t AS d WHERE (d.a, d.b) IS NOT DISTINCT FROM (t.a, '
      . ($model->{key} eq 'single' ? 'NULL' : 't.b') . ') AND d.run > t.run AND d._deleted_at IS NOT NULL)' if $is_log;
    ($text, $closed) = ("$text || ' #' || row_number() OVER (PARTITION BY a, b ORDER BY _valid_from)", '_valid_to IS NOT NULL')
      if $model->{mode} eq 'history';
    return ask("WITH t AS MATERIALIZED (TABLE t) SELECT ($text || CASE WHEN $closed THEN ' closed' ELSE '' END) COLLATE \"C\" FROM t"
          . ($is_log ? ' WHERE _deleted_at IS NULL' : '') . ' ORDER BY 1');
}

sub expect ($what, $got, $expected) {
    my %surplus;

    return if $got eq $expected;
    $surplus{$_}++ for split /\n/, $got;
    $surplus{$_}-- for split /\n/, $expected;
    die join("\n", "$what has too many or too few of:",
        map { "$_ ($surplus{$_})" } grep { $surplus{$_} } sort keys %surplus), "\n";
}

sub run_load ($reload) {
    my $mirrors = $model->sees_deletes && $model->{mode} =~ /merge|history/ && $model->{deletes} ne 'ignore'
      && !$model->{skip} && !$model->{delta_subset};

    send_later('SET delta_load.fast_paths = ' . one_of(qw(on on off)));
    if ($model->{started}) {
        expect('pending', ask("SELECT delta_load.pending('l')"), scalar $model->pending) if !$model->sees_deletes;
        expect('verify',  ask("SELECT * FROM delta_load.verify('l')"), '')               if $mirrors && chance(0.3);
    }
    send_later('DELETE FROM t') if $reload && $model->{mode} eq 'command';
    if (@savepoints || chance(0.3)) {
        send_later("SELECT FROM delta_load.run('l', reload => " . ($reload ? 'true' : 'false') . ')');
    }
    else {
        send_later('UPDATE delta_load.loads SET need_reload = true, enable_reload = true') if $reload;
        send_later("CALL delta_load.sync('l')");
        send_later('UPDATE delta_load.loads SET enable_reload = false') if $reload;
    }
    $model->run($reload);

    my $target = target();
    $model->{target} = [] if $model->{may_be_empty} && $target eq '';
    expect('target', $target, $model->target);
    expect('status', ask('SELECT state, reason FROM delta_load.status') =~ s/^running/ok/r, 'ok|');
    return;
}

my @steps = (
    (sub { write_row()  for 0 .. rand 6 }) x 7, (sub { delete_row() for 0 .. rand 4 }) x 4,
    (sub { run_load(0) }) x 7, (\&announce) x 2, (\&begin) x 2, (sub { end(chance(0.5)) }) x 4,
    sub { chance(0.5) ? run_load(1) : truncate_source() },
);

sub try_case ($type, $mode) {
    ($model, $sent, @savepoints, @script) = (random_case($type, $mode), 0);

    my $delta_type = one_of(grep { $_->[2] || !$model->{lookback} } @delta_types);
    $model->{to_delta} = $delta_type->[1];
    send_later('CREATE SCHEMA trial', 'SET search_path = trial');
    create_source($delta_type);
    write_row() for 1 .. one_of(0, 12, 12);
    create_load($delta_type);
    distribute_target() if $citus;
    one_of(@steps)->() for 1 .. 50;
    end(1) while @savepoints;
    run_load(0) for 1 .. 2;
    return 1;
}

for my $round (1 .. $ENV{ROUNDS} || 4) {
    for my $type (qw(full watermark distinct run_id trigger temporal xmin)) {
        for my $mode (qw(append merge replace history command)) {
            my $passed = eval { try_case($type, $mode) };
            my $error  = $@;

            if (!ok($passed, "$type and $mode, round $round of SEED=$seed")) {
                diag $error;
                note join "\n", @script;
            }
            $session->sql('ROLLBACK; DELETE FROM delta_load.loads; DROP SCHEMA trial CASCADE');
        }
    }
}
$session->quit;
done_testing();
