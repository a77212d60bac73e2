#!/usr/bin/env perl
# The library is replaced, without a restart, by one whose shared memory has another layout.
use v5.26;
use warnings;
use experimental 'signatures';
use Carp qw(croak);
use DeltaLoad::Gate;
use File::Basename          qw(basename);
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Test::More;

my $node   = DeltaLoad::Gate->launch('main');
my $folder = PostgreSQL::Test::Utils::tempdir();
my $fast   = "schedule => '100 ms'";

# The server is made to load a copy of the library, which the test can replace.
my $installed = $node->sql(<<~'SQL');
    SELECT setting || '/' || file FROM pg_config, pg_ls_dir(setting) AS file
    WHERE name = 'PKGLIBDIR' AND file IN ('delta_load.so', 'delta_load.dylib')
    SQL
my $library = slurp_file($installed);

sub install ($layout) {
    (my $changed = $library) =~ s/delta_load layout/sprintf 'delta_load %06d', $layout/ge or croak 'no layout name';
    append_to_file("$folder/new", $changed);
    rename "$folder/new", "$folder/" . basename($installed) or croak "cannot rename: $!";
    return;
}

# Has the server prefer a library in the folder to its own, and starts a scheduled load.
sub start_schedule () {
    $node->sql(q{UPDATE pg_proc SET probin = 'delta_load' WHERE probin = '$libdir/delta_load'});
    $node->append_conf('postgresql.conf', "dynamic_library_path = '$folder:\$libdir'");
    $node->restart;
    $node->prepare;
    $node->define('a', $fast);
    $node->sql('SELECT delta_load.start_worker()');
    return $node->delivers('a', 'the first library keeps the schedule');
}

install(0);
start_schedule();

my $scheduler = q{SELECT pid FROM pg_stat_activity WHERE backend_type = 'delta_load scheduler'};
my $reason    = q{SELECT reason FROM delta_load.status WHERE name = 'a'};

sub is_replaced ($pid, $title) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $node->eventually("SELECT ($scheduler) <> $pid", 't', $title);
}

note 'A session is the first to load the new library';
my $pid = $node->sql($scheduler);
install(1);
$node->define('by_hand', '');
$node->gives(q{SELECT rows_inserted FROM delta_load.run('by_hand')}, 10, 'runs work');
is_replaced($pid, 'the scheduler is replaced');
$node->delivers('a', 'the schedule goes on');
$node->gives($reason, '', 'and status agrees');

note 'A worker of the old scheduler is the first';
$pid = $node->sql($scheduler);
install(2);
$node->sql(q{ALTER DATABASE postgres SET work_mem = '5MB'});
is_replaced($pid, 'the scheduler is replaced');
$node->define('b', $fast);
$node->delivers($_, "load $_ is scheduled") for qw(a b);
$node->gives(q{SELECT count(*) FROM delta_load.runs WHERE status = 'failed'}, 0, 'no run has failed');

note 'So many libraries that shared memory runs out';
for my $layout (3 .. 500) {
    install($layout);
    last if $node->sql($reason) =~ /shared memory/;
}
$node->gives($reason, 'no shared memory is left for the scheduler: restart the server', 'status says what to do');
like($node->error('SELECT delta_load.start_worker()'), qr/Restart the server/, 'and so does start_worker');
$node->sql('INSERT INTO by_hand DEFAULT VALUES');
$node->gives(q{SELECT rows_inserted FROM delta_load.run('by_hand')}, 1, 'runs still work');
unlike(slurp_file($node->logfile), qr/terminated by signal/, 'nothing has crashed');

for my $version (slurp_file('test/releases') =~ /^(\S+)/mg) {
    subtest "the scheduler of $version" => sub {
        plan skip_all => 'the released build needs make test, in a clone that has its commit'
          if !$ENV{SANDBOX} || !-d "$ENV{SANDBOX}/releases/$version";
        $node->stop;
        unlink "$folder/" . basename($installed) or croak "cannot unlink: $!";
        $node = DeltaLoad::Gate->launch('v' . $version =~ tr/./_/r, release => $version);
        start_schedule();
        $pid = $node->sql($scheduler);
        install(0);
        $node->sql('ALTER EXTENSION delta_load UPDATE');
        is_replaced($pid, 'the update replaces it');
        $node->delivers('a', 'the schedule goes on');
        $node->gives(q{SELECT count(*) FROM delta_load.runs WHERE status = 'failed'}, 0, 'no run has failed');
    };
}

done_testing;
