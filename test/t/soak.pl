#!/usr/bin/perl
# Local and remote loads of every delta type, some in groups, run by clients and by the scheduler under concurrent
# writers, while statements are cancelled, processes terminated and either server stopped without a checkpoint.
# SOAK_FAULTS is the number of faults. One counts only if it hit a process at work.
use v5.26;
use warnings;
use experimental 'signatures';
use Test::More;
use Time::HiRes qw(sleep);
use Workload;

my $seed   = Workload::seed();
my $wanted = $ENV{SOAK_FAULTS} || 12;
my $origin = Workload->launch('origin', conf => ['wal_level = logical'])->create_sources;
my $db     = Workload->launch('db', conf => [ "shared_preload_libraries = 'delta_load'", 'delta_load.max_workers = 2' ]);

sub random_options () {
    return join ', ', 'batch_size => ' . Workload::one_of(20, 100, 'NULL'),
      'schedule => ' . Workload::one_of("'1 s'", "'3 s'", 'NULL'),
      'load_group => ' . Workload::one_of("'one'", "'other'", ('NULL') x 6),
      rand() < 0.3 ? "workers => 2, partition_column => 'amount', partition_bounds => '{100, 500000}'" : ();
}

$origin->sql('CREATE PUBLICATION changes FOR TABLE events, items');
$db->create_sources;
$db->attach('origin', $origin);
$db->borrow('origin', qw(events items old_items));
$db->define_loads('near', options => \&random_options, xmin => 1);
$db->define_loads('far', options => \&random_options, from => 'origin', xmin => 1, publication => 'changes');

# Only a read of the whole source in one batch is parallel, so these keep parallel workers in play to the end.
$db->sql("UPDATE delta_load.loads SET workers = 2, batch_size = NULL, schedule = '300 ms' WHERE name ~ 'full_replace'");

# A client ends at its first error, so they are short-lived and replaced.
my @starters = (sub { $db->writers('--time=2') }, sub { $origin->writers('--time=2') }, sub { $db->runners('--time=2') });
my @clients  = map { $_->() } @starters;
my $messages = '';

sub commit_abandoned () {
    $_->attempt(q{SELECT format('COMMIT PREPARED %L', gid) FROM pg_prepared_xacts
                  WHERE prepared < now() - interval '1 s' \gexec}) for $db, $origin;
    return;
}

sub keep_busy () {
    commit_abandoned();
    for my $i (grep { !$clients[$_]->running } keys @clients) {
        $messages .= $clients[$i]->finish;
        $clients[$i] = $starters[$i]->();
    }
    return;
}

# Looks for a victim for up to a second.
sub signal ($node, $action, $victims) {
    return 't' eq $node->sql(<<~"SQL");
        CREATE FUNCTION pg_temp.strike() RETURNS boolean LANGUAGE plpgsql AS \$\$
        BEGIN
            FOR attempt IN 1 .. 200 LOOP
                IF (SELECT pg_${action}_backend(pid)
                    FROM (SELECT pid FROM pg_stat_activity WHERE $victims ORDER BY random() LIMIT 1) AS victim) THEN
                    RETURN true;
                END IF;
                PERFORM pg_sleep(0.005), pg_stat_clear_snapshot();
            END LOOP;
            RETURN false;
        END \$\$;
        SELECT pg_temp.strike()
        SQL
}

my $in_a_run = 'pid IN (SELECT pid FROM delta_load.progress)';
my $reading  = "application_name = 'delta_load'";
my $writing  = "state = 'idle in transaction' AND query ~ 'INSERT|queue_run_id'";
my %faults   = (
    'cancelled run'              => sub { signal($db,     'cancel',    $in_a_run) },
    'cancelled remote read'      => sub { signal($origin, 'cancel',    "$reading AND state = 'active'") },
    'terminated run'             => sub { signal($db,     'terminate', $in_a_run) },
    'terminated remote read'     => sub { signal($origin, 'terminate', $reading) },
    'terminated parallel worker' => sub { signal($db,     'terminate', "backend_type = 'parallel worker'") },
    'terminated scheduler'       => sub { signal($db,     'terminate', "backend_type = 'delta_load scheduler'") },
    'terminated writer'          => sub { signal(Workload::one_of($db, $origin), 'terminate', $writing) },
    'shutdown of the target'     => sub { $db->crash;     1 },
    'shutdown of the source'     => sub { $origin->crash; 1 },
);
my %count;

for (my $dealt = 0; $dealt < $wanted;) {
    my $fault = Workload::one_of(sort keys %faults);

    keep_busy();
    sleep 0.1 + rand 0.8;
    next if !$faults{$fault}->();
    $count{$fault}++;
    $dealt++;
}
while (grep { $_->running } @clients) {
    commit_abandoned();
    sleep 0.1;
}
$messages .= $_->finish for @clients;
$_->sql(q{SELECT format('COMMIT PREPARED %L', gid) FROM pg_prepared_xacts \gexec}) for $db, $origin;

# The backlog grows with the length of the soak, and small batches would take long to clear it.
$ENV{PG_TEST_TIMEOUT_DEFAULT} = DeltaLoad::patience() + $wanted;
$db->unschedule;
$db->sql('UPDATE delta_load.loads SET batch_size = 1000 WHERE batch_size > 0');

# A parallel worker cannot import the snapshot of a remote reader that has been terminated.
my $injected = 'cancel|terminat|connect|parallel worker|invalid snapshot id|snapshot .* does not exist|import the requested snapshot|'
  . 'prepared transaction with identifier';
is(join("\n", grep { !/$injected/ } $messages =~ /\b(?:ERROR|WARNING): .*/g), '', 'clients see only the faults');
$db->gives("SELECT DISTINCT error FROM delta_load.runs WHERE error !~ '$injected'", '', 'runs fail only from the faults');
$db->is_exact("after $wanted faults");
$_->gives('SELECT count(*) FROM delta_load.shadow', 0, 'the shadow tables empty on ' . $_->name) for $db, $origin;

note "$count{$_} x $_" for sort keys %count;
note $db->sql(<<~"SQL");
    SELECT format('$wanted faults with SEED=$seed in @{[ time - $^T ]} s: %s loads, %s committed runs, %s rows read',
                  count(DISTINCT name), count(*), sum(rows_read))
    FROM delta_load.runs WHERE status = 'loaded'
    SQL
done_testing();
