-- How the tables of a view are traced to its columns, what is refused, and the option follow.
\set ECHO none
\i test/lib/brief.psql
SET client_min_messages = warning;
\set ECHO all

CREATE TABLE customer (id int PRIMARY KEY, city text, code varchar(5), rate numeric);
CREATE TABLE sale (id int PRIMARY KEY, customer int, parent int, code text, at timestamptz, rate numeric);
CREATE TABLE line (id bigint PRIMARY KEY, sale bigint, amount int);

-- Defines a load on a view of the query, and undoes that. Returns what was traced, or the error.
CREATE FUNCTION traced(query text, key text[] DEFAULT '{id}', follow jsonb DEFAULT NULL, columns jsonb DEFAULT NULL,
                       OUT outcome text) LANGUAGE plpgsql AS $$
DECLARE
    detail text;
    hint text;
BEGIN
    EXECUTE 'CREATE VIEW v AS ' || query;
    PERFORM create_load('l', 'v', 'l', 'trigger', key_columns => key, follow => follow, columns => columns);
    PERFORM run('l');
    SET LOCAL client_min_messages = error;
    SELECT string_agg(trim(l), E'\n') INTO outcome FROM delta_load.explain('l') AS l WHERE l ~ '\((traced|from follow)\)';
    RAISE SQLSTATE 'UNDO0';
EXCEPTION
    WHEN SQLSTATE 'UNDO0' THEN
    WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
        outcome := concat_ws(E'\n', SQLSTATE || ' ' || SQLERRM, nullif(detail, ''), hint);
END $$;

-- The same, with only the cause of a refusal.
CREATE FUNCTION why(query text, key text[] DEFAULT '{id}') RETURNS text RETURN split_part(traced(query, key), E'\n', 2);

-- Inner joins lead both ways. The load's key is preferred, then the table's.
SELECT traced('SELECT s.id, c.city, s.customer FROM sale s JOIN customer c ON c.id = s.customer');
SELECT traced('SELECT s.id, c.city FROM sale s, customer c WHERE c.id = s.customer');
SELECT traced('SELECT s.id, code FROM sale s JOIN customer c USING (code)');
SELECT traced('SELECT s.id, s.code FROM sale s JOIN customer c ON c.code IS NOT DISTINCT FROM s.code');
SELECT traced('SELECT s.id, s.parent, p.code FROM sale s JOIN sale p ON p.id = s.parent');
SELECT traced('SELECT s.id FROM sale s JOIN customer c ON c.id = s.customer');

-- The nullable side of an outer join is traced only through the other side.
SELECT traced('SELECT s.id, s.customer, c.city FROM sale s LEFT JOIN customer c ON c.id = s.customer');
SELECT traced('SELECT s.id, s.customer, c.city FROM customer c RIGHT JOIN sale s ON c.id = s.customer');
SELECT traced('SELECT s.id, c.id AS customer FROM sale s LEFT JOIN customer c ON c.id = s.customer');
SELECT why('SELECT s.id, c.id AS customer FROM sale s LEFT JOIN customer c ON c.id < s.customer');
SELECT traced('SELECT s.id, c.id AS customer FROM sale s LEFT JOIN customer c ON c.id = s.customer WHERE c.rate > 0');
SELECT why('SELECT s.id, c.id AS customer FROM sale s LEFT JOIN customer c ON c.id = s.customer ' || rest)
FROM (VALUES ('WHERE c.rate > 0 OR s.rate > 0'), ('WHERE c.id IS NULL'), ('LEFT JOIN line l ON l.id = s.id AND c.rate > 0')) AS v (rest);
SELECT traced('SELECT id, city, parent FROM customer FULL JOIN sale USING (id)');
SELECT traced('SELECT c.id, s.id AS sale, s.customer FROM customer c FULL JOIN sale s ON c.id = s.customer', '{id,sale}');
SELECT traced('SELECT coalesce(c.id, s.id, p.id) AS id FROM customer c FULL JOIN sale s ON s.id = c.id
               FULL JOIN sale p ON p.id = coalesce(c.id, s.id)');
SELECT traced('SELECT id FROM customer' || string_agg(format(' FULL JOIN sale s%s USING (id)', g), ''))
FROM generate_series(1, 12) AS g;

-- Groups, also by an expression that depends on the load's time zone.
SELECT traced('SELECT s.id, s.customer, c.city, sum(amount) FROM sale s JOIN customer c ON c.id = s.customer
               LEFT JOIN line l ON l.sale = s.id GROUP BY s.id, c.id HAVING count(*) > 1');
SELECT traced($$SELECT at::date AS day, date_trunc('month', at) AS month, count(*) FROM sale GROUP BY 1, 2$$, '{day}');
SELECT traced('SELECT city, count(*) FROM sale s JOIN customer c ON c.id = s.customer GROUP BY city', '{city}');
SELECT traced('SELECT 1 AS id, count(*) FROM sale');
SELECT traced('SELECT DISTINCT customer, code FROM sale', '{customer,code}');
SELECT traced('SELECT DISTINCT ON (customer) id, customer FROM sale ORDER BY customer, at');
SELECT traced('SELECT id, customer, code, rank() OVER (PARTITION BY customer), count(*) OVER (PARTITION BY code) FROM sale');
SELECT traced('SELECT id, rank() OVER (ORDER BY amount) FROM line');
SELECT why('SELECT customer AS id, count(*) FROM sale GROUP BY ROLLUP (customer)');
SELECT why('SELECT id FROM sale ORDER BY at LIMIT 10');
SELECT why('SELECT id FROM sale TABLESAMPLE SYSTEM (50) REPEATABLE (1)');
SELECT why('WITH RECURSIVE r AS (SELECT id FROM sale UNION SELECT s.id FROM r JOIN sale s ON s.parent = r.id) TABLE r');
SELECT why('SELECT generate_series(1, customer) AS id FROM sale');

-- Subqueries and other views.
CREATE VIEW totals AS SELECT sale, sum(amount) FROM line GROUP BY sale;
SELECT traced('SELECT s.id::bigint, t.sum FROM sale s LEFT JOIN totals t ON t.sale = s.id');
SELECT traced('WITH s AS (SELECT id, parent FROM sale) SELECT a.id, a.parent FROM s a JOIN s b ON b.id = a.parent');
SELECT traced($$SELECT 'sale' AS kind, id FROM sale UNION ALL SELECT 'line', id FROM line$$, '{kind,id}');
SELECT traced('SELECT id FROM customer EXCEPT SELECT customer FROM sale');
SELECT traced('SELECT id, (SELECT max(at) FROM sale WHERE customer = c.id) FROM customer c');
SELECT traced('SELECT id FROM customer c WHERE NOT EXISTS (SELECT FROM sale WHERE customer = c.id)');
SELECT traced('SELECT id FROM customer WHERE id IN (SELECT customer FROM sale)');
SELECT traced('SELECT id FROM customer WHERE id NOT IN (SELECT customer FROM sale)');
SELECT traced('SELECT c.id, s.at FROM customer c
               LEFT JOIN LATERAL (SELECT at FROM sale WHERE customer = c.id ORDER BY at LIMIT 1) AS s ON true');
SELECT why('SELECT id, (SELECT count(*) FROM sale) FROM customer');

-- Columns that a subquery has joined on stand for each other outside it, unless an outer join may null one.
CREATE VIEW paired AS SELECT s.id, s.customer, c.id AS matched FROM sale s JOIN customer c ON c.id = s.customer;
SELECT traced('SELECT id, matched, count(*) OVER (PARTITION BY customer) FROM paired');
SELECT traced('SELECT p.id, p.matched FROM paired p LEFT JOIN line l ON l.sale = p.customer');
SELECT why('WITH p AS (SELECT s.id, s.customer, c.id AS matched FROM sale s LEFT JOIN customer c ON c.id = s.customer)
            SELECT id, matched, count(*) OVER (PARTITION BY customer) FROM p');

-- A table that is outer-joined to the nullable side is traced if it has no say in which rows match.
CREATE VIEW placed AS SELECT s.id, s.customer, c.id AS found, c.city FROM sale s LEFT JOIN customer c ON c.id = s.customer;
SELECT traced('SELECT l.id, l.sale, p.customer, p.city FROM line l LEFT JOIN placed p ON p.id = l.sale');
SELECT why('SELECT l.id, l.sale, p.customer FROM line l LEFT JOIN ' || rest)
FROM (VALUES ('placed p ON p.id = l.sale AND p.found > 0'),
             ('(SELECT * FROM placed WHERE found IS NULL) p ON p.id = l.sale'),
             ('(placed p JOIN sale o ON o.id = p.id AND p.found > 0) ON p.id = l.sale'),
             ('(placed p CROSS JOIN generate_series(1, p.found)) ON p.id = l.sale'),
             ('paired p ON p.id = l.sale')) AS v (rest);

-- Equal values need not be identical, and only the default equality counts.
SELECT traced('SELECT rate, count(*) FROM sale GROUP BY rate', '{rate}');
SELECT why('SELECT rate::text AS id, count(*) FROM sale GROUP BY rate');
SELECT why('SELECT s.id, s.rate::text FROM sale s JOIN customer c USING (rate)');
CREATE FUNCTION alike(text, text) RETURNS boolean IMMUTABLE STRICT RETURN lower($1) = lower($2);
CREATE OPERATOR public.= (FUNCTION = alike, LEFTARG = text, RIGHTARG = text);
SELECT why('SELECT s.id, s.code FROM sale s JOIN customer c ON c.city OPERATOR(public.=) s.code');
DROP OPERATOR public.= (text, text);
SELECT why('SELECT s.id, s.at::timestamp FROM sale s JOIN customer c ON c.city::timestamptz = s.at::timestamp');

-- The types of some joins have no way back, or compare in another way than the traced column.
CREATE TABLE kinds (id int PRIMARY KEY, day date, local timestamp, padded char(3), word text COLLATE "C", whole numeric);
SELECT traced('SELECT k.id, k.day FROM kinds k JOIN sale s ON s.at::timestamp = k.day');
SELECT traced('SELECT s.id, s.at FROM kinds k JOIN sale s ON s.at = k.local', '{id,at}');
SELECT why('SELECT k.id, k.local FROM kinds k JOIN sale s ON s.at = k.local');
SELECT why('SELECT k.id, k.padded FROM kinds k JOIN sale s ON s.code = k.padded');
SELECT traced('SELECT k.id, upper(k.word) FROM kinds k JOIN sale s ON s.code = k.word');
SELECT traced('SELECT s.id FROM sale s JOIN kinds k ON s.id = k.whole');

-- A column serves only if it reaches the target unchanged.
SELECT traced('SELECT s.id, s.customer FROM sale s JOIN customer c ON c.id = s.customer', columns => '{"id": "id"}');

-- What cannot have triggers.
CREATE MATERIALIZED VIEW frozen AS SELECT 1 AS id;
CREATE FOREIGN DATA WRAPPER nothing;
CREATE SERVER elsewhere FOREIGN DATA WRAPPER nothing;
CREATE FOREIGN TABLE far (id int) SERVER elsewhere;
SELECT traced('SELECT id FROM sale JOIN frozen USING (id)');
SELECT traced('SELECT id FROM sale JOIN frozen USING (id)', follow => '{"frozen": null}');
SELECT traced('SELECT id FROM sale JOIN far USING (id)');
SELECT traced('SELECT oid AS id FROM pg_class');

-- Functions that may read tables or the clock get a warning. Those that only format values do not.
CREATE FUNCTION lines_of(int) RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM line WHERE sale = $1';
CREATE VIEW counted AS SELECT id, lines_of(id) FROM sale;
SELECT traced('TABLE counted', follow => '{" LINE ": {"ID": "line.sale"}}');
CREATE FUNCTION age_of(int) RETURNS interval STABLE LANGUAGE sql AS 'SELECT now() - to_timestamp($1)';
SELECT traced('SELECT *, age_of(id) FROM counted', follow => '{"line": null}');
CREATE FUNCTION mislabelled(int) RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT sum FROM totals WHERE sale = $1';
SELECT traced('SELECT id, mislabelled(id) FROM sale');
SELECT traced('SELECT id FROM sale WHERE at > current_date AND at < now()');
SELECT traced($$SELECT id, concat(code, id), to_char(at, 'YYYY'), code::date, at + interval '1 day' AS due FROM sale$$);
SELECT why('SELECT lines_of(id) AS id, count(*) FROM sale GROUP BY 1');

-- follow takes the place of all that is traced for a table.
SELECT traced('SELECT s.id, s.parent FROM sale s JOIN sale p ON p.id >= s.parent AND p.id <= s.parent',
              follow => '{"public.sale": [{"id": "id"}, {"parent": "id"}]}');
SELECT traced('SELECT id FROM sale ORDER BY at LIMIT 10', follow => '{"sale": {}}');
SELECT format('%s: %s', follow, split_part(traced('SELECT id FROM sale', follow => follow::jsonb), E'\n', 1))
FROM (VALUES ('[]'), ('"sale"'), ('{"nowhere": null}'), ('{"": null}'), ('{"a.b.c.d": null}'), ('{"totals": null}'),
             ('{"sale": []}'), ('{"sale": "id"}'), ('{"sale": [null]}'), ('{"sale": null, "SALE": null}'),
             ('{"frozen": {"id": "id"}}'), ('{"line": {"sale": "sale"}}'), ('{"line": {"id": 1}}'),
             ('{"line": {"id": "sale", "ID": "id"}}'), ('{"line": {"id": ""}}'), ('{"line": {"id": "customer"}}'),
             ('{"line": {"id": "sale, id"}}'), ('{"line": {"id": "sale); DROP TABLE line; --"}}'),
             ('{"line": {"id": "max(sale)"}}'), ('{"line": {"id": "random()"}}'), ('{"line": {"id": "sale::text"}}'))
     AS f (follow);

-- It is stored with qualified names, and a rename makes the load fail until follow is corrected.
SET client_min_messages = error;
SELECT create_load('counted', 'counted', 'counts', 'trigger', key_columns => '{id}', follow => '{"Line": {"Id": "sale"}}');
SELECT follow, go(name) FROM loads;
ALTER TABLE line RENAME TO item;
SELECT try($$SELECT go('counted')$$);
ALTER TABLE item RENAME TO line;

-- An expression may look up what the table's row does not tell, in a table that is traced too.
CREATE VIEW cities AS SELECT city, count(*) FROM sale s JOIN customer c ON c.id = s.customer GROUP BY city;
INSERT INTO customer VALUES (1, 'Bern'), (2, 'Graz'), (3, 'Lyon');
INSERT INTO sale VALUES (11, 1), (12, 2), (13, 3);
SELECT create_load('cities', 'cities', 'cities_copy', 'trigger', key_columns => '{city}',
                   follow => '{"sale": {"city": "SELECT city FROM customer WHERE id = sale.customer"}}'), go('cities');
UPDATE sale SET customer = 2 WHERE id = 11;
UPDATE customer SET city = 'Genf' WHERE id = 1;
SELECT go('cities'), rows('cities_copy');
DELETE FROM sale;

-- A NULL affects rows if the join lets it match.
CREATE VIEW peers AS SELECT c.id, c.code, count(s.id) FROM customer c LEFT JOIN sale s ON s.code IS NOT DISTINCT FROM c.code GROUP BY 1;
SELECT create_load('peers', 'peers', 'peers_copy', 'trigger', key_columns => '{id}'), go('peers');
INSERT INTO sale VALUES (14);
SELECT go('peers'), rows('peers_copy');
DELETE FROM sale;

-- A value that the traced column cannot hold, or on which the expression fails, does not stop a load.
CREATE VIEW sums AS SELECT s.id, sum(amount) FROM sale s LEFT JOIN line l ON l.sale = s.id GROUP BY s.id;
CREATE VIEW codes AS SELECT code::int, count(*) FROM sale WHERE code ~ '^\d+$' GROUP BY 1;
SELECT count(create_load(name, name::regclass, name || '_copy', 'trigger', key_columns => ARRAY[key]))
FROM (VALUES ('sums', 'id'), ('codes', 'code')) AS l (name, key);
INSERT INTO sale (id, code) VALUES (1, '7'), (2, '8');
SELECT go('sums'), go('codes');
INSERT INTO line VALUES (1, 1, 5), (2, 9000000000, 6), (3, NULL, 7);
UPDATE sale SET code = 'x' WHERE id = 1;
SELECT (run('sums')).status, (run('codes')).status;
SELECT same('sums', 'sums_copy'), same('codes', 'codes_copy');

-- Nor does an old row that the view leaves out by a condition which the planner tests last.
CREATE FUNCTION is_number(text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RETURN $1 ~ '^\d+$'; END$$;
CREATE VIEW guarded AS SELECT code::int, count(*) FROM sale WHERE is_number(code) GROUP BY 1;
SELECT create_load('guarded', 'guarded', 'guarded_copy', 'trigger', key_columns => '{code}'), go('guarded');
UPDATE sale SET code = '9' WHERE id = 2;
SELECT (run('guarded')).status;
TABLE guarded_copy;
