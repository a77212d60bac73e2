#!/usr/bin/perl
# Random shapes of target, write modes and deltas. Each case is loaded twice, into the schemas quick and slow, with
# delta_load.fast_paths on and off. Both must give the same rows, counts, trigger calls and error codes.
#
#   SEED, ROUNDS  the seed, and the number of cases (24)
#   CASE          runs only that case. A case that fails leaves its SQL in the test's log.
use v5.26;
use warnings;
use experimental 'signatures';
use List::Util qw(pairmap shuffle uniq);
use Test::More;
use Workload;

my $seed    = Workload::seed();
my $node    = Workload->launch('main', conf => ['client_min_messages = error']);
my $session = $node->session;
my (%case, @script, %outcomes);

sub one_of (@choices) { return Workload::one_of(@choices) }
sub chance ($share)   { return rand() < $share }

sub ask (@sql) {
    push @script, map { "$_;" } @sql;
    return $session->sql(join ";\n", @sql);
}

# The statements for each side, which they call SIDE.
sub on_both_sides (@sql) {
    return map { my $side = $_; map { s/SIDE/$side/gr } @sql } qw(quick slow);
}

$session->sql(<<~'SQL');
    CREATE DOMAIN amount AS bigint CHECK (VALUE < 1000);
    CREATE TABLE parents AS SELECT generate_series(0, 8) AS part;
    ALTER TABLE parents ADD PRIMARY KEY (part);
    CREATE TABLE calls (side text, what text);

    CREATE FUNCTION shown(r anyelement) RETURNS jsonb LANGUAGE sql AS $$
        SELECT to_jsonb(r) - '{serial, _valid_from, _valid_to, _deleted_at}'::text[] || jsonb_build_object('ended',
            coalesce(to_jsonb(r) ->> '_valid_to', to_jsonb(r) ->> '_deleted_at') IS NOT NULL) $$;
    CREATE FUNCTION log_call() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO calls VALUES (TG_TABLE_SCHEMA, concat_ws(' ', TG_NAME, TG_OP, TG_TABLE_NAME,
            CASE WHEN TG_LEVEL = 'ROW' THEN concat(shown(OLD), shown(NEW)) END));
        RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
    END $$;
    CREATE FUNCTION log_rows() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO calls SELECT TG_TABLE_SCHEMA, concat_ws(' ', TG_NAME, shown(changed)) FROM changed;
        RETURN NULL;
    END $$;
    CREATE FUNCTION change_row() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog AS $$
    BEGIN
        NEW.note := upper(NEW.note);
        RETURN NEW;
    END $$;
    CREATE FUNCTION skip_row() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
    BEGIN
        IF TG_OP = 'DELETE' THEN RETURN CASE WHEN OLD.amount % 5 <> 0 THEN OLD END; END IF;
        RETURN CASE WHEN NEW.amount % 7 <> 0 THEN NEW END;
    END $$;

    CREATE FUNCTION outcome(name text, reload bool) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        RETURN (SELECT concat_ws(' ', status, rows_read, rows_inserted, rows_updated, rows_deleted)
                FROM delta_load.run(name, reload));
    EXCEPTION WHEN OTHERS THEN
        RETURN 'error ' || SQLSTATE;
    END $$;
    SQL

sub random_case () {
    %case = map { $_ => chance(0.2) }
      qw(dropped default identity generated domain check unique partial expression changes skips logs_before logs_after
      logs_statements transitions chained parent children self collated filter batches tracking);
    $case{type}       = one_of(qw(trigger trigger watermark full));
    $case{mode}       = one_of(qw(merge merge merge history history append), $case{type} eq 'full' ? 'replace' : ());
    $case{deletes}    = one_of('delete', 'delete', $case{mode} eq 'replace' ? () : qw(mark ignore));
    $case{key}        = one_of('id', 'id', 'code', 'code, id', 'id, variant');
    $case{partitions} = one_of('', '', '', qw(range list hash nested));
    $case{index}      = one_of(qw(unique unique unique deferrable plain none));
    $case{one_row}    = $case{mode} =~ /merge|replace/;
    $case{index}      = 'plain' if !$case{one_row} && $case{index} ne 'none';
    $case{by}         = $case{partitions} eq 'list' ? 'part' : one_of('id', 'id', 'part');
    $case{$_} &&= $case{one_row} && !$case{partitions} for qw(unique children self);
    $case{children} &&= $case{mode} eq 'merge';
    $case{batches}  &&= $case{mode} ne 'replace';
    return;
}

sub columns () {
    return (
        id      => 'int',
        code    => 'text' . ($case{collated} ? ' COLLATE "POSIX"' : ''),
        variant => 'int',
        part    => 'int',
        amount  => $case{domain} && $case{mode} ne 'append' ? 'amount' : 'int',
        note    => 'text',
        version => 'bigint',
        $case{filter}    ? (shard => 'text')                                       : (),
        $case{default}   ? (origin => "text NOT NULL DEFAULT 'load'")              : (),
        $case{generated} ? (twice => 'bigint GENERATED ALWAYS AS (amount * 2) STORED') : (),
        $case{identity}  ? (serial => 'int NOT NULL GENERATED ALWAYS AS IDENTITY')  : (),
        $case{mode} eq 'history' ? (_valid_from => 'timestamptz', _valid_to => 'timestamptz')
        : $case{deletes} eq 'mark' ? (_deleted_at => 'timestamptz')
        :                            ());
}

sub create_table ($name, $partitioning) {
    my @columns = shuffle(pairmap { "$a $b" } columns());

    @columns = map { s/ GENERATED ALWAYS AS IDENTITY//r } @columns if $name ne 't';
    splice @columns, rand @columns, 0, 'dropped int' if $case{dropped};
    return "CREATE TABLE SIDE.$name (@{[ join ', ', @columns ]}) $partitioning",
      $case{dropped} ? "ALTER TABLE SIDE.$name DROP dropped" : ();
}

# A partition has the order of columns of its parent, or one of its own.
sub partition ($name, $parent, $bound, $partitioning = '') {
    return "CREATE TABLE SIDE.$name PARTITION OF SIDE.$parent $bound $partitioning" if chance(0.5);
    return create_table($name, $partitioning), "ALTER TABLE SIDE.$parent ATTACH PARTITION SIDE.$name $bound";
}

sub hash_partitions ($parent) {
    return map { partition("${parent}_$_", $parent, "FOR VALUES WITH (MODULUS 2, REMAINDER $_)") } 0, 1;
}

sub tables () {
    my $middle = $case{by} eq 'id' ? 20 : 4;

    return create_table('t', '') if !$case{partitions};
    return create_table('t', "PARTITION BY HASH ($case{by})"), hash_partitions('t') if $case{partitions} eq 'hash';
    return create_table('t', 'PARTITION BY LIST (part)'), partition('even', 't', 'FOR VALUES IN (0, 2, 4, 6, 8, NULL)'),
      partition('odd', 't', one_of('DEFAULT', 'FOR VALUES IN (1, 3, 5, 7)'))
      if $case{partitions} eq 'list';

    my $nested = $case{partitions} eq 'nested';
    return create_table('t', "PARTITION BY RANGE ($case{by})"),
      partition('low', 't', "FOR VALUES FROM (MINVALUE) TO ($middle)"),
      partition('high', 't', 'DEFAULT', $nested ? 'PARTITION BY HASH (id)' : ''), $nested ? hash_partitions('high') : ();
}

sub indexes () {
    my $key    = ($case{filter} ? 'shard, ' : '') . $case{key};
    my @wanted = $case{partitions} ? ($case{by}, $case{partitions} eq 'nested' ? 'id' : ()) : ();
    my $unique = join ', ', $key, grep { $key !~ /\b$_\b/ } uniq(@wanted);
    my %of_key = (
        unique     => "ALTER TABLE SIDE.t ADD UNIQUE @{[ one_of('', 'NULLS NOT DISTINCT') ]} ($unique)",
        deferrable => "ALTER TABLE SIDE.t ADD UNIQUE ($unique) DEFERRABLE",
        plain      => "CREATE INDEX ON SIDE.t ($key" . ($case{mode} eq 'history' ? one_of(')', ', _valid_to)',
            ') WHERE _valid_to IS NULL') : ')'));

    return $of_key{ $case{index} } // (),
      $case{unique}     ? 'ALTER TABLE SIDE.t ADD UNIQUE (version) ' . one_of('', 'DEFERRABLE') : (),
      $case{partial}    ? 'CREATE INDEX ON SIDE.t (amount) WHERE amount % 2 = 0'                 : (),
      $case{expression} ? 'CREATE INDEX ON SIDE.t (lower(note))'                                 : ();
}

sub constraints () {
    my $action = one_of('CASCADE', 'SET NULL', 'NO ACTION');

    return $case{check} ? 'ALTER TABLE SIDE.t ADD CHECK (amount < 1000)' : (),
      $case{parent} ? 'ALTER TABLE SIDE.t ADD FOREIGN KEY (part) REFERENCES parents' : (),
      $case{children} || $case{self} ? 'ALTER TABLE SIDE.t ADD UNIQUE (id)'          : (),
      $case{self} ? 'ALTER TABLE SIDE.t ADD FOREIGN KEY (variant) REFERENCES SIDE.t (id)' : (),
      'CREATE TABLE SIDE.children (id int' . ($case{children} ? " REFERENCES SIDE.t (id) ON DELETE $action)" : ')');
}

sub trigger ($name, $when, $how, $function) {
    return $case{$name} ? "CREATE TRIGGER \"$name $when\" $when ON SIDE.t $how EXECUTE FUNCTION $function()" : ();
}

sub triggers () {
    my $all = 'INSERT OR UPDATE OR DELETE';

    return trigger('changes', 'BEFORE INSERT OR UPDATE', 'FOR EACH ROW', 'change_row'),
      trigger('skips',       "BEFORE $all", 'FOR EACH ROW', 'skip_row'),
      trigger('logs_before', "BEFORE $all", 'FOR EACH ROW', 'log_call'),
      trigger('logs_after',  one_of("AFTER $all", 'AFTER UPDATE OF id', 'AFTER UPDATE OF note'), 'FOR EACH ROW', 'log_call'),
      trigger('logs_statements', one_of('BEFORE', 'AFTER') . " $all", '', 'log_call'),
      map { trigger('transitions', "AFTER $_->[0]", "REFERENCING $_->[1] TABLE AS changed", 'log_rows') }
      [qw(INSERT NEW)], [qw(UPDATE NEW)], [qw(DELETE OLD)];
}

sub loads () {
    my $key     = ($case{filter} ? 'shard, ' : '') . $case{key};
    my $mapping = join ', ', q("shard": "'eu'"), map { qq("$_": "$_") } qw(id code variant part amount note version);
    my @options = (
        "delta_type => '$case{type}', write_mode => '$case{mode}', deletes => '$case{deletes}', key_columns => '{$key}'",
        $case{type} eq 'watermark' ? "delta_column => 'version'"                                       : (),
        $case{filter}              ? "target_filter => \$\$shard = 'eu'\$\$, columns => \$\${$mapping}\$\$" : (),
        $case{batches}             ? 'batch_size => 7'                                                 : (),
        $case{tracking}            ? "tracking_table => 'SIDE.seen'"                                   : ());

    return "SELECT delta_load.create_load('SIDE', 'trial.s', 'SIDE.t', @{[ join ', ', @options ]})",
      $case{chained}
      ? "SELECT delta_load.create_load('SIDE_next', 'SIDE.t', 'SIDE.next', delta_type => 'trigger', key_columns => '{$key}')"
      : ();
}

sub new_rows ($from, $to) {
    my $variant = $case{key} =~ /variant/ || $case{self} ? 'nullif(g % 3, 0)' : 'g';

    return "INSERT INTO trial.s SELECT g, 'k' || g, $variant, g % 9, g, 'n' || g FROM generate_series($from, $to) g "
      . 'ON CONFLICT DO NOTHING';
}

sub some_rows () { return sprintf 'WHERE id %% %d = %d', 3 + rand 6, rand 3 }

sub random_change () {
    my $first  = 1 + int rand 50;
    my $update = "UPDATE trial.s SET version = nextval('trial.s_version_seq'),";

    return one_of(
        new_rows($first, $first + int rand 12),
        'DELETE FROM trial.s ' . some_rows(),
        map { "$update $_ " . some_rows() } 'amount = amount + 1',
        'part = (part + 3) % 9',
        'note = ' . one_of('NULL', "repeat(md5(id::text), 200)", "'x'"),
        'note = note', "id = id + 100 * version, code = 'x' || version");
}

# Everything that a user could see of one side.
sub run_and_look ($side, $reload) {
    my $lines = sub ($from) { "SELECT string_agg(line, E'\\n' ORDER BY line) FROM ($from) AS lines (line)" };

    return ask(
        "SET delta_load.fast_paths = @{[ $side eq 'quick' ? 'on' : 'off' ]}",
        "SELECT outcome('$side', $reload)",
        $lines->("SELECT relname || shown(t) FROM $side.t, pg_class c WHERE c.oid = t.tableoid"),
        $lines->("SELECT what FROM calls WHERE side = '$side'"),
        $lines->("SELECT 'child ' || children FROM $side.children"),
        $case{tracking} ? $lines->("SELECT (shown(seen) - '{_first_seen, _last_seen}'::text[])::text FROM $side.seen") : (),
        $case{chained}  ? ("SELECT outcome('${side}_next', false)", $lines->("SELECT shown(n)::text FROM $side.next n")) : ());
}

sub expect_same ($what, $one, $other) {
    return if $one eq $other;

    my %balance;
    $balance{$_}++ for split /\n/, $one;
    $balance{$_}-- for split /\n/, $other;
    die join("\n", "$what differ:", map { sprintf '%+d %.300s', $balance{$_}, $_ } grep { $balance{$_} } sort keys %balance)
      . "\n";
}

# Compares the target with the source, where it should be a copy. A scan by index must find the same rows.
sub check_target () {
    return if $case{skips} || $case{mode} eq 'append' || $case{deletes} eq 'ignore';

    my $columns = 'id, code, variant, part, amount, md5(upper(note))';
    my $current = "NOT (shown(t) -> 'ended')::bool" . ($case{filter} ? " AND shard = 'eu'" : '');

    expect_same('source and target', ask("SELECT $columns FROM trial.s ORDER BY $case{key}"),
        ask('SET enable_seqscan = off', "SELECT $columns FROM quick.t WHERE $current ORDER BY $case{key}", 'RESET enable_seqscan'));
    return;
}

sub run_both ($reload) {
    my ($quick, $slow) = map { run_and_look($_, $reload) } qw(quick slow);
    my ($outcome) = $quick =~ /^(error \w+|\w+)/ or die "the server gave no answer\n";

    expect_same('quick (+) and slow (-)', $quick, $slow);
    $outcomes{$outcome}++;
    check_target() if $outcome !~ /error/;
    ask('DELETE FROM calls');
    return;
}

sub try_case () {
    random_case();
    $case{chained} &&= $case{one_row};
    ask('CREATE SCHEMA trial',
        'CREATE TABLE trial.s (id int PRIMARY KEY, code text NOT NULL UNIQUE, variant int, part int, amount int, '
          . 'note text, version bigserial UNIQUE)',
        new_rows(1, 30),
        on_both_sides('CREATE SCHEMA SIDE', tables(), indexes(), constraints(),
            $case{filter} ? "INSERT INTO SIDE.t (shard, id, code, part) VALUES ('us', -1, 'k1', 0)" : (), triggers(), loads()));
    run_both('false');
    ask(on_both_sides('INSERT INTO SIDE.children SELECT id FROM SIDE.t WHERE id % 10 = 0')) if $case{children};
    for my $step (1 .. 3) {
        ask(map { random_change() } 0 .. rand 4);

        # One fault at a time, since it is open which of two is met first.
        ask("UPDATE trial.s SET version = DEFAULT, @{[ one_of('amount = 1000', 'part = 9') ]} WHERE id = 7")
          if $step == 3 && chance(0.4) && !$case{self} && !$case{children};
        run_both(chance(0.1) ? 'true' : 'false');
    }
    return 1;
}

for my $number ($ENV{CASE} ? $ENV{CASE} : 1 .. $ENV{ROUNDS} || 24) {
    srand $seed * 100_000 + $number;
    @script = ();

    my $passed = eval { try_case() };
    my $error  = $@;

    if (!ok($passed, "$case{type} and $case{mode}: SEED=$seed CASE=$number")) {
        diag $error;
        note join "\n", @script;
    }
    $session->sql('DELETE FROM delta_load.loads; DELETE FROM calls; DROP SCHEMA IF EXISTS trial, quick, slow CASCADE');
}
note "$_: $outcomes{$_} runs" for sort keys %outcomes;
ok($outcomes{loaded}, 'some runs have loaded rows') if !$ENV{CASE};
$session->quit;
done_testing();
