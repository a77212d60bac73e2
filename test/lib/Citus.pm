# A Citus coordinator with two workers, all with delta_load. The test is skipped where Citus is not installed.
#
#   my $db = Citus->cluster;
#   my ($one, $other) = $db->workers;
#   $db->sql("CREATE TABLE t (id int); SELECT create_distributed_table('t', 'id')");
package Citus;
use v5.26;
use warnings;
use experimental 'signatures';
use parent 'Remote';
use PostgreSQL::Test::Utils qw(run_command);
use Test::More;

# Returns the coordinator. The arguments are more lines for each node's postgresql.conf.
sub cluster ($class, @conf) {
    my ($share) = run_command([ 'pg_config', '--sharedir' ]);
    plan skip_all => 'Citus is not installed' if !-e "$share/extension/citus.control";

    my @settings = (
        "shared_preload_libraries = 'citus'", "listen_addresses = '127.0.0.1'",
        "citus.local_hostname = '127.0.0.1'", 'citus.enable_statistics_collection = off',
        'citus.shard_count = 4',              'max_connections = 100',
        'max_prepared_transactions = 100',    @conf);
    my @nodes = map { $class->launch($_, extension => 0, conf => \@settings) } qw(coordinator worker_1 worker_2);
    $_->sql('CREATE EXTENSION citus') for @nodes;

    my ($self, @workers) = @nodes;
    $self->sql("SELECT citus_set_coordinator_host('127.0.0.1', " . $self->port . ')');
    $self->sql("SELECT citus_add_node('127.0.0.1', " . $_->port . ')') for @workers;
    $self->sql('CREATE EXTENSION delta_load');
    $self->{workers} = \@workers;
    return $self;
}

sub workers ($self) { return $self->{workers}->@* }

# Compares the rows here, since Citus cannot plan every set operation.
sub same ($self, $one, $other, $name, %options) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my ($expected, $got) = map { [ sort split /\n/, $self->sql("\\pset null NULL\n$_", %options) ] }
      map { /^\s*(?:SELECT|VALUES|WITH)\b/i ? $_ : "SELECT * FROM $_" } $one, $other;
    return is_deeply($got, $expected, $name);
}

1;
