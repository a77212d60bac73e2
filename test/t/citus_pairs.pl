#!/usr/bin/perl
# The random test of every delta type and write mode, with Citus tables as targets.
use v5.26;
use warnings;

local $ENV{TARGETS} = 'citus';
local $ENV{ROUNDS}  = $ENV{ROUNDS} || 1;
exec $^X, (map { "-I$_" } @INC), 'test/t/random_pairs.pl' or die "cannot run random_pairs.pl: $!\n";
