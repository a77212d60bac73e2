#!/usr/bin/env perl
# What each further member of a group costs: in messages, in statements on the source, in memory and in locks.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Test::More;

my $tables = 30;
my $origin = Remote->launch('origin', conf => ['log_statement = all']);
my $db     = Remote->launch('db', conf => [ 'max_locks_per_transaction = 10', 'autovacuum = off' ]);

# A third each is tracked, only has a key, and has none.
$origin->sql(<<~"SQL");
    SELECT format('CREATE TABLE t%s (id int %s, v text)', i, CASE WHEN i % 3 > 0 THEN 'PRIMARY KEY' END),
           format('INSERT INTO t%s VALUES (1, %L)', i, i),
           CASE WHEN i % 3 = 1 THEN format('SELECT delta_load.track(%L)', 't' || i) END
    FROM generate_series(1, $tables) AS i \\gexec
    SQL
$db->attach('origin', $origin);
my $caller = $db->session;
my $sync   = "CALL delta_load.sync('m')";

# Returns how many messages the source gets, and in how many statements it describes tables and their premises.
sub traffic ($sql) {
    my $log = $origin->log_during(sub { $caller->sql($sql) });
    return map { scalar(() = $log =~ /$_/g) } 'LOG:  statement:', 'nullable\(name\)', 'was replaced\', ev_class';
}

sub add_rows ($id) {
    return $origin->sql(join ';', map { "INSERT INTO t$_ VALUES ($id, '$_')" } 1 .. $tables);
}

my (undef, @statements) = traffic("SELECT delta_load.create_mirror('m', 'origin', 'public', 'm')");
is("@statements", '1 1', 'a definition asks about all tables at once');

$caller->sql($sync) for 1, 2;
(my $messages, @statements) = traffic($sync);
is("@statements", '1 1', 'so does a run');
cmp_ok($messages, '<=', 8, "an idle run sends $messages messages");

add_rows(2);
my @acknowledging = grep { /capture_acknowledge/ } split /LOG:  statement:/, $origin->log_during(sub { $caller->sql($sync) });
is(scalar @acknowledging, 2, 'the acknowledgements share one message before the run, and one after its commit');

# The members run in the order of their names, so t9 is the last.
$db->sql(<<~'SQL');
    CREATE TABLE peak (bytes bigint);
    CREATE FUNCTION note_peak() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO public.peak SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE name LIKE 'delta_load %';
        RETURN NULL;
    END $$;
    CREATE TRIGGER note_peak AFTER INSERT ON m.t9 FOR EACH ROW EXECUTE FUNCTION note_peak();
    SQL
add_rows(3);
$caller->sql($sync);
my $each = int($db->sql('SELECT max(bytes) FROM peak') / $tables / 1024);
ok($each > 0 && $each < 160, "a member with rows keeps $each kB");
$db->same("SELECT i, '$_' FROM generate_series(1, 3) AS i", "m.t$_", "t$_ has its own rows") for 1 .. 3;

my $hog = $db->session;
$hog->sql(<<~'SQL');
    DO $$ BEGIN
        PERFORM pg_advisory_lock(i) FROM generate_series(1, 100000) AS i;
    EXCEPTION WHEN out_of_memory THEN
        PERFORM pg_advisory_unlock(i) FROM generate_series(1, 40) AS i;
    END $$
    SQL
$db->refuses("SELECT delta_load.run_group('m')", qr/HINT:  A group locks.*max_locks_per_transaction/, 'too few locks get a hint');
$_->quit for $hog, $caller;
done_testing();
