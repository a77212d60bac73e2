# pgbouncer in transaction mode, on a loopback port in front of a node. It ends when the object does.
#
#   plan skip_all => 'pgbouncer is not installed' if !Remote::Pooler::program();
#   my $pooler = Remote::Pooler->new($origin, 'reader', default_pool_size => 1);
#   $db->attach('pooled', $origin, host => '127.0.0.1', port => $pooler->port, mapping => { user => 'reader' });
package Remote::Pooler;
use v5.26;
use warnings;
use experimental 'signatures';
use Carp qw(croak);
use File::Spec;
use IO::Socket::INET;
use IPC::Run;
use List::Util              qw(first);
use PostgreSQL::Test::Utils qw(append_to_file slurp_file);
use Remote::Relay;
use Time::HiRes qw(sleep time);

sub program () {
    return first { -x } map { "$_/pgbouncer" } File::Spec->path, '/usr/sbin';
}

sub new ($class, $node, $user, %settings) {
    my $folder = PostgreSQL::Test::Utils::tempdir();
    my $port   = Remote::Relay::listener()->sockport;
    my $self   = bless { node => $node, user => $user, port => $port, log => "$folder/log" }, $class;

    %settings = (
        listen_addr     => '127.0.0.1',
        listen_port     => $port,
        unix_socket_dir => '',
        auth_type       => 'trust',
        auth_file       => "$folder/users",
        logfile         => $self->{log},
        pool_mode       => 'transaction',
        %settings);
    append_to_file("$folder/users", qq{"$user" ""\n});
    append_to_file($self->{log},    '');
    append_to_file("$folder/ini",   join "\n", '[databases]', '* = host=' . $node->host . ' port=' . $node->port,
        '[pgbouncer]', (map { "$_ = $settings{$_}" } sort keys %settings), '');
    $self->{process} = IPC::Run::start([ program(), '-q', "$folder/ini" ]);

    my $deadline = time + DeltaLoad::patience();
    while ($self->logged !~ /process up/) {
        croak 'pgbouncer did not start: ' . $self->logged if time > $deadline;
        sleep 0.02;
    }
    return $self;
}

sub port ($self) { return $self->{port} }

sub logged ($self) { return slurp_file($self->{log}) }

# Runs SQL as another client of the pooler.
sub sql ($self, $sql) {
    return $self->{node}
        ->safe_psql('', $sql, connstr => "host=127.0.0.1 port=$self->{port} dbname=postgres user=$self->{user}");
}

sub DESTROY ($self) {
    local $? = $?;
    $self->{process}->kill_kill if $self->{process};
    return;
}

1;
