#!/usr/bin/env perl
# The transactions that sync makes do not depend on the default isolation level.
use v5.26;
use warnings;
use experimental 'signatures';
use DeltaLoad::Gate;
use Test::More;

my $node = DeltaLoad::Gate->launch('main', conf => ['default_transaction_isolation = serializable']);
$node->prepare;
$node->define($_, 'batch_size => 4', hold_at => 2,
    before => "ALTER TABLE ${_}_copy ADD level text DEFAULT current_setting('transaction_isolation')")
    for qw(a b);

my %sessions = map { $_ => $node->session } qw(a b);
for my $name (qw(a b)) {
    $sessions{$name}->start("CALL delta_load.sync('$name')");
    $node->held($name);
}
$node->release($_) for qw(a b);
for my $name (qw(a b)) {
    unlike(($sessions{$name}->result)[1], qr/ERROR/, "sync of $name succeeds beside the other");
    $node->gives("SELECT level, count(*) FROM ${name}_copy GROUP BY 1", 'read committed|10', 'in every batch');
}
is($sessions{a}->sql(q{DO $$ BEGIN CALL delta_load.sync(); ASSERT current_setting('transaction_isolation') = 'serializable'; END $$;
                       SHOW transaction_isolation}), 'serializable', "the caller's level is back afterwards");
$_->quit for values %sessions;

done_testing;
