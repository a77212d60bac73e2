# Updates of scattered rows, between the turns of a race.
package Bench::Changes;
use v5.32;
use warnings;
use experimental 'signatures';
use Exporter 'import';
use Time::HiRes qw(sleep);

our @EXPORT = qw(change changed_rows_sql);

# Steps of a prime visit every row of a table once before any is visited again.
my $STEP  = 618_031;
my $taken = 0;
my $changed_after;

# Updates that many of the shape's rows in each table: the same rows, however many more a table has. Neither their
# keys nor their places are near those of the rows updated before and after them.
sub change ($db, $shape, $rows, @tables) {
    my ($key, $first) = ($shape->{columns}[0][2], $taken + 1);
    $taken += int $rows;
    $changed_after = $db->sql('SELECT now()');
    for my $table (@tables) {
        $db->sql(<<~"SQL");
            SET enable_hashjoin = off; SET enable_mergejoin = off;
            UPDATE $table SET amount = amount + 1, updated_at = clock_timestamp()
            FROM (SELECT n * $STEP % $shape->{rows} + 1 FROM generate_series(${first}::bigint, $taken) AS n) AS chosen (g)
            WHERE id = $key;
            RESET enable_hashjoin; RESET enable_mergejoin
            SQL
        $db->sql("VACUUM ANALYZE $table") if $rows > 1000;
    }
    sleep 2.1;    # past a watermark's clock margin, as between scheduled runs
    return;
}

# The query with which hand-written SQL finds the rows of the last change.
sub changed_rows_sql ($source) { return "SELECT * FROM $source WHERE updated_at > '$changed_after'" }

1;
