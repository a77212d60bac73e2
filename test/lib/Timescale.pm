# A node with TimescaleDB and delta_load. The test is skipped where TimescaleDB is not installed.
#
#   my $db = Timescale->node('main');
#   $db->hypertable('readings');
#   $db->compress('readings');
package Timescale;
use v5.26;
use warnings;
use experimental 'signatures';
use parent 'Remote';
use PostgreSQL::Test::Utils qw(run_command);
use Test::More;

# The arguments after the name are more lines for postgresql.conf.
sub node ($class, $name, @conf) {
    my ($share) = run_command([ 'pg_config', '--sharedir' ]);
    plan skip_all => 'TimescaleDB is not installed' if !-e "$share/extension/timescaledb.control";

    my @settings = ("shared_preload_libraries = 'timescaledb'", 'timescaledb.telemetry_level = off', @conf);
    my $self     = $class->launch($name, conf => \@settings);
    $self->sql('CREATE EXTENSION timescaledb');
    return $self;
}

# Creates an empty hypertable with a chunk for each day, which can be compressed by device.
sub hypertable ($self, $name, $more = undef) {
    $more //= 'PRIMARY KEY (device, at)';
    $self->sql(<<~"SQL");
        CREATE TABLE $name (device int NOT NULL, at timestamptz NOT NULL, v int, $more);
        SELECT create_hypertable('$name', 'at', chunk_time_interval => interval '1 day');
        ALTER TABLE $name SET (timescaledb.compress, timescaledb.compress_segmentby = 'device', timescaledb.compress_orderby = 'at');
        SQL
    return;
}

# Compresses all chunks.
sub compress ($self, $name) {
    $self->sql("SELECT count(compress_chunk(c)) FROM show_chunks('$name') AS c");
    return;
}

# A query for the hourly rows of three devices, on these days of January 2020.
sub days ($first, $final = $first) {
    return "SELECT device, at, 0 AS v FROM generate_series(1, 3) AS device, "
      . "generate_series(timestamptz '2020-01-$first', '2020-01-$final 23:00', '1 hour') AS at";
}

# The name of the chunk for that day.
sub chunk ($self, $name, $day) {
    return $self->sql(<<~"SQL");
        SELECT format('%I.%I', chunk_schema, chunk_name) FROM timescaledb_information.chunks
        WHERE hypertable_name = '$name' AND range_start = '2020-01-$day'
        SQL
}

1;
