-- Delta type trigger on views: what a run reads and writes, under each option.
\set ECHO none
\i test/lib/brief.psql
SET client_min_messages = warning;
\set ECHO all

CREATE TABLE customer (id int PRIMARY KEY, city text);
CREATE TABLE sale (id int PRIMARY KEY, customer int, shop text, amount int);
CREATE INDEX ON sale (customer);
INSERT INTO customer VALUES (1, 'Bern'), (2, 'Graz'), (3, 'Lyon');
INSERT INTO sale SELECT g, g % 3 + 1, 'a', g FROM generate_series(1, 9) AS g;
CREATE VIEW fact AS SELECT s.id, s.customer, c.city, s.amount FROM sale s JOIN customer c ON c.id = s.customer;
CREATE VIEW run_all AS SELECT name, go(name) FROM (SELECT name FROM loads ORDER BY name) AS l;
CREATE FUNCTION indexes(regclass) RETURNS text
RETURN (SELECT string_agg(substring(pg_get_indexdef(indexrelid) FROM '\(.*\)'), ' ' ORDER BY indexrelid)
        FROM pg_index WHERE indrelid = $1);

-- What cannot be exact is refused.
SELECT try($$SELECT create_load('l', 'fact', 'l', 'trigger')$$);
SELECT try($$SELECT create_load('l', 'fact', 'l', 'trigger', 'append', '{id}')$$);
SELECT try($$SELECT create_load('l', 'sale', 'l', 'trigger', follow => '{"customer": null}')$$);
SELECT left(try($$SELECT create_load('l', 'fact', 'l', 'trigger', key_columns => '{id}', ignore_changes => '{customer,city}')$$), 5);
SELECT left(try($$SELECT create_load('l', 'fact', 'l', 'trigger', key_columns => '{id}', columns => '{"id": "id", "customer": "customer + 1"}')$$), 5);

-- A row that two tables affect is read once, and one that moves to another customer is an update.
SELECT count(create_load(name, 'fact', name, 'trigger', mode, '{id}', deletes => deletes, filter => filter, subset => subset))
FROM (VALUES ('copy', 'merge', 'auto', NULL, 'general'), ('marked', 'merge', 'mark', NULL, 'general'),
             ('kept', 'merge', 'ignore', NULL, 'general'), ('versions', 'history', 'auto', NULL, 'general'),
             ('small', 'merge', 'auto', 'amount < 5', 'general'), ('once_small', 'merge', 'auto', 'amount < 5', 'delta'))
     AS l (name, mode, deletes, filter, subset);
SELECT indexes('copy'), indexes('versions');
SELECT pending('copy'), (SELECT count(*) FROM changes('copy'));
TABLE run_all;
UPDATE customer SET city = 'Genf' WHERE id = 1;
UPDATE sale SET customer = 1, amount = 10 WHERE id = 1;
DELETE FROM sale WHERE id = 2;
SELECT rows($$(SELECT DISTINCT * FROM changes('copy')) AS c$$);
SELECT name, pending(name), faults(name) FROM loads ORDER BY name;
TABLE run_all;
SELECT same('fact', 'copy'), same('fact WHERE amount < 5', 'small'), rows('kept WHERE id < 3'), rows('once_small');

-- The rows of a deleted customer go, also one that had left a filter and moved. They come back with it.
DELETE FROM customer WHERE id = 1;
TABLE run_all;
SELECT rows('once_small');
INSERT INTO customer VALUES (1, 'Bern');
TABLE run_all;
SELECT same('fact', '(SELECT id, customer, city, amount FROM marked WHERE _deleted_at IS NULL) AS m'),
       same('fact', '(SELECT id, customer, city, amount FROM versions WHERE _valid_to IS NULL) AS v');

-- An idle run writes nothing.
BEGIN;
SELECT DISTINCT go FROM run_all;
SELECT txid_current_if_assigned() IS NULL AS wrote_nothing;
COMMIT;
DELETE FROM loads WHERE name <> 'copy';

-- verify leaves out what is pending, and repair mends the rest.
UPDATE copy SET city = 'wrong' WHERE id IN (4, 5);
DELETE FROM copy WHERE id = 7;
UPDATE sale SET amount = 0 WHERE id = 5;
SELECT faults('copy'), (SELECT count(*) FROM verify('copy', within => 'id > 4'));
SELECT brief(repair('copy')), go('copy'), same('fact', 'copy');

-- A run sees the changes of its own transaction. A reset and a reload read everything.
BEGIN;
UPDATE sale SET amount = 1 WHERE id = 5;
SELECT go('copy');
UPDATE sale SET amount = 2 WHERE id = 5;
SELECT go('copy');
COMMIT;
SELECT reset('copy');
DELETE FROM sale WHERE id = 9;
SELECT go('copy'), go('copy', true), go('copy');

-- max_delete_fraction stops a run, which loses nothing.
UPDATE loads SET max_delete_fraction = 0.1;
DELETE FROM customer WHERE id = 2;
SELECT left(try($$SELECT go('copy')$$), 60);
UPDATE loads SET max_delete_fraction = NULL;
SELECT go('copy');
INSERT INTO customer VALUES (2, 'Graz');

-- A rejected row leaves the target behind. It is still deleted with its new customer, and not with its old one.
ALTER TABLE copy ADD CONSTRAINT positive CHECK (amount >= 0);
UPDATE loads SET max_rejects = 5;
SELECT go('copy');
UPDATE sale SET customer = 3, amount = -1 WHERE id = 4;
SELECT go('copy'), rows('copy WHERE id = 4');
UPDATE customer SET city = 'Linz' WHERE id = 2;
SELECT go('copy'), rows('copy WHERE id = 4');
DELETE FROM customer WHERE id = 3;
SELECT go('copy'), same('fact', 'copy');
SELECT count(*) FROM rejects;
INSERT INTO customer VALUES (3, 'Lyon');
UPDATE sale SET amount = 4 WHERE id = 4;
DELETE FROM loads;
DROP TABLE copy;

-- A target may have wider types, other names and a computed key, and be shared. explain names the index it lacks.
CREATE TABLE shared (origin text, number bigint, buyer bigint, city varchar(20), PRIMARY KEY (origin, number));
INSERT INTO shared VALUES ('there', 1, 1, 'Oslo');
SELECT create_load('shared', 'fact', 'shared', 'trigger', target_filter => $$origin = 'here'$$,
                   columns => $${"origin": "'here'", "number": "id", "buyer": "customer", "city": "upper(city)"}$$);
SELECT go('shared');
DELETE FROM customer WHERE id = 1;
UPDATE sale SET customer = 2 WHERE id IN (4, 5);
SELECT go('shared'), rows('shared');
SET client_min_messages = error;
SELECT line FROM explain('shared') AS e (line) WHERE line ~ '^WARNING';
CREATE INDEX ON shared (buyer);
DROP INDEX sale_customer_idx;
SELECT line FROM explain('shared') AS e (line) WHERE line ~ '^WARNING';
SET client_min_messages = warning;
DELETE FROM loads;

-- Groups with NULLs come, move and go. Only the changed pairs are read, and not their combinations.
CREATE VIEW totals AS SELECT customer, shop, sum(amount) FROM sale GROUP BY 1, 2;
TRUNCATE sale;
INSERT INTO sale VALUES (1, 1, 'a', 1), (2, 1, 'b', 2), (3, 2, 'a', 3), (4, 2, 'b', 4), (5, NULL, 'a', 5), (6, NULL, NULL, 6);
SELECT count(create_load(mode, 'totals', 'totals_' || mode, 'trigger', mode, '{customer,shop}')) FROM unnest('{merge,history}'::text[]) AS mode;
TABLE run_all;
UPDATE sale SET amount = 0 WHERE id IN (1, 4, 6);
TABLE run_all;
UPDATE sale SET customer = 1, shop = NULL WHERE id IN (5, 6);
TABLE run_all;
SELECT same('totals', 'totals_merge'), same('totals', '(SELECT customer, shop, sum FROM totals_history WHERE _valid_to IS NULL) AS h');
DELETE FROM loads;

-- Values of array and composite types are looked up too.
CREATE TYPE pair AS (a int, b int);
CREATE TABLE odd (tags int[], pair pair);
CREATE VIEW odd_totals AS SELECT tags, pair, count(*) FROM odd GROUP BY 1, 2;
INSERT INTO odd VALUES ('{1}', (1, 1)), ('{}', (NULL, NULL)), ('{}', NULL), ('{1,2}', (2, 2));
SELECT create_load('odd', 'odd_totals', 'odd_copy', 'trigger', key_columns => '{tags,pair}'), go('odd');
INSERT INTO odd VALUES ('{1}', (1, 1)), ('{}', (NULL, NULL));
SELECT go('odd'), same('odd_totals', 'odd_copy');
DELETE FROM loads;

-- So are those of a domain over an enum, which the writer has to compare as well.
CREATE TYPE mood AS ENUM ('calm', 'glad', 'sad');
CREATE DOMAIN known_mood AS mood;
CREATE TABLE diary (mood known_mood);
CREATE VIEW moods AS SELECT mood, count(*) FROM diary GROUP BY 1;
INSERT INTO diary VALUES ('calm'), ('glad'), ('sad');
SELECT create_load('moods', 'moods', 'mood_counts', 'trigger', key_columns => '{mood}'), go('moods');
UPDATE diary SET mood = 'glad' WHERE mood::text = 'sad';
SELECT go('moods'), same('moods', 'mood_counts'), faults('moods');
DELETE FROM loads;

-- A key that the view has twice is an error, even if only one of its rows is affected.
CREATE VIEW buyers AS SELECT id, city FROM customer;
SELECT create_load('cities', 'buyers', 'cities', 'trigger', key_columns => '{city}'), go('cities');
CREATE VIEW visits AS SELECT customer, shop, max(amount) FROM sale GROUP BY 1, 2;
DELETE FROM sale WHERE id > 1;
SELECT create_load('visits', 'visits', 'last_visit', 'trigger', key_columns => '{shop}',
                   follow => '{"sale": {"customer": "customer"}}'), go('visits');
INSERT INTO customer VALUES (4, 'Lyon');
INSERT INTO sale VALUES (2, 2, 'a', 2);
SELECT try($$SELECT go('cities')$$);
SELECT try($$SELECT go('visits')$$);
DELETE FROM loads;

-- A captured value on which an expression fails has the whole view computed.
CREATE TABLE raw (code text, is_valid boolean);
CREATE VIEW codes AS SELECT code::int, count(*) FROM raw WHERE is_valid GROUP BY 1;
INSERT INTO raw VALUES ('1', true), ('2', true), ('3', true);
SELECT create_load('codes', 'codes', 'code_counts', 'trigger', key_columns => '{code}'), go('codes');
UPDATE raw SET code = 'x', is_valid = false WHERE code = '1';
SELECT go('codes'), same('codes', 'code_counts');
DELETE FROM loads;

-- A row that is dated before its key's open version is deleted with its own group, and not with that version's.
CREATE TABLE job (id int PRIMARY KEY, team int, since date);
CREATE TABLE team (id int PRIMARY KEY, title text);
INSERT INTO team VALUES (1, 'one'), (2, 'two');
INSERT INTO job VALUES (1, 1, '2020-02-01');
CREATE VIEW jobs AS SELECT j.*, t.title FROM job j JOIN team t ON t.id = j.team;
SELECT create_load('jobs', 'jobs', 'job_versions', 'trigger', 'history', '{id}', valid_from => 'since'), go('jobs');
UPDATE job SET team = 2, since = '2020-01-01';
SELECT go('jobs');
DELETE FROM team WHERE id = 1;
SELECT go('jobs'), rows('(SELECT team FROM job_versions WHERE _valid_to IS NULL) AS v');
DELETE FROM team WHERE id = 2;
SELECT go('jobs'), rows('(SELECT team FROM job_versions WHERE _valid_to IS NULL) AS v');
DELETE FROM loads;

-- skip_initial_load leaves the target's rows alone.
SELECT create_load('codes', 'codes', 'code_counts', 'trigger', key_columns => '{code}', skip_initial_load => true), go('codes');
INSERT INTO raw VALUES ('2', true);
SELECT go('codes'), same('codes', 'code_counts');
DELETE FROM loads;
SELECT count(*) AS triggers_left FROM pg_trigger WHERE tgrelid IN ('sale'::regclass, 'customer'::regclass, 'raw'::regclass);
