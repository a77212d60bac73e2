#!/usr/bin/perl
# The road from each release in test/releases to this tree. The released build leaves loads of every type in the
# middle of their work, and this one has to finish it: before the update, after it, from a dump, and across servers.
use v5.26;
use warnings;
use experimental 'signatures';
use PostgreSQL::Test::Utils qw(slurp_file);
use Test::More;
use Workload;

my @releases = slurp_file('test/releases') =~ /^(\S+)/mg;

plan skip_all => 'the released builds need make test, in a clone that has the commits in test/releases'
  if !$ENV{SANDBOX} || grep { !-d "$ENV{SANDBOX}/releases/$_" } @releases;

# An update adds a column at the end, so the order of columns counts only in views.
sub objects ($node, $db) {
    return [ split /\n/, $node->sql(<<~'SQL', db => $db) ];
        WITH RECURSIVE object (classid, objid) AS (
            SELECT tableoid, oid FROM pg_extension WHERE extname = 'delta_load'
            UNION
            SELECT d.classid, d.objid FROM object o JOIN pg_depend d ON (refclassid, refobjid) = (o.classid, o.objid)
            WHERE deptype IN ('e', 'a', 'i') AND pg_describe_object(d.classid, d.objid, 0) !~ 'pg_toast'
        ), described AS (
            SELECT objid, pg_describe_object(classid, objid, 0) AS name, classid::regclass::text AS catalog FROM object
        )
        SELECT concat_ws(' | ', name, obj_description(objid, catalog), CASE catalog
            WHEN 'pg_extension' THEN (
                SELECT extversion || string_agg(concat(' ', dumped::regclass, ' ', condition), ',' ORDER BY dumped::regclass::text)
                FROM pg_extension, unnest(extconfig, extcondition) AS c (dumped, condition) WHERE oid = objid GROUP BY extversion)
            WHEN 'pg_class' THEN (
                SELECT concat_ws(' ', relpersistence, relreplident, reloptions, relacl, pg_get_viewdef(oid), pg_get_indexdef(oid))
                FROM pg_class WHERE oid = objid)
            WHEN 'pg_proc' THEN (SELECT concat(pg_get_functiondef(oid), proacl) FROM pg_proc WHERE oid = objid)
            WHEN 'pg_attrdef' THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE oid = objid)
            WHEN 'pg_constraint' THEN pg_get_constraintdef(objid)
            WHEN 'pg_trigger' THEN (SELECT concat(pg_get_triggerdef(oid), tgenabled) FROM pg_trigger WHERE oid = objid)
            WHEN 'pg_event_trigger' THEN (
                SELECT concat_ws(' ', evtevent, evtfoid::regproc, evtenabled, evttags) FROM pg_event_trigger WHERE oid = objid)
            END)
        FROM described
        UNION ALL
        SELECT concat_ws(' | ', name, attname, format_type(atttypid, atttypmod), attnotnull, attstorage, attacl,
                         col_description(attrelid, attnum))
        FROM described JOIN pg_attribute ON catalog = 'pg_class' AND attrelid = objid WHERE attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT concat('schema ', nspacl) FROM pg_namespace WHERE nspname = 'delta_load'
        ORDER BY 1
        SQL
}

# Views on all that users may build on, and rights that differ from the extension's own: ann has more, and bob less.
my $roles      = 'CREATE ROLE ann; CREATE ROLE bob';
my @views      = qw(loads status runs progress batches tracked);
my $restricted = "'{create_load, drop_load, run, sync, reset, set_watermark, queue_run_id, verify, repair, start_worker}'";
my @calls      = (
    "create_load('mine', 'my.source', 'my.target', delta_column => 'id')", "explain('mine')", "pending('mine')",
    "run('mine')", "verify('mine')", "repair('mine')", "set_watermark('mine', '1')", "reset('mine')",
    "drop_load('mine')", "create_load('mine', 'my.source', 'my.target', 'run_id', delta_column => 'id')",
    "queue_run_id('my.source', 7)", "queue_run_id('my.source', '8')", "run('mine', true)", "reset('mine', 7)",
    "reset('mine', '8')", "drop_load('mine')", "track('my.source')", "create_load('mine', 'my.source', 'my.target')",
    "changes('mine')", "drop_load('mine')", "untrack('my.source')",
);

sub customize ($node) {
    $node->sql(join ";\n", $roles, <<~"SQL",
        CREATE SCHEMA my;
        CREATE TABLE my.source (id int PRIMARY KEY);
        INSERT INTO my.source VALUES (7), (8);
        GRANT USAGE ON SCHEMA delta_load TO ann, bob;
        REVOKE ALL ON delta_load.runs, delta_load.status FROM PUBLIC;
        REVOKE DELETE ON delta_load.loads FROM PUBLIC;
        GRANT SELECT ON delta_load.runs, delta_load.status TO ann;
        GRANT SELECT (name, state) ON delta_load.status TO bob;
        GRANT DELETE ON delta_load.loads TO ann WITH GRANT OPTION;
        SELECT format('REVOKE ALL ON ROUTINE %s FROM PUBLIC; GRANT EXECUTE ON ROUTINE %1\$s TO ann', oid::regprocedure)
        FROM pg_proc WHERE pronamespace = 'delta_load'::regnamespace AND proname = ANY ($restricted) \\gexec
        SQL
        (map { "CREATE VIEW my.$_ AS SELECT * FROM delta_load.$_" } @views),
        (map { "CREATE VIEW my.call_$_ AS SELECT count(*) FROM delta_load.$calls[$_]" } keys @calls),
        "CREATE VIEW my.run AS SELECT * FROM delta_load.run('steady.full_merge')");
    return;
}

# The users' columns and rights. A new overload must not give bob back what was revoked, nor be closed to ann.
sub customs ($node) {
    return [ split /\n/, $node->sql(<<~"SQL") ];
        SELECT concat_ws(' ', attrelid::regclass, attnum, attname, atttypid::regtype)
        FROM pg_attribute JOIN pg_class c ON c.oid = attrelid WHERE relnamespace = 'my'::regnamespace AND relkind = 'v'
        UNION
        SELECT concat_ws(' ', who, proname, has_function_privilege(who, oid, 'EXECUTE'))
        FROM pg_proc, unnest('{ann, bob}'::name[]) AS who
        WHERE pronamespace = 'delta_load'::regnamespace AND proname = ANY ($restricted)
        UNION
        SELECT concat_ws(' ', who, what, view, has_table_privilege(who, 'delta_load.' || view, what),
                         has_column_privilege(who, 'delta_load.status', 'state', 'SELECT'))
        FROM unnest('{loads, status, runs, batches}'::text[]) AS view, unnest('{ann, bob}'::name[]) AS who,
             unnest('{SELECT, UPDATE, DELETE, DELETE WITH GRANT OPTION}'::text[]) AS what
        ORDER BY 1
        SQL
}

sub keeps_customs ($node, $expected, $title) {
    is_deeply(customs($node), $expected, "$title: users have their views and rights");
    is($node->error(join ";\n", map { "SELECT * FROM my.$_" } @views, 'run', map { "call_$_" } keys @calls),
        '', "$title: their views work");
    is($node->error(join ";\n", map { "SELECT delta_load.$_" } @calls), '', "$title: their calls work");
    return;
}

# Starts this tree's build on a copy of the files of a released one.
sub with_new_library ($old, $name, @conf) {
    my $node = Workload->new($old->name . "_$name");

    $node->init_from_backup($old, 'released');
    $node->append_conf('postgresql.conf', $_) for @conf;
    $node->start;
    return $node;
}

sub restored ($file, $name) {
    my $node = Workload->launch($name, extension => 0);

    $node->sql($roles);
    $node->restore($file);
    return $node;
}

sub finishes ($node, $title, $origin = $node) {
    $origin->change_sources;
    $node->is_exact($title);
    $node->gives("SELECT name FROM delta_load.runs WHERE kind = 'reload'", '', "$title: nothing was reloaded");
    return;
}

# The loads that the released builds left go on, and a new one subscribes, reads and leaves.
sub reads_from ($db, $origin, $title) {
    my $readers = 'SELECT sum(cardinality(readers)) FROM delta_load.tracked';
    my $before  = $origin->sql($readers);

    $db->sql("ALTER SERVER origin OPTIONS (SET port '@{[ $origin->port ]}')");
    $db->sql(<<~'SQL');
        SELECT delta_load.create_load('first.trigger_append', 'origin.items', 'first.trigger_append',
                                      delta_type => 'trigger', write_mode => 'merge', batch_size => 50);
        CALL delta_load.sync('first.trigger_append');
        SQL
    finishes($db, $title, $origin);
    $origin->gives($readers, $before + 1, "$title: the source knows the new reader");
    $db->sql("SELECT delta_load.drop_load('first.trigger_append')");
    $origin->gives($readers, $before, "$title: the source forgets it");
    $origin->gives("SELECT max(behind) FROM delta_load.tracked, unnest(readers, changes_behind) AS r (reader, behind)
                    WHERE reader ~ ' in database '", 0, "$title: the source is told what was read");
    return;
}

Workload::seed();
for my $version (@releases) {
    my $name = 'v' . $version =~ tr/./_/r;
    my ($old, $old_reader) = map { Workload->launch($_, release => $version) } $name, "${name}_reader";

    $old->gives("SELECT max(version) FROM pg_available_extension_versions WHERE name = 'delta_load'",
        $version, "$version is the newest that the released build knows");
    $old->database('bare');
    $old->create_sources->leave_work(schedule => '1 s');
    $old_reader->attach('origin', $old);
    $old_reader->borrow('origin', qw(events items old_items));
    $old_reader->leave_work(origin => $old, from => 'origin');
    $old_reader->sql('UPDATE delta_load.loads SET batch_size = 1000 WHERE batch_size > 0');    # each batch connects anew
    customize($old);

    my $customs = customs($old);
    my $columns = $old->sql("SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute WHERE attrelid = 'my.loads'::regclass");
    my $loads   = "SELECT $columns FROM delta_load.loads ORDER BY name";
    my $defined = $old->sql($loads);
    my $dump    = $old->backup_as('custom');

    for my $node ($old, $old_reader) {
        $node->stop;
        $node->backup_fs_cold('released');
    }

    my $waiting = with_new_library($old, 'waiting', "shared_preload_libraries = 'delta_load'");
    $waiting->change_sources;
    $waiting->eventually_same('SELECT id FROM events', 'SELECT id FROM steady.id_append', "$version not updated: schedules go on");
    $waiting->unschedule;
    finishes($waiting, "$version not updated");
    keeps_customs($waiting, $customs, "$version not updated");
    $waiting->sql('ALTER EXTENSION delta_load UPDATE');
    finishes($waiting, "$version updated after some runs");
    $waiting->stop;

    my $updated = with_new_library($old, 'updated');
    $updated->sql('ALTER EXTENSION delta_load UPDATE', db => $_) for qw(postgres bare);

    my $fresh = objects($updated, $updated->database('fresh'));
    ok(scalar(grep { /^function delta_load\.run\(/ } @$fresh), 'there are objects to compare');
    is_deeply(objects($updated, 'bare'), $fresh, "$version updated: the objects of a fresh installation");
    $updated->gives($loads, $defined, "$version updated: the same loads");

    my $updated_dump = $updated->backup_as('plain');
    $old_reader->start;
    reads_from($old_reader, $updated, "$version reads this version");
    finishes($updated, "$version updated");
    keeps_customs($updated, $customs, "$version updated");
    $_->stop for $updated, $old_reader;

    my $reader = with_new_library($old_reader, 'updated');
    $reader->sql('ALTER EXTENSION delta_load UPDATE');
    $old->start;
    reads_from($reader, $old, "this version reads $version");
    $_->stop for $reader, $old;

    for my $case ([ $dump, 'restored' ], [ $updated_dump, 'updated_and_restored' ]) {
        my $node  = restored($case->[0], "${name}_$case->[1]");
        my $title = "$version " . $case->[1] =~ tr/_/ /r;

        $node->gives($loads, $defined, "$title: the same loads");
        finishes($node, $title);
        keeps_customs($node, $customs, $title);
        $node->stop;
    }
}
done_testing();
