# A PostgreSQL::Test::Cluster with delta_load installed, and the checks that most tests need.
#
#   my $node = DeltaLoad->launch('main', conf => ["shared_preload_libraries = 'delta_load'"]);
#   $node->sql('CREATE TABLE s (id int PRIMARY KEY)');
#   $node->eventually('SELECT count(*) FROM copy', 3, 'the rows arrive', db => 'other', user => 'ann');
#
# Every method that runs SQL takes the options db (default postgres) and user (default the superuser).
package DeltaLoad;
use v5.26;
use warnings;
use experimental 'signatures';
use parent 'PostgreSQL::Test::Cluster';
use Carp qw(croak);
use DeltaLoad::Session;
use IPC::Run;
use Test::More;
use Time::HiRes qw(sleep time);

# Seconds after which waiting counts as failure.
sub patience () { return $ENV{PG_TEST_TIMEOUT_DEFAULT} || 60 }

# Returns the prefix of a server that has a released version of the extension, and builds that if need be.
sub released_server ($version) {
    my ($prefix, $messages);

    IPC::Run::run([ 'test/released-server', $version ], '>', \$prefix, '2>', \$messages)
      or croak "cannot build $version:\n$messages";
    chomp $prefix;
    return $prefix;
}

# Starts a node. conf: more lines for postgresql.conf. extension => 0: leave it out. release: a version in
# test/releases, to run in place of this tree. Other options go to init().
sub launch ($class, $name, %options) {
    my $conf      = delete $options{conf}      // [];
    my $extension = delete $options{extension} // 1;
    my $release   = delete $options{release};
    my $node      = $class->new($name, $release ? (install_path => released_server($release)) : ());

    {
        # Copying a cluster takes a tenth of the time of initdb.
        state $clusters = 0;
        local $ENV{CLUSTER_NUMBER} = ++$clusters;
        local $ENV{PATH} = $ENV{SANDBOX} && $^O eq 'linux' ? "$ENV{SANDBOX}/tree/test/cached:$ENV{PATH}" : $ENV{PATH};
        $node->init(extra => [ '--encoding=UTF8', '--locale=C' ], %options);
    }
    $node->append_conf('postgresql.conf', join "\n", 'shared_buffers = 32MB', 'max_connections = 30',
        'max_worker_processes = 16', 'max_prepared_transactions = 5', 'timezone = UTC', 'log_statement = none', @$conf);
    $node->start;
    $node->sql('CREATE EXTENSION delta_load') if $extension;
    return $node;
}

# Creates a database with the extension.
sub database ($self, $name) {
    $self->sql("CREATE DATABASE $name");
    $self->sql('CREATE EXTENSION delta_load', db => $name);
    return $name;
}

sub connection ($self, %options) {
    return $self->connstr($options{db} // 'postgres') . ($options{user} ? " user='$options{user}'" : '');
}

# Runs statements, each in its own transaction, up to the first error. Returns psql's status, output and messages.
sub attempt ($self, $sql, %options) {
    return $self->psql('', $sql, connstr => $self->connection(%options), timeout => patience());
}

# Returns the output, unaligned, and dies on an error.
sub sql ($self, $sql, %options) {
    my ($status, $output, $messages) = $self->attempt($sql, %options);
    croak "$sql\n$messages" if $status != 0;
    return $output;
}

# Returns the messages of statements that should fail, or '' if they did not.
sub error ($self, $sql, %options) {
    my ($status, undef, $messages) = $self->attempt($sql, %options);
    return $status != 0 ? $messages : '';
}

# Returns the query's output once it is as expected, or the last output or error when patience runs out.
sub poll ($self, $query, $expected, %options) {
    my $deadline = time + patience();
    my ($status, $output, $messages) = $self->attempt($query, %options);
    while (($status != 0 || $output ne $expected) && time < $deadline) {
        sleep 0.05;
        ($status, $output, $messages) = $self->attempt($query, %options);
    }
    return $status != 0 ? $messages : $output;
}

# Waits without counting as a test; dies if the value does not come.
sub wait_for ($self, $query, $expected = 't', %options) {
    my $got = $self->poll($query, $expected, %options);
    croak "gave up waiting for '$expected' from: $query\nlast answer: $got" if $got ne $expected;
    return;
}

sub gives ($self, $query, $expected, $name, %options) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is($self->sql($query, %options), $expected, $name);
}

sub eventually ($self, $query, $expected, $name, %options) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is($self->poll($query, $expected, %options), $expected, $name);
}

# A query for the first differences between two relations or SELECTs, as multisets of rows in text form.
sub difference ($one, $other) {
    ($one, $other) = map { /^\s*(?:SELECT|VALUES|WITH)\b/i ? "($_)" : $_ } $one, $other;
    ($one, $other) = map { "SELECT ROW(r.*)::text FROM $_ AS r" } $one, $other;
    return <<~"SQL";
        SELECT 'only in the first', * FROM ($one EXCEPT ALL $other) AS d UNION ALL
        SELECT 'only in the second', * FROM ($other EXCEPT ALL $one) AS d LIMIT 10
        SQL
}

sub same ($self, $one, $other, $name, %options) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $self->gives(difference($one, $other), '', $name, %options);
}

sub eventually_same ($self, $one, $other, $name, %options) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $self->eventually(difference($one, $other), '', $name, %options);
}

# A connection that stays open; see DeltaLoad::Session.
sub session ($self, %options) {
    return DeltaLoad::Session->new($self->installed_command('psql'), $self->connection(%options), patience());
}

# Changes a setting for the whole server and waits until new connections have it. Give the value as SHOW prints it.
sub configure ($self, $setting, $value) {
    $self->sql("LOAD 'delta_load'; ALTER SYSTEM SET $setting = '$value'; SELECT pg_reload_conf()");
    $self->wait_for("LOAD 'delta_load'; SHOW $setting", $value);
    return;
}

# Stops the server without a checkpoint and lets it recover.
sub crash ($self) {
    $self->stop('immediate');
    $self->start;
    return;
}

1;
