#!/usr/bin/perl
# A source behind pgbouncer in transaction mode: loads leave nothing in its sessions, and rely on nothing there.
use v5.26;
use warnings;
use experimental 'signatures';
use Remote;
use Remote::Pooler;
use Test::More;

plan skip_all => 'pgbouncer is not installed' if !Remote::Pooler::program();

my $origin = Remote->launch('origin');
my $db     = Remote->launch('db');
my %loads  = (
    by_id   => "delta_column => 'id'",
    whole   => "delta_type => 'full'",
    changes => "delta_type => 'trigger'");
my $add_row = q{INSERT INTO spans SELECT max(id) + 1, '-1 day -1 hour', 0.1::float8 + 0.2, 'a\b' FROM spans};

$origin->sql(<<~'SQL');
    CREATE TABLE spans (id int PRIMARY KEY, span interval, ratio float8, note text);
    INSERT INTO spans SELECT g, '-1 day -1 hour', 0.1::float8 + 0.2, 'a\b' FROM generate_series(1, 100) g;
    SELECT delta_load.track('spans');
    CREATE ROLE reader LOGIN;
    GRANT SELECT ON spans TO reader;
    GRANT USAGE ON SCHEMA delta_load TO reader;
    ALTER ROLE reader SET IntervalStyle = sql_standard;
    ALTER ROLE reader SET DateStyle = German;
    ALTER ROLE reader SET standard_conforming_strings = off;
    ALTER ROLE reader SET client_encoding = LATIN1;
    SQL
$db->attach($_, $origin, $_ eq 'pooled' ? (mapping => { user => 'reader' }) : ()) for qw(direct pooled);
$db->borrow($_, 'spans') for qw(direct pooled);

sub through (%settings) {
    my $pooler = Remote::Pooler->new($origin, 'reader', %settings);
    $db->sql("ALTER SERVER pooled OPTIONS (SET host '127.0.0.1', SET port '" . $pooler->port . "')");
    return $pooler;
}

# Returns the notices.
sub all_load () {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $origin->sql($add_row);
    my (undef, undef, $messages) = $db->attempt('CALL delta_load.sync()');
    unlike($messages, qr/ERROR/, 'sync succeeds');
    $db->same('direct.spans', $_, "load $_ is exact") for sort keys %loads;
    return $messages;
}

subtest 'one session, shared with the application' => sub {
    my $pooler  = through(default_pool_size => 1);
    my $session = q{SELECT pg_backend_pid(), string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings
                    WHERE source <> 'default'};
    my $before  = $pooler->sql($session);

    $db->define($_, 'pooled.spans', $loads{$_}) for sort keys %loads;
    all_load();
    $db->sql(q{SELECT delta_load.pending('by_id'), delta_load.explain('whole'), delta_load.verify('changes')});
    is($pooler->sql($session), $before, 'the application gets the same session, with the same settings');

    $origin->sql($add_row);
    $db->sql('CREATE TRIGGER late AFTER INSERT ON whole EXECUTE FUNCTION suppress_redundant_updates_trigger()');
    $db->refuses(q{SELECT delta_load.run('whole')}, qr/must be called on update/, 'a run fails here');
    $db->sql('DROP TRIGGER late ON whole');
    is($pooler->sql($session), $before, 'and gives the session back as well');

    $loads{ranges} = "delta_type => 'full', workers => 2, partition_bounds => '{30, 60}'";
    $db->define('ranges', 'pooled.spans', $loads{ranges});
    like(all_load(), qr/reading without workers: .*no session free/, 'the leader does not wait for workers that get none');
};

subtest 'sessions that are reset and swapped after each transaction' => sub {
    my $pooler = through(default_pool_size => 3, server_reset_query_always => 1, server_round_robin => 1);

    $origin->sql(q{INSERT INTO spans (id, note) VALUES (200, U&'\20AC')});
    unlike(all_load(), qr/without workers/, 'workers read the ranges');
    unlike($pooler->logged, qr/client disconnect while server|unclean server/, 'every transaction was ended');

    $origin->sql('ALTER TABLE spans ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON spans USING (id <= 10)');
    $db->refuses("SELECT delta_load.run('$_')", qr/row-level security/, "a policy fails load $_") for qw(whole ranges);
};

done_testing;
