# A node with two busy sources, or with loads of every delta type from them whose targets can be checked exactly.
#
#   $node->create_sources;
#   $node->define_loads('copies', options => sub { 'batch_size => 20' });
#   $node->writers('--time=5')->finish;
#   $node->is_exact('every change arrives once');
#
# Table events only grows, a whole batch in each transaction. Table items is updated and deleted from, and keeps its
# old versions. A set of loads has a schema for its targets, and each load is named like its target: SET.READER_MODE.
package Workload;
use v5.26;
use warnings;
use experimental 'signatures';
use parent 'Remote';
use IPC::Run;
use PostgreSQL::Test::Utils qw(slurp_file system_or_bail);
use Test::More;
use Workload::Pgbench;

# Seeds rand() from SEED in the environment, and says how to repeat the test.
sub seed () {
    my $seed = $ENV{SEED} || 1;
    note "SEED=$seed";
    srand $seed;
    return $seed;
}

sub one_of (@choices) { return $choices[ rand @choices ] }

# The dropped columns make a restore renumber the others.
sub create_sources ($self) {
    $self->sql(<<~'SQL');
        CREATE SEQUENCE batches START 100;
        CREATE TABLE events (dropped int, id bigserial PRIMARY KEY, at timestamptz NOT NULL DEFAULT now(),
                             day date DEFAULT (now() AT TIME ZONE 'UTC')::date, batch bigint, amount int);
        CREATE INDEX ON events (at);
        CREATE INDEX ON events (batch);
        CREATE TABLE items (dropped int, id int PRIMARY KEY, version bigserial UNIQUE, amount int,
                            began timestamptz NOT NULL DEFAULT now(), ended timestamptz NOT NULL DEFAULT 'infinity');
        ALTER TABLE events DROP dropped;
        ALTER TABLE items DROP dropped;
        CREATE TABLE old_items (LIKE items);
        CREATE INDEX ON old_items (ended);
        CREATE FUNCTION keep_version() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO old_items VALUES (OLD.id, OLD.version, OLD.amount, OLD.began, now());
            RETURN NULL;
        END $$;
        CREATE TRIGGER keep_version AFTER UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION keep_version();

        INSERT INTO events (at, day, batch, amount)
        SELECT now() - (30 - g / 5) * interval '1 day', current_date - 31 + g / 5, g / 5, g FROM generate_series(0, 149) g;
        INSERT INTO items (id, amount, began) SELECT g, g, now() - g * interval '1 hour' FROM generate_series(1, 150) g;
        SELECT delta_load.queue_run_id('events', g) FROM generate_series(0, 29) g WHERE g % 4 <> 0;
        SELECT delta_load.track('events'), delta_load.track('items');
        SQL
    return $self;
}

# Each client has items of its own, so none waits for another. Every fourth batch is never announced.
my $transaction = <<~'PGBENCH';
    \set amount random(1, 1000000)
    \set rows random(1, 4)
    \set item random(0, 50) * 4 + :client_id
    \set other random(0, 50) * 4 + :client_id
    \set before :pause * random(0, 1) * random_exponential(0, 300, 10)
    \set within :pause * random_exponential(0, 600, 10)
    \set after :pause * random_zipfian(1, 600, 1.5)
    \set ending random(1, 10)
    BEGIN;
    \sleep :before ms
    SELECT nextval('batches') AS batch \gset
    INSERT INTO events (batch, amount) SELECT :batch, :amount FROM generate_series(1, :rows);
    INSERT INTO items (id, amount) SELECT :item + 4 * g, :amount FROM generate_series(0, :rows - 1) g
    ON CONFLICT (id) DO UPDATE SET amount = excluded.amount, version = DEFAULT, began = DEFAULT;
    \sleep :within ms
    SAVEPOINT attempt;
    INSERT INTO events (batch, amount) VALUES (:batch, :amount + 1);
    DELETE FROM items WHERE id = :other;
    \if random(1, 3) = 1
        ROLLBACK TO attempt;
    \endif
    SELECT delta_load.queue_run_id('events', :batch) WHERE :batch % 4 <> 0;
    \if :ending = 1
        ROLLBACK;
    \elif :ending = 2
        PREPARE TRANSACTION ':batch';
        \sleep :after ms
        COMMIT PREPARED ':batch';
    \else
        \sleep :after ms
        COMMIT;
    \endif
    PGBENCH

# Starts four writers whose transactions last from a millisecond to a second. The arguments go to pgbench.
sub writers ($self, @arguments) {
    return Workload::Pgbench->new($self, $transaction, '--client=4', '--define=pause=1', @arguments);
}

# About a hundred changes to each source, at once.
sub change_sources ($self) {
    my $errors = $self->writers('--transactions=8', '--define=pause=0')->finish;
    die $errors if $errors;
    return;
}

# Starts two clients that run loads at random, in every way that a user can.
sub runners ($self, @arguments) {
    my $loads = $self->sql('SELECT count(*) FROM delta_load.loads');

    return Workload::Pgbench->new($self, <<~'PGBENCH', '--client=2', "--define=loads=$loads", @arguments);
        \set load random(0, :loads - 1)
        \set way random(1, 12)
        SELECT quote_literal(name) AS name FROM delta_load.loads ORDER BY 1 OFFSET :load LIMIT 1 \gset
        SET client_min_messages = warning;
        SET delta_load.fast_paths = on;
        \if random(1, 3) = 1
            SET delta_load.fast_paths = off;
        \endif
        \if :way = 1
            SELECT delta_load.run(:name);
        \elif :way = 2
            BEGIN;
            SELECT delta_load.run(:name);
            ROLLBACK;
        \elif :way = 3
            BEGIN ISOLATION LEVEL REPEATABLE READ;
            SELECT 1;
            \sleep 30 ms
            SELECT delta_load.run(:name);
            COMMIT;
        \else
            CALL delta_load.sync(:name);
        \endif
        PGBENCH
}

# For each reader: its source, the columns to compare, its options, and what to do with its rows.
my $period  = "period_columns => '{began, ended}'";
my %readers = (
    id       => [ events => 'id, amount',  "delta_column => 'id'",                                    qw(append sum) ],
    at       => [ events => 'id, amount',  "delta_column => 'at'",                                    qw(append sum) ],
    keyless  => [ events => 'day, amount', q(delta_column => 'day', columns => '{"day": "day", "amount": "amount"}'),
                  qw(append sum) ],
    distinct => [ events => 'id, amount',  "delta_type => 'distinct', delta_column => 'batch'",       qw(append sum) ],
    batch    => [ events => 'id, amount',  "delta_type => 'run_id', delta_column => 'batch'",         qw(append sum) ],
    queued   => [ events => 'id, amount',  "delta_type => 'run_id', delta_column => 'batch', queued_only => true", 'sum' ],
    inserted => [ events => 'id, amount',  "delta_type => 'trigger'",                                 qw(append sum) ],
    full     => [ items  => 'id, version', "delta_type => 'full'",                           qw(merge replace history) ],
    version  => [ items  => 'id, version', "delta_column => 'version', deletes => 'delete'", qw(merge history) ],
    trigger  => [ items  => 'id, version', "delta_type => 'trigger'",                        qw(merge history marks log) ],
    temporal => [ items  => 'id, version', "history_table => 'old_items', $period",          qw(merge history marks log) ],
    xmin     => [ items  => 'id, version', "delta_type => 'xmin'",                           qw(merge history) ],
    xminlog  => [ items  => 'id, version', "delta_type => 'xmin'",                           qw(marks log) ],
    xminsum  => [ events => 'id, amount',  "delta_type => 'xmin'",                           qw(append sum) ],
    xminbare => [ items  => 'version',     q(delta_type => 'xmin', columns => '{"version": "version"}', deletes => 'delete'),
                  'append' ],
    wal      => [ items  => 'id, version', "delta_type => 'logical'",                        qw(merge history marks log) ],
    walsum   => [ events => 'id, amount',  "delta_type => 'logical'",                        qw(append sum) ],
    chained  => [ id_append => 'id, amount', "delta_type => 'run_id', delta_column => 'run', queued_only => true", 'sum' ],
);

# Returns the statement that makes a command's target, and the options for a mode.
sub writing ($mode, $target) {
    return ("CREATE TABLE $target (bucket int PRIMARY KEY, n bigint, total bigint);", <<~"SQL") if $mode eq 'sum';
        command => 'INSERT INTO $target AS t SELECT amount % 5, count(*), sum(amount) FROM delta GROUP BY 1
                    ON CONFLICT (bucket) DO UPDATE SET n = t.n + excluded.n, total = t.total + excluded.total'
        SQL
    return ("CREATE TABLE $target (id int, version bigint, _deleted_at timestamptz, run bigint);",
        "command => 'INSERT INTO $target SELECT id, version, _deleted_at, <targetrunid> FROM delta'") if $mode eq 'log';
    return ('', "write_mode => 'append', deletes => 'mark', run_id_column => 'run'") if $mode eq 'marks';
    return ('', "write_mode => '$mode', run_id_column => 'run'");
}

# from: the schema of the sources. options: a function that returns more options for each load, or ''.
# xmin: adds such loads. Another server's crash would stop those that keep a log, so it gets none of them.
# publication: adds logical loads that read it.
sub define_loads ($self, $set, %options) {
    my $from = $options{from} // 'public';
    my $sql  = "SET client_min_messages = warning; CREATE SCHEMA $set; SET search_path = $from, $set;";

    for my $reader ((sort grep { $_ ne 'chained' } keys %readers), 'chained') {
        my ($source, undef, $reading, @modes) = $readers{$reader}->@*;
        next if $reader eq 'queued' && $from ne 'public';
        next if $reader =~ /^xmin/ && (!$options{xmin} || $reader =~ /log|sum/ && $from ne 'public');
        next if $reader =~ /^wal/ && !$options{publication};
        $reading .= ", publication => '$options{publication}'" if $reader =~ /^wal/;
        for my $mode (@modes) {
            my $name = "$set.${reader}_$mode";
            my ($preparation, $writing) = writing($mode, $name);
            my $more = $options{options} ? $options{options}->() : '';

            $more =~ s/batch_size => \d+/batch_size => NULL/ if $mode eq 'replace';
            $sql .= "$preparation SELECT delta_load.create_load('$name', '$source', '$name', "
              . join(', ', grep { length } $reading, $writing, $more) . ");\n";
        }
    }
    $self->sql($sql);
    return;
}

# Pairs of queries that return the same rows if the load has delivered every change once.
sub comparisons ($name, $source) {
    my ($reader, $mode) = $name =~ /\.(\w+)_(\w+)$/;
    my $columns = $readers{$reader}[1];
    my $rows    = $reader eq 'queued' ? "$source WHERE batch % 4 <> 0" : $source;
    my $equals  = sub ($target) { [ "SELECT $columns FROM $rows", "SELECT $columns FROM $target" ] };
    my $live    = "SELECT version FROM $name" . ($mode eq 'history' ? '' : ' WHERE _deleted_at IS NULL');
    my $once    = [ $live, "$live GROUP BY version" ];

    return $equals->($name) if $mode =~ /append|merge|replace/;
    return [ "SELECT amount % 5, count(*), sum(amount) FROM $rows GROUP BY 1", $name ] if $mode eq 'sum';
    return $once, $equals->("(SELECT DISTINCT ON (id) * FROM $name ORDER BY id, run DESC) AS l WHERE _deleted_at IS NULL")
      if $mode ne 'history';
    return $once, $equals->("$name WHERE _valid_to IS NULL") if $reader ne 'temporal';
    return [
        "SELECT version, began, NULL FROM $source UNION ALL SELECT version, began, ended FROM "
          . ($source =~ s/items/old_items/r) . ' WHERE began < ended',
        "SELECT version, _valid_from, _valid_to FROM $name"
    ];
}

# The first differences between each target and its source.
sub faults ($self) {
    my $sql = '';

    for my $load (split /\n/, $self->sql('SELECT name, source FROM delta_load.loads ORDER BY 1')) {
        my ($name, $source) = split /\|/, $load;
        $sql .= "SELECT '$name', * FROM (" . DeltaLoad::difference(@$_) . ") AS d LIMIT 3;\n" for comparisons($name, $source);
    }
    return $self->sql($sql);
}

# Runs each load once more, with nobody writing, and checks it. No scheduled run may be under way.
sub is_exact ($self, $title) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return subtest $title => sub {
        is($self->error('CALL delta_load.sync()'), '', 'the last runs succeed');
        is($self->faults, '', 'every target has each change once');
        $self->gives("SELECT name, state, reason FROM delta_load.status WHERE state <> 'ok'", '', 'no load is in doubt');
        is(join('', slurp_file($self->logfile) =~ /^(.*(?:terminated by signal|TRAP:|PANIC:|leak|not closed).*\n)/mg),
            '', 'the log shows no crash and no leak');
    };
}

# Waits for the scheduled runs that are under way, and lets no other start.
sub unschedule ($self) {
    $self->sql(q{SELECT format('UPDATE delta_load.loads SET schedule = NULL WHERE name = %L', name)
                 FROM delta_load.loads WHERE schedule IS NOT NULL \gexec});
    $self->wait_for("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'delta_load worker' AND state <> 'idle'", 0);
    return;
}

# Runs the loads of some sets, but fails each in the second transaction that writes to its target.
sub sync_one_batch ($self, $sets) {
    my $loads = "FROM delta_load.loads WHERE name ~ '^($sets)\\.'";

    $self->sql(<<~'SQL' . <<~"SQL");
        CREATE FUNCTION fuse() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            ASSERT coalesce(current_setting('fuse.t' || TG_RELID, true), txid_current()::text) = txid_current()::text;
            PERFORM set_config('fuse.t' || TG_RELID, txid_current()::text, false);
            RETURN NULL;
        END $$;
        SQL
        SELECT format('CREATE TRIGGER fuse BEFORE INSERT OR UPDATE ON %s EXECUTE FUNCTION fuse()', target) $loads \\gexec
        \\set ON_ERROR_STOP off
        SELECT format('CALL delta_load.sync(%L)', name) $loads \\gexec
        DROP FUNCTION fuse CASCADE;
        SQL
    return;
}

# Leaves loads in every state that has to survive a move, all with pending changes. In set "steady" an open
# transaction held the marks back; set "delta" is halfway through a delta, and set "first" through its first load.
# origin and from: the node and the schema of remote sources. schedule: for set "steady".
sub leave_work ($self, %options) {
    my $origin = $options{origin} // $self;
    my $late   = $origin->session;
    my $steady = $options{schedule} ? "schedule => '$options{schedule}'" : '';

    $self->define_loads('steady', from => $options{from}, options => sub { $steady });
    $self->define_loads('delta',  from => $options{from}, options => sub { 'batch_size => 1000' });
    $self->sql('CALL delta_load.sync()');
    $self->define_loads('first', from => $options{from}, options => sub { 'batch_size => 1000' });
    $late->sql("BEGIN; INSERT INTO events (batch, amount) VALUES (nextval('batches') * -4, 1)");
    $late->sql("INSERT INTO items VALUES (-currval('batches'))");
    $origin->change_sources;
    $self->sql("SELECT delta_load.run(name) FROM delta_load.loads WHERE name ~ '^steady'");
    $self->sql('UPDATE delta_load.loads SET batch_size = 7 WHERE batch_size > 0');
    $self->sync_one_batch('delta|first');
    $self->sql('UPDATE delta_load.loads SET batch_size = 100 WHERE batch_size > 0');
    $late->sql('COMMIT');
    $late->quit;
    $origin->change_sources;
    $self->gives(<<~'SQL', 't|t', 'some loads are held back, and some half done');
        SELECT bool_or(held_by IS NOT NULL), count(*) FILTER (WHERE reason ~ 'more batches') > 20 FROM delta_load.status
        SQL
    return;
}

# Returns the file. The format is plain or custom.
sub backup_as ($self, $format) {
    my $file = $self->basedir . "/dump.$format";

    system_or_bail('pg_dump', "--format=$format", "--file=$file", $self->connection);
    return $file;
}

# A custom dump is restored in parallel.
sub restore ($self, $file) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my @command = $file =~ /plain$/ ? qw(psql -X --set=ON_ERROR_STOP=on --file) : qw(pg_restore --jobs=3);

    IPC::Run::run([ @command, $file, '--dbname', $self->connection ], '>', \my $output, '2>', \my $messages);
    return is("$? $messages", '0 ', $self->name . ': the restore succeeds without a message');
}

1;
