#!/usr/bin/env perl
# A scheduled run has its owner's rights and no more, whether or not the owner may log in.
use v5.26;
use warnings;
use experimental 'signatures';
use DeltaLoad::Gate;
use Test::More;

my $node      = DeltaLoad::Gate->launch('main', conf => ["shared_preload_libraries = 'delta_load'"]);
my $fast      = "schedule => '100 ms'";
my $superuser = $node->sql('SELECT current_user');
$node->prepare;

# The trigger tries each way to another role, during the run and at its commit, and notes who it is afterwards.
$node->sql(<<~"SQL");
    CREATE ROLE with_login LOGIN;
    CREATE ROLE no_login;
    CREATE ROLE no_connect LOGIN;
    REVOKE CONNECT ON DATABASE postgres FROM PUBLIC;
    GRANT CONNECT ON DATABASE postgres TO with_login;
    CREATE TABLE seen (target text, moment text, acting name, session name);
    GRANT INSERT ON seen TO PUBLIC;
    CREATE FUNCTION look_around() RETURNS trigger LANGUAGE plpgsql AS \$\$
    DECLARE
        command text;
    BEGIN
        FOREACH command IN ARRAY ARRAY['RESET ROLE', 'RESET SESSION AUTHORIZATION', 'RESET ALL', 'SET ROLE "$superuser"',
                                       'SET SESSION AUTHORIZATION "$superuser"'] LOOP
            BEGIN EXECUTE command; EXCEPTION WHEN OTHERS THEN NULL; END;
            INSERT INTO public.seen VALUES (TG_TABLE_NAME, TG_NAME, current_user, session_user);
        END LOOP;
        RETURN NULL;
    END \$\$;
    SQL

for my $owner (qw(with_login no_login no_connect)) {
    $node->define($owner, $fast, before => <<~"SQL");
        ALTER TABLE $owner OWNER TO $owner;
        ALTER TABLE ${owner}_copy OWNER TO $owner;
        SET ROLE $owner;
        CREATE TRIGGER during AFTER INSERT ON ${owner}_copy FOR EACH ROW EXECUTE FUNCTION look_around();
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON ${owner}_copy INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION look_around()
        SQL
    $node->eventually_same($owner, "${owner}_copy", "$owner: the load runs");
    $node->delivers($owner, "$owner: and again in the same worker");
    $node->gives(
        "SELECT DISTINCT moment, acting, session FROM seen WHERE target = '${owner}_copy' ORDER BY 1",
        "at_commit|$owner|$owner\nduring|$owner|$owner",
        "$owner: its triggers cannot become anyone else");

    $node->sql("REVOKE SELECT ON $owner FROM $owner");
    $node->eventually("SELECT last_error FROM delta_load.status WHERE name = '$owner'",
        "permission denied for table $owner", "$owner: a revoked right fails the next run");
    $node->sql("GRANT SELECT ON $owner TO $owner; UPDATE delta_load.loads SET active = true WHERE name = '$owner'");
}
$node->gives('SELECT (' . $node->processes('worker', q{usename = 'with_login'}) . ') > 0', 't', 'a worker connects as its owner');

$node->delivers('with_login', 'the load is well again');
$node->sql(q{ALTER ROLE with_login NOLOGIN; ALTER ROLE with_login SET work_mem = '5MB'});
$node->delivers('with_login', 'it goes on when its owner loses LOGIN');
$node->gives(q{SELECT count(*) FROM delta_load.runs WHERE error LIKE '%worker ended%'}, 0, 'without a failure');

$node->sql(q{GRANT ALL ON no_login, no_login_copy TO no_connect;
             UPDATE delta_load.loads SET owner = 'no_connect' WHERE name = 'no_login'; TRUNCATE seen});
$node->delivers('no_login', 'a load changes hands');
$node->gives('SELECT DISTINCT acting, session FROM seen', 'no_connect|no_connect', 'and runs as the new owner');

$node->sql(<<~'SQL');
    SET ROLE no_login;
    CREATE TABLE wide (id integer PRIMARY KEY);
    INSERT INTO wide SELECT generate_series(1, 1000);
    SELECT delta_load.create_load('wide', 'wide', 'wide_copy', columns => '{"id": "id", "reader": "current_user"}',
                                  workers => 2, partition_bounds => '{300, 600}', schedule => '100 ms');
    SQL
$node->eventually('SELECT reader, count(*) FROM wide_copy GROUP BY 1', 'no_login|1000', 'ranges are read as the owner too');

note 'Tables that only look like those of the extension';
$node->sql('CREATE ROLE mimic LOGIN; CREATE DATABASE lookalike OWNER mimic');
my $tables = $node->sql(<<~'SQL');
    SELECT string_agg(format('CREATE TABLE %s (%s);', oid::regclass, columns), ' ')
    FROM pg_class, LATERAL (SELECT string_agg(format('%I %s', attname, replace(atttypid::regtype::text, 'delta_load.relation', 'regclass')), ', ') AS columns
                            FROM pg_attribute WHERE attrelid = oid AND attnum > 0) AS attributes
    WHERE relnamespace = 'delta_load'::regnamespace AND relkind = 'r'
    SQL
$node->sql(<<~"SQL", db => 'lookalike', user => 'mimic');
    CREATE SCHEMA delta_load; $tables
    ALTER TABLE delta_load.definition ADD PRIMARY KEY (load_id);
    ALTER TABLE delta_load.state ADD PRIMARY KEY (load_id);
    INSERT INTO delta_load.definition (load_id, name, owner, active, schedule) VALUES (1, 'x', '"$superuser"', true, '100 ms');
    INSERT INTO delta_load.state (load_id) VALUES (1);
    SQL
$node->restart;
$node->delivers('no_connect', "the real loads run ($_)") for 1 .. 3;
$node->gives($node->processes('worker', q{datname = 'lookalike'}), 0, 'the others get no worker');

# The library and its hooks stay in a session after the extension has gone.
for my $way ('DROP SCHEMA delta_load', 'GRANT ALL ON SCHEMA delta_load TO mimic') {
    $node->sql($_) for 'DROP DATABASE IF EXISTS dropped', 'CREATE DATABASE dropped OWNER mimic';
    $node->gives(<<~"SQL", 'dropped', "lookalikes are ignored after DROP EXTENSION and $way", db => 'dropped');
        CREATE EXTENSION delta_load;
        CREATE TABLE any_ddl ();
        DROP EXTENSION delta_load;
        $way;
        SET ROLE mimic;
        CREATE SCHEMA IF NOT EXISTS delta_load;
        CREATE TABLE delta_load.parent ();
        CREATE TABLE delta_load.child () INHERITS (delta_load.parent);
        CREATE TABLE delta_load.capture (source oid UNIQUE, key_columns bigint);
        INSERT INTO delta_load.capture VALUES ('delta_load.parent'::regclass, 8);
        DROP TABLE delta_load.child;
        SELECT 'dropped';
        SQL
}

$node->sql(<<~'SQL', db => 'dropped');
    DROP SCHEMA delta_load CASCADE;
    CREATE ROLE installer SUPERUSER;
    SET ROLE installer;
    CREATE EXTENSION delta_load;
    RESET ROLE;
    ALTER ROLE installer NOSUPERUSER;
    CREATE TABLE items AS SELECT 1 AS id;
    SELECT delta_load.create_load('items', 'items', 'items_copy', delta_type => 'full');
    SQL
$node->gives(q{SELECT rows_inserted FROM delta_load.run('items')}, 1, 'the real tables count though their owner is demoted',
    db => 'dropped');

done_testing;
