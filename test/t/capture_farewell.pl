#!/usr/bin/perl
# Dropping a foreign table tells its server, but never waits long for it.
use v5.26;
use warnings;
use Remote;
use Remote::Relay;
use Test::More;

my $origin = Remote->launch('origin');
my $db     = Remote->launch('db');

# A local load starts the capture, so the last reader to leave stops it.
$origin->sql('CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)');
$db->attach('origin', $origin);

sub become_last_reader {
    $origin->define('near', 'items', "delta_type => 'trigger'");
    $db->borrow('origin', 'items');
    $db->define('far', 'origin.items');
    $db->load('far');
    $origin->sql('DROP TABLE near');
    return;
}

sub messages_of {
    my ($sql) = @_;
    my ($status, undef, $messages) = $db->attempt("SET client_min_messages = warning; $sql");

    return $status ? "failed: $messages" : $messages;
}

my $archive = 'BEGIN; SELECT FROM origin.items; DROP FOREIGN TABLE origin.items; DROP TABLE far; COMMIT';

become_last_reader();
is(messages_of($archive), '', 'a transaction can read a foreign table and drop it');
$origin->gives('SELECT readers FROM delta_load.tracked', '{}', 'the reader is gone, though the table was in use');

$origin->sql("SELECT delta_load.untrack('items')");
become_last_reader();
$db->sql('DROP FOREIGN TABLE origin.items; DROP TABLE far');
$origin->gives('SELECT count(*) FROM delta_load.tracked', 0, 'the capture of an idle table stops');

become_last_reader();
my $other = $origin->session;
$other->sql('BEGIN; LOCK delta_load.capture_reader');
like(messages_of($archive), qr/\A\S*\s*WARNING.*lock timeout.*untrack/s, 'a lock on the source only causes a warning');
$other->quit;

my $silent = Remote::Relay::listener();
$db->borrow('origin', 'items');
$db->define($_, 'origin.items') for qw(one two three);
$db->sql("ALTER SERVER origin OPTIONS (SET host '127.0.0.1', SET port '" . $silent->sockport . "')");

my $messages = messages_of('DROP FOREIGN TABLE origin.items');
is(scalar(() = $messages =~ /WARNING.*still keeps changes/g), 3, 'so does a silent server, for each load');
is(scalar(() = $messages =~ /already failed/g),               2, 'and it is waited for only once');
$db->gives('SELECT count(*) FROM delta_load.loads', 0, 'the loads are dropped');

done_testing;
