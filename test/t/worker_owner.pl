#!/usr/bin/env perl
# A scheduled run has its owner's settings and no one else's, whether or not the owner may log in.
use v5.26;
use warnings;
use experimental 'signatures';
use DeltaLoad::Gate;
use Test::More;

my $node = DeltaLoad::Gate->launch('main', conf => [ "shared_preload_libraries = 'delta_load'", "work_mem = '3MB'", "app.server = 'file'" ]);
my @owners = qw(with_login no_login no_connect);
$node->prepare;

# The superuser's settings hide one of each weaker kind: the default, the file's, all roles' and the database's.
$node->sql(<<~'SQL');
    CREATE ROLE with_login LOGIN;
    CREATE ROLE no_login;
    CREATE ROLE no_connect LOGIN;
    REVOKE CONNECT ON DATABASE postgres FROM PUBLIC;
    GRANT CONNECT ON DATABASE postgres TO with_login;
    ALTER ROLE ALL SET app.everyone = 'all';
    ALTER DATABASE postgres SET app.here = 'database';
    ALTER ROLE CURRENT_USER SET enable_sort = off;
    ALTER ROLE CURRENT_USER SET work_mem = '7MB';
    ALTER ROLE CURRENT_USER SET client_encoding = LATIN1;
    ALTER ROLE CURRENT_USER SET delta_load.paused = on;
    ALTER ROLE CURRENT_USER SET app.server = 'secret';
    ALTER ROLE CURRENT_USER SET app.everyone = 'secret';
    ALTER ROLE CURRENT_USER IN DATABASE postgres SET app.here = 'secret';
    ALTER ROLE CURRENT_USER IN DATABASE postgres SET app.key = 'secret';
    CREATE TABLE seen (owner name, settings text);
    GRANT INSERT ON seen TO PUBLIC;
    CREATE FUNCTION note_settings() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        FOR i IN 1..2 LOOP
            INSERT INTO public.seen SELECT current_user, string_agg(nullif(current_setting(name, true), ''), ' ')
            FROM unnest('{enable_sort, work_mem, client_encoding, app.server, app.everyone, app.here, app.key,
                          temp_file_limit, app.own}'::text[]) AS name;
            RESET work_mem;
            RESET app.key;
        END LOOP;
        RETURN NULL;
    END $$;
    SQL

for my $owner (@owners) {
    $node->sql(<<~"SQL");
        ALTER ROLE $owner SET temp_file_limit = '1MB';
        ALTER ROLE $owner SET app.own = 'role';
        ALTER ROLE $owner IN DATABASE postgres SET app.own = 'both';
        SQL
    $node->define($owner, "schedule => '100 ms'", before => <<~"SQL");
        CREATE TRIGGER note AFTER INSERT ON ${owner}_copy EXECUTE FUNCTION note_settings();
        GRANT ALL ON $owner, ${owner}_copy TO $owner;
        SET ROLE $owner
        SQL
    $node->eventually("SELECT DISTINCT settings FROM seen WHERE owner = '$owner'",
        'on 3MB UTF8 file all database 1MB both', "$owner: the settings of a login, also after RESET");
}

# Parallel workers get their settings from the server's list of those that have been changed.
$node->sql(<<~'SQL');
    CREATE TABLE ranged (id integer PRIMARY KEY);
    INSERT INTO ranged VALUES (1), (2);
    ALTER TABLE ranged OWNER TO no_login;
    SET ROLE no_login;
    SELECT delta_load.create_load('ranged', 'ranged', 'ranged_copy', delta_type => 'full', schedule => '1 h',
        workers => 2, partition_column => 'id', partition_bounds => '{2}',
        columns => jsonb_build_object('id', 'id', 'settings', $$concat_ws(' ', current_setting('enable_sort'),
            current_setting('work_mem'), current_setting('app.server', true), current_setting('app.everyone', true),
            current_setting('app.here', true), current_setting('app.own', true))$$));
    SQL
$node->eventually('SELECT settings, count(*) FROM ranged_copy GROUP BY 1',
    'on 3MB file all database both|2', 'the ranges of a parallel read have the same settings');
$node->sql(q{SELECT delta_load.drop_load('ranged')});

my $paused = q{SELECT string_agg(name, ' ' ORDER BY name) FROM delta_load.status WHERE reason ~ 'delta_load.paused is on'};

$node->sql('ALTER ROLE no_login SET delta_load.paused = on');
$node->gives($paused, 'no_login', 'status shows the pause of one owner');
$node->wait_for(q{SELECT count(*) FROM delta_load.progress WHERE name = 'no_login'}, 0);
$node->sql('INSERT INTO no_login DEFAULT VALUES');
$node->delivers('no_connect', "other owners' loads go on ($_)") for 1 .. 3;
$node->gives('SELECT count(*) FROM no_login_copy', 10, 'while that one stands still');

$node->sql('ALTER DATABASE postgres SET delta_load.paused = on; ALTER ROLE no_login IN DATABASE postgres SET delta_load.paused = off');
$node->gives($paused, 'no_connect with_login', 'the most specific setting counts in status');
$node->delivers('no_login', 'and for the worker');

done_testing;
