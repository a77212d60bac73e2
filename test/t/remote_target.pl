#!/usr/bin/perl
# A target on another server is asked only for the keys of the delta.
use v5.26;
use warnings;
use Remote;
use Test::More;

my $node = Remote->launch('main');

$node->sql(<<~'SQL');
    CREATE TABLE s (id int PRIMARY KEY, code varchar(10) NOT NULL UNIQUE, version bigserial);
    INSERT INTO s SELECT g, g FROM generate_series(1, 2000) g;
    CREATE TABLE by_id (LIKE s, PRIMARY KEY (id));
    CREATE TABLE by_code (LIKE s, PRIMARY KEY (code));
    CREATE FUNCTION rows_read(t regclass) RETURNS numeric RETURN pg_stat_get_tuples_returned(t) +
        (SELECT sum(pg_stat_get_tuples_returned(indexrelid)) FROM pg_index WHERE indrelid = t);
    SQL
$node->attach('far', $node, batch_size => 1000, application_name => 'far');
$node->borrow('far', qw(by_id by_code));

# A session reports what it has read when it ends.
my $far_sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'far'";
my %options      = (
    by_id   => "delta_type => 'trigger'",
    by_code => "delta_column => 'version', key_columns => '{code}', deletes => 'ignore'");

for my $name (sort keys %options) {
    $node->sql("SELECT delta_load.create_load('$name', 's', 'far.$name', $options{$name})");
    $node->load($name);
}
$node->sql(<<~'SQL');
    ANALYZE by_id, by_code;
    UPDATE s SET version = DEFAULT WHERE id % 500 = 0;
    DELETE FROM s WHERE id = 7;
    INSERT INTO s VALUES (0, '0');
    SQL
for my $name (sort keys %options) {
    $node->wait_for($far_sessions, 0);

    my $before = $node->sql("SELECT rows_read('$name')");

    like($node->load($name), qr/^loaded \+1 ~4/, "$name is written");
    $node->wait_for($far_sessions, 0);
    cmp_ok($node->sql("SELECT rows_read('$name')") - $before, '<', 100, 'and little of it is read');
    $node->same('s', "SELECT * FROM $name" . ($name eq 'by_code' ? ' WHERE id <> 7' : ''), 'and right');
}
$node->sql('CREATE TABLE parted (LIKE s) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parted DEFAULT');
$node->borrow('far', 'parted');
like(($node->attempt("SELECT delta_load.create_load('parted', 's', 'far.parted', delta_type => 'trigger')"))[2],
    qr/WARNING.*remote table public.parted.*wrong rows/, 'a partitioned table there gets a warning');
$node->loads_same('parted', 's', 'rows can be inserted into it');
$node->sql('DELETE FROM s WHERE id = 1');
$node->refuses("SELECT delta_load.run('parted')", qr/wrong rows/, 'a run that would change one fails');
$node->gives('SELECT count(*) FROM parted WHERE id = 1', 1, 'and leaves it alone');

done_testing();
