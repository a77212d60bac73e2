#!/usr/bin/perl
# Citus tables as targets: large deltas, repairs, new columns, views, groups with foreign keys, and mirrors.
use v5.26;
use warnings;
use experimental 'signatures';
use Citus;
use Test::More;

my $db = Citus->cluster;

# No statement of a load may depend on the settings of the workers.
$_->configure('timezone', 'Asia/Tokyo') for $db->workers;

$db->sql(<<~'SQL');
    CREATE TABLE s (id int PRIMARY KEY, tenant int NOT NULL, doc json, tags text[], at timestamptz DEFAULT now());
    INSERT INTO s SELECT g, g % 7, json_build_object('n', g), ARRAY['t' || g, NULL] FROM generate_series(1, 3000) g;
    CREATE TABLE by_key (LIKE s INCLUDING ALL, loaded_at timestamptz DEFAULT now());
    CREATE TABLE marked (LIKE s INCLUDING ALL, _deleted_at timestamptz, run bigint);
    CREATE TABLE numbered (gone int, LIKE s INCLUDING ALL, serial bigserial);
    ALTER TABLE numbered DROP gone;
    CREATE TABLE by_tenant (LIKE s, PRIMARY KEY (tenant, id));
    CREATE TABLE parted (LIKE s INCLUDING ALL) PARTITION BY HASH (id);
    CREATE TABLE parted_0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE parted_1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE everywhere (LIKE s INCLUDING ALL);
    CREATE TABLE one_shard (LIKE s INCLUDING ALL);
    CREATE TABLE versions (LIKE s, _valid_from timestamptz, _valid_to timestamptz);
    SELECT create_distributed_table(name::regclass, 'id') FROM unnest('{by_key, marked, numbered, parted, versions}'::text[]) AS name;
    SELECT create_distributed_table('by_tenant', 'tenant');
    SELECT create_distributed_table('one_shard', NULL);
    SELECT create_reference_table('everywhere');
    SQL
my %options = (
    (map { $_ => '' } qw(by_key numbered by_tenant parted everywhere one_shard)),
    marked   => ", deletes => 'mark', run_id_column => 'run'",
    versions => ", write_mode => 'history'");
my %current = (marked => 'WHERE _deleted_at IS NULL', versions => 'WHERE _valid_to IS NULL');
my @targets = sort keys %options;
my $columns = 'id, tenant, doc, tags, at';

sub all_follow ($title, $counts, %except) {
    for my $target (@targets) {
        is($db->load($target), 'loaded ' . ($except{$target} // $counts), "$title: counts of $target");
        $db->same("SELECT $columns FROM s", "SELECT $columns FROM $target " . ($current{$target} // ''), "$title: rows of $target");
    }
    return;
}

$db->define($_, 's', "delta_type => 'trigger', on_schema_change => 'add'$options{$_}") for @targets;
all_follow('first load', '+3000 ~0 -0');
$db->sql(<<~'SQL');
    UPDATE s SET doc = '{}', tenant = tenant + (id % 4 = 0)::int WHERE id % 2 = 0;
    UPDATE s SET doc = doc WHERE id % 10 = 1;
    DELETE FROM s WHERE id % 5 = 3 AND id % 2 = 1;
    INSERT INTO s SELECT g, 1 FROM generate_series(3001, 3700) g;
    SQL
all_follow('large delta', '+700 ~1500 -300', versions => '+2200 ~1500 -300');
$db->gives('SELECT max(serial) FROM numbered', 3700, 'an update uses up no number');
$db->sql('INSERT INTO s VALUES (3, 3); UPDATE s SET tenant = 99, tags = NULL WHERE id = 2; DELETE FROM s WHERE id = 4');
all_follow('small delta', '+1 ~1 -1', versions => '+2 ~1 -1', marked => '+0 ~2 -1');
like($db->sql("SELECT * FROM delta_load.explain('by_key')"), qr/ON CONFLICT.*Through Citus: UPDATE/s, 'explain shows both ways');

$db->sql("ALTER TABLE s ADD extra int DEFAULT 5; UPDATE s SET extra = 6 WHERE id = 1; CALL delta_load.sync()");
$db->same('SELECT id, extra FROM s', "SELECT id, extra FROM $_ " . ($current{$_} // ''), "$_ gets a new column, filled") for @targets;

for my $target (qw(by_key by_tenant everywhere versions)) {
    my $faults = "SELECT problem, count(*) FROM delta_load.verify('$target') GROUP BY 1 ORDER BY 1";

    $db->sql("DELETE FROM $target WHERE id = 10; UPDATE $target SET extra = 0 WHERE id = 11; "
          . "INSERT INTO $target (id, tenant) VALUES (-1, 1)");
    $db->sql('UPDATE versions SET _valid_from = at WHERE id = -1') if $target eq 'versions';
    $db->gives($faults, "different|1\nextra|1\nmissing|1", "verify finds the faults of $target");
    $db->gives("SELECT count(*) FROM delta_load.verify('$target', within => 'id BETWEEN 0 AND 10')", 1, 'also in a range');
    $db->sql("SELECT delta_load.repair('$target')");
    $db->gives($faults, '', 'repair mends them');
}

$db->sql("UPDATE delta_load.loads SET max_delete_fraction = 0.1 WHERE name = 'by_key'; DELETE FROM s WHERE id % 7 = 0");
$db->refuses("SELECT delta_load.run('by_key')", qr/would delete \d+ of 3400 rows/, 'max_delete_fraction counts the rows before');
$db->refuses('SELECT * FROM delta_load.lent_rows(0) AS (id int)', qr/only for the statements of a running load/, 'no rows are lent outside a run');
$db->sql('DELETE FROM delta_load.loads');

# Rows without a key.
$db->sql(<<~'SQL');
    CREATE TABLE lines (n int, at timestamptz);
    INSERT INTO lines SELECT g % 20, '2020-01-01' FROM generate_series(1, 100) g;
    CREATE TABLE line_copy (LIKE lines);
    SELECT create_distributed_table('line_copy', 'n');
    SQL
$db->define('line_copy', 'lines', "delta_type => 'xmin'");
$db->load('line_copy');
$db->sql('DELETE FROM lines WHERE ctid IN (SELECT ctid FROM lines LIMIT 30)');
$db->loads_same('line_copy', 'lines', 'some of several identical rows are deleted');

# A filter that is judged here, and that reads the same values in many rows.
$db->sql(<<~'SQL');
    CREATE TABLE recent AS SELECT g % 2 AS tenant, current_date AS day, g AS n FROM generate_series(1, 2000) g;
    CREATE TABLE days (LIKE recent);
    SELECT create_distributed_table('days', 'tenant');
    INSERT INTO days VALUES (1, '2000-01-01', 0);
    SQL
$db->define('days', 'recent', "delta_type => 'full', write_mode => 'replace', target_filter => 'day > current_date - 7'");
$db->load('days');
is($db->load('days'), 'loaded +2000 ~0 -2000', 'only the rows of the filter are replaced');
like($db->sql("SELECT * FROM delta_load.explain('days')"), qr/AS shards WHERE EXISTS/, 'they are not paired with each other');

# A unique value passes from a row that moves to another tenant to one that stays.
$db->sql(<<~'SQL');
    CREATE TABLE seats (id int PRIMARY KEY, tenant int, seat int);
    INSERT INTO seats VALUES (1, 1, 1), (2, 1, 2);
    CREATE TABLE seat_copy (LIKE seats, UNIQUE (tenant, id), UNIQUE (tenant, seat));
    SELECT create_distributed_table('seat_copy', 'tenant');
    SQL
$db->define('seat_copy', 'seats', "delta_type => 'trigger'");
$db->load('seat_copy');
$db->sql('UPDATE seats SET tenant = 3 - id, seat = 1');
$db->loads_same('seat_copy', 'seats', 'a row that moves frees its values first');

# The row of a delete has NULLs, which a domain would refuse.
$db->sql(<<~'SQL');
    CREATE DOMAIN known AS int NOT NULL;
    CREATE TABLE stock (id int PRIMARY KEY, n known);
    INSERT INTO stock SELECT g, g FROM generate_series(1, 1200) g;
    CREATE TABLE stock_parts (LIKE stock INCLUDING ALL) PARTITION BY RANGE (id);
    CREATE TABLE stock_part PARTITION OF stock_parts DEFAULT;
    CREATE TABLE stock_made (LIKE stock);
    SELECT create_distributed_table('stock_parts', 'id'), create_distributed_table('stock_made', 'id');
    SELECT delta_load.create_load('stock_made', 'stock', 'stock_made', 'trigger', command =>
        'DELETE FROM stock_made USING delta WHERE delta.id = stock_made.id;
         INSERT INTO stock_made SELECT id, n FROM delta WHERE _deleted_at IS NULL');
    SQL
$db->define('stock_parts', 'stock', "delta_type => 'trigger'");
$db->load($_) for qw(stock_parts stock_made);
$db->sql('DELETE FROM stock WHERE id < 5; UPDATE stock SET n = 0');
$db->loads_same($_, 'stock', "$_ takes deletes beside a domain without NULLs") for qw(stock_parts stock_made);

$db->sql(<<~'SQL');
    CREATE TYPE colour AS ENUM ('red', 'blue');
    CREATE DOMAIN team AS colour;
    CREATE TABLE players (id int PRIMARY KEY, team team, level known, scores json);
    INSERT INTO players SELECT g, (enum_range(NULL::colour))[g % 2 + 1], 1 FROM generate_series(1, 600) g;
    CREATE TABLE teams (LIKE players, UNIQUE (id, team));
    SELECT create_distributed_table('teams', 'team');
    SQL
$db->define('teams', 'players', "delta_type => 'trigger'");
$db->load('teams');
$db->sql('UPDATE players SET level = 2');
$db->loads_same('teams', 'players', 'a table is distributed by a domain over an enum');

# Bad rows, a tracking table, and an owner who is no superuser.
$db->sql(<<~'SQL');
    CREATE ROLE ann LOGIN;
    GRANT USAGE ON SCHEMA delta_load TO ann;
    CREATE SCHEMA ann AUTHORIZATION ann;
    SQL
$db->sql(<<~'SQL', user => 'ann');
    CREATE TABLE amounts (id int PRIMARY KEY, amount int);
    INSERT INTO amounts SELECT g, g - 3 FROM generate_series(1, 40) g;
    CREATE TABLE checked (id int PRIMARY KEY, amount int CHECK (amount >= 0));
    SELECT create_distributed_table('checked', 'id');
    SELECT delta_load.create_load('checked', 'amounts', 'checked', 'trigger', max_rejects => 5, tracking_table => 'seen');
    SELECT create_distributed_table('seen', 'id');
    CALL delta_load.sync();
    UPDATE amounts SET amount = -amount WHERE id IN (1, 9);
    CALL delta_load.sync();
    SQL
$db->gives('SELECT (SELECT count(*) FROM delta_load.rejects), (SELECT count(*) FROM checked), (SELECT count(*) FROM seen)',
    '2|39|39', 'bad rows wait, and the rest load', user => 'ann');

# A view as the source, and a command.
$db->sql(<<~'SQL');
    CREATE VIEW totals AS SELECT tenant, count(*) AS n FROM s GROUP BY tenant;
    CREATE TABLE total_copy (tenant int PRIMARY KEY, n bigint);
    CREATE TABLE counted (LIKE total_copy INCLUDING ALL);
    SELECT create_distributed_table('total_copy', 'tenant'), create_distributed_table('counted', 'tenant');
    SELECT delta_load.create_load('counted', 's', 'counted', delta_type => 'distinct', delta_column => 'id', command =>
        'INSERT INTO counted SELECT tenant, count(*) FROM delta GROUP BY 1 ON CONFLICT (tenant) DO UPDATE SET n = counted.n + excluded.n;
         UPDATE counted SET n = n FROM delta WHERE delta.tenant = counted.tenant');
    SQL
$db->define('total_copy', 'totals', "delta_type => 'trigger', key_columns => '{tenant}'");
$db->loads_same('counted', 'totals', 'a command joins the delta to a distributed table');
$db->load('total_copy');
$db->sql('DELETE FROM s WHERE tenant IN (2, 99); UPDATE s SET tenant = 50 WHERE id < 20');
$db->loads_same('total_copy', 'totals', 'the load of a view finds the groups that have gone');

# A mirror into tables that exist, with foreign keys to a reference table, to a distributed one, and within one.
my $origin = Remote->launch('origin', extension => 0);
my $shop   = <<~'SQL';
    CREATE TABLE currency (code text PRIMARY KEY);
    CREATE TABLE customer (tenant int, id int, boss int, at timestamptz DEFAULT now(), PRIMARY KEY (tenant, id),
        FOREIGN KEY (tenant, boss) REFERENCES customer ON DELETE CASCADE);
    CREATE TABLE purchase (tenant int, id int, customer int, code text, PRIMARY KEY (tenant, id));
    CREATE TABLE item (tenant int, purchase int, n int, PRIMARY KEY (tenant, purchase, n));
    SQL
my $keys = <<~'SQL';
    ALTER TABLE purchase ADD FOREIGN KEY (tenant, customer) REFERENCES customer ON DELETE CASCADE;
    ALTER TABLE purchase ADD FOREIGN KEY (code) REFERENCES currency;
    ALTER TABLE item ADD FOREIGN KEY (tenant, purchase) REFERENCES purchase ON DELETE CASCADE;
    SQL
$origin->sql($shop . $keys . <<~'SQL');
    INSERT INTO currency VALUES ('a'), ('b');
    INSERT INTO customer SELECT g % 5, g, CASE WHEN g > 5 THEN g - 5 END FROM generate_series(1, 30) g;
    INSERT INTO purchase SELECT tenant, id, id, CASE WHEN id % 2 = 0 THEN 'a' ELSE 'b' END FROM customer;
    INSERT INTO item SELECT tenant, id, g FROM purchase, generate_series(1, 100) g;
    SQL
$db->attach('origin', $origin);
$db->sql(<<~"SQL");
    CREATE SCHEMA shop;
    SET search_path = shop;
    $shop
    SELECT create_reference_table('currency');
    SELECT create_distributed_table(name::regclass, 'tenant') FROM unnest('{customer, purchase, item}'::text[]) AS name;
    $keys
    SELECT delta_load.create_mirror('shop', 'origin', 'public', 'shop');
    SQL

sub mirrors ($title) {
    $db->sql("CALL delta_load.sync('shop')");
    is($db->sql("SELECT * FROM shop.$_ ORDER BY 1, 2, 3"), $origin->sql("SELECT * FROM $_ ORDER BY 1, 2, 3"), "$title: $_")
      for qw(customer purchase item);
    is($db->sql('SELECT * FROM shop.currency ORDER BY 1'), $origin->sql('SELECT * FROM currency ORDER BY 1'), "$title: currency");
    return;
}

mirrors('first load');
$origin->sql(<<~'SQL');
    INSERT INTO customer VALUES (1, 100);
    UPDATE customer SET boss = 100 WHERE id = 11;
    UPDATE purchase SET customer = 100 WHERE id = 6;
    DELETE FROM customer WHERE id IN (6, 17);
    UPDATE purchase SET code = 'a';
    DELETE FROM currency WHERE code = 'b';
    SQL
mirrors('parents go after their children have moved');
$origin->sql("ALTER TABLE purchase ADD note text DEFAULT 'x'");
$db->sql("UPDATE delta_load.loads SET on_schema_change = 'add' WHERE load_group = 'shop'");
mirrors('a new column');

$origin->sql("ALTER TABLE customer ADD mail text; UPDATE customer SET mail = id; INSERT INTO customer VALUES (1, 101, NULL, now(), 'free')");
mirrors('another new column');
$db->sql('ALTER TABLE shop.customer ADD CONSTRAINT one_mail UNIQUE (tenant, mail)');
$origin->sql("DELETE FROM customer WHERE id = 101; INSERT INTO customer VALUES (1, 102, NULL, now(), 'free')");
mirrors('a unique value passes from a deleted row to a new one');
$origin->sql("DELETE FROM customer WHERE id = 26; INSERT INTO customer VALUES (1, 103, NULL, now(), '26')");
$db->refuses("CALL delta_load.sync('shop')", qr/INITIALLY DEFERRED/, 'if rows referred to the deleted one, the hint names the remedy');
$db->sql('ALTER TABLE shop.customer DROP CONSTRAINT one_mail');
$db->sql('ALTER TABLE shop.customer ADD UNIQUE (tenant, mail) DEFERRABLE INITIALLY DEFERRED');
mirrors('the remedy works');

# A remote source with enough keys to be compared by sums.
$origin->sql("CREATE SCHEMA bulk; CREATE TABLE bulk.many AS SELECT g AS id, md5(g::text) AS name FROM generate_series(1, 5000) g");
$db->sql('IMPORT FOREIGN SCHEMA bulk FROM SERVER origin INTO public');
for my $key (qw(id name)) {
    $db->sql("CREATE TABLE many_by_$key (LIKE many, PRIMARY KEY ($key)); SELECT create_distributed_table('many_by_$key', '$key')");
    $db->define("many_by_$key", 'many', "delta_type => 'xmin', key_columns => '{$key}'");
    $db->load("many_by_$key");
}
$origin->sql("DELETE FROM bulk.many WHERE id IN (7, 4000); INSERT INTO bulk.many VALUES (5001, 'new')");
is($db->load("many_by_$_"), 'loaded +1 ~0 -2', "deletes are found by the sums of $_") for qw(id name);

$origin->sql('ALTER TABLE purchase DROP CONSTRAINT purchase_tenant_customer_fkey; DELETE FROM customer WHERE id = 30');
$db->refuses("CALL delta_load.sync('shop')", qr/would change rows of purchase that have to be kept/,
    'a cascade may not take rows that the source still has');

done_testing();
