# The servers, and the tables that the cases put on them.
package Bench::Servers;
use v5.32;
use warnings;
use experimental 'signatures';
use Exporter 'import';
use List::Util qw(max);
use Bench::Session qw(read_file);

our @EXPORT = qw(set_scale scaled start_servers describe_servers in_new_databases here origin
  move_to_default_server extra_server move_to shape create_table fill_sql create_orders upsert_sql link_orders create_load run_sql expect_same);

my @settings = qw(shared_buffers=2GB work_mem=64MB maintenance_work_mem=512MB max_wal_size=20GB
  checkpoint_timeout=1h autovacuum=off);
my ($scale, %host, %session, @extra_servers);

sub set_scale ($factor) { $scale = $factor; return }
sub scaled ($amount, $least = 1) { return max($least, int($amount * $scale)) }

sub start_servers () {
    # Without the short retry interval a subscription's time would include a wait for its worker.
    my %own = (
        here     => "@settings wal_retrieve_retry_interval=10ms",
        origin   => "@settings wal_level=logical log_connections=on",
        defaults => 'fsync=on',
    );
    for my $name (keys %own) {
        chomp($host{$name} = qx{test/cluster $name client_min_messages=warning $own{$name}});
        die "could not start a server\n" if $?;
    }
    return;
}

sub describe_servers () {
    my @processors = read_file('/proc/cpuinfo') =~ /^model name\s*: (.*)/mg;
    chomp(my $version = qx{pg_config --version});
    return sprintf "%s on %d x %s, scale %s.\nSettings: fsync=off %s.\n"
      . 'A remote source is a second server on this machine, reached through its socket.',
      $version, scalar @processors, $processors[0] // 'unknown', $scale, "@settings";
}

# The server with the targets and the local sources, and the one with the remote sources.
sub here ()   { return $session{here} }
sub origin () { return $session{origin} }

# For the rest of the case, here() is a server with PostgreSQL's default settings.
sub move_to_default_server () { $session{here} = $session{defaults}; return }

# Starts a server that preloads an extension and lasts for the case. Returns a session in a database that has it.
sub extra_server ($name, $extension, @own) {
    push @own, "shared_preload_libraries=$extension", 'shared_buffers=1GB', 'max_prepared_transactions=200';
    chomp(my $host = qx{test/cluster $name client_min_messages=warning @settings @own});
    die "could not start a server\n" if $?;
    push @extra_servers, $host;

    my $session = Bench::Session->new("host=$host dbname=postgres");
    $session->sql("CREATE EXTENSION $extension");
    return $session;
}

# For the rest of the case, here() is that session.
sub move_to ($session) { $session{here} = $session; return }

sub in_new_databases ($case) {
    state $count = 0;
    my $database = 'bench' . ++$count;
    my %admin    = map { $_ => Bench::Session->new("host=$host{$_} dbname=postgres") } keys %host;
    for my $name (keys %host) {
        $admin{$name}->sql("CREATE DATABASE $database");
        $session{$name} = Bench::Session->new("host=$host{$name} port=$ENV{PGPORT} dbname=$database");
        $session{$name}->sql('CREATE EXTENSION delta_load');
    }
    $case->();
    %session = ();
    system('pg_ctl', 'stop', '-s', '-m', 'immediate', '-D', "$_/data") for splice @extra_servers;
    $_->sql("DROP DATABASE $database WITH (FORCE)") for values %admin;
    return;
}

# A column is its name, its type and its value in row number g.
my $serial_key = [ id => 'bigint PRIMARY KEY', 'g' ];
my @common     = (
    [ customer   => 'integer',       'g % 1000' ],
    [ amount     => 'numeric(12,2)', 'g % 9999 / 7.0' ],
    [ status     => 'text',          q{'open'} ],
    [ note       => 'text',          q{repeat('x', 40)} ],
    [ updated_at => 'timestamptz',   q{now() - interval '200 days' + g * interval '1 s'} ],
);
my @extra  = map { ([ "number$_" => 'bigint', "g * $_" ], [ "text$_" => 'text', "repeat('y', 30) || g" ]) } 1 .. 12;
my %shapes = (
    narrow => { rows => 1_000_000, label => 'narrow rows', columns => [ $serial_key, @common ] },
    wide   => { rows => 250_000, label => 'rows of 30 columns', columns => [ $serial_key, @common, @extra ] },
    uuid   => {
        rows    => 1_000_000,
        label   => 'rows with a uuid key',
        columns => [ [ id => 'uuid PRIMARY KEY', 'md5(g::text)::uuid' ], @common ]
    },
);

sub shape ($name) { return { $shapes{$name}->%*, rows => scaled($shapes{$name}{rows}, 1000) } }

sub create_table ($db, $table, $shape, $clauses = '') {
    return $db->sql("CREATE TABLE $table (" . join(', ', map { "$_->[0] $_->[1]" } $shape->{columns}->@*) . ") $clauses");
}

sub fill_sql ($table, $shape) {
    my $values = join ', ', map { $_->[2] } $shape->{columns}->@*;
    return "INSERT INTO $table SELECT $values FROM generate_series(1::bigint, $shape->{rows}) AS g";
}

sub create_orders ($db, $shape, $table = 'orders') {
    create_table($db, $table, $shape);
    return $db->sql(fill_sql($table, $shape) . "; CREATE INDEX ON $table (updated_at); VACUUM ANALYZE $table");
}

sub upsert_sql ($table, $shape, $query) {
    my (undef, @names) = map { $_->[0] } $shape->{columns}->@*;
    return "INSERT INTO $table $query ON CONFLICT (id) DO UPDATE SET " . join ', ', map { "$_ = excluded.$_" } @names;
}

# Makes the origin's orders visible as remote.orders.
sub link_orders () {
    my $options = join ', ', map { s/=(.*)/ '$1'/r } split ' ', origin->conninfo;
    return here->sql(<<~"SQL");
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER origin FOREIGN DATA WRAPPER postgres_fdw OPTIONS ($options, fetch_size '10000');
        CREATE USER MAPPING FOR postgres SERVER origin OPTIONS (user 'postgres');
        CREATE SCHEMA remote;
        IMPORT FOREIGN SCHEMA public LIMIT TO (orders) FROM SERVER origin INTO remote
        SQL
}

# The load is named after its target.
sub create_load ($source, $target, $options) {
    return here->sql("SELECT delta_load.create_load('$target', '$source', '$target', $options)");
}

sub run_sql ($name) { return "SELECT delta_load.run('$name')" }

sub fingerprint ($db, $table) {
    return $db->sql("SELECT count(*), sum(hash_record_extended(r, 0)) FROM $table AS r");
}

sub expect_same ($db, $source, @targets) {
    my $wanted = fingerprint($db, $source);
    for my $target (@targets) {
        my $got = fingerprint(here, $target);
        die "$target differs from $source: rows|checksum are $got, not $wanted\n" if $got ne $wanted;
    }
    return;
}

1;
