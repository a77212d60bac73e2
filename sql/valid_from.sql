-- History in business time: valid_from and first_valid_from.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE FUNCTION periods(target regclass, OUT periods text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($sql$SELECT string_agg(format('%%s %%s [%%s,%%s)', id, city, label(_valid_from), label(_valid_to)), ' '
                                          ORDER BY id, _valid_from) FROM %s$sql$, target) INTO periods;
END $$;
CREATE FUNCTION label(at timestamptz) RETURNS text
RETURN CASE WHEN NOT isfinite(at) THEN at::text WHEN at BETWEEN now() - interval '1 day' AND now() + interval '1 day' THEN 'now'
            ELSE to_char(at, 'YYYY') END;

-- A backdated row is put in its place, and repeated values hold again from their date. Rows keep their surrogate keys.
CREATE TABLE moves (n serial PRIMARY KEY, id int, city text, note text, since date);
CREATE TABLE dim (sk serial PRIMARY KEY, id int, city text, note text, _valid_from timestamptz, _valid_to timestamptz,
                  EXCLUDE USING gist (int4range(id, id, '[]') WITH &&, tstzrange(_valid_from, _valid_to) WITH &&));
SELECT create_load('dim', 'moves', 'dim', delta_column => 'n', write_mode => 'history', key_columns => '{id}',
                   ignore_changes => '{note}', valid_from => 'Since', first_valid_from => '-infinity', max_delete_fraction => 0);
CREATE FUNCTION move(city text, year int) RETURNS text BEGIN ATOMIC
    INSERT INTO moves (id, city, note, since) VALUES (1, city, year, make_date(year, 1, 1));
    SELECT go('dim');
END;
SELECT move('Oslo', 2005), periods('dim');
SELECT move('Oslo', 2009), periods('dim');
SELECT move('Rome', 2007), periods('dim');
SELECT move('Bern', 2003), periods('dim');
SELECT move('Rome', 2006), periods('dim');
SELECT move('Kyiv', 2999), periods('dim');

-- A row replaces an earlier one of its date, which may join its neighbours.
SELECT move('Riga', 2999), periods('dim');
SELECT move('Bern', 2005), periods('dim');
SELECT rows('(SELECT sk, city, note FROM dim) d');

-- A replay changes nothing.
SELECT go('dim', reload => true), faults('dim');
SELECT reset('dim');
SELECT go('dim'), brief(repair('dim'));

-- verify compares each row with the version of its date, and repair mends the past too.
UPDATE dim SET city = 'Nice' WHERE city = 'Bern';
DELETE FROM dim WHERE city = 'Rome';
SELECT faults('dim');
SELECT brief(repair('dim', within => $$city = 'Nice'$$)), periods('dim');
SELECT brief(repair('dim')), periods('dim');
UPDATE dim SET _valid_to = '3000-01-01' WHERE _valid_to IS NULL;
SELECT brief(repair('dim')), periods('dim'), faults('dim');

-- The dates of rows that were removed from the target do not come back.
TRUNCATE dim, moves;
SELECT move('Oslo', 2001), move('Rome', 2002), periods('dim');
SELECT count(*) FROM delta_load.version_date;

-- A row needs a date.
SELECT try($$SELECT move('Oslo', NULL)$$);
SELECT drop_load('dim');
SELECT count(*) FROM delta_load.version_date;

-- A delete ends the last version at the time of the run. A return leaves a gap only if it is dated after that.
CREATE TABLE person (id int PRIMARY KEY, city text, since timestamp);
INSERT INTO person VALUES (1, 'Oslo', '2001-01-01'), (2, 'Oslo', '2001-01-01'), (3, 'Oslo', '2001-01-01');
SELECT create_load('dated', 'person', 'dated', delta_type => 'trigger', write_mode => 'history',
                   columns => '{"id": "id", "city": "city"}', valid_from => $$since + interval '1 day'$$);
SELECT create_load('stamped', 'person', 'stamped', write_mode => 'history', first_valid_from => '1900-01-01');
SELECT go('dated'), go('stamped');
DELETE FROM person;
SELECT go('dated'), go('stamped'), periods('dated');
INSERT INTO person VALUES (1, 'Oslo', '2001-01-01'), (2, 'Rome', '2002-01-01'), (3, 'Oslo', '2999-01-01'), (4, 'Bern', '2001-01-01');
SELECT go('dated'), periods('dated'), faults('dated');

-- first_valid_from alone moves only the start of a key's first version.
SELECT go('stamped'), periods('stamped');

-- Periods in columns of type date.
CREATE TABLE daily (id int, city text, _valid_from date, _valid_to date, PRIMARY KEY (id, _valid_from));
SELECT create_load('daily', 'person', 'daily', write_mode => 'history', key_columns => '{id}', valid_from => 'since', filter => 'id = 1');
SELECT go('daily');
UPDATE person SET city = 'Rome', since = '2001-01-01 12:00' WHERE id = 1;
SELECT go('daily'), go('daily'), rows('daily'), faults('daily');

-- A bad row waits on its own, whatever comes for other dates, and is put in its place by a retry.
CREATE TABLE typed (n serial PRIMARY KEY, id int, city text, since date);
INSERT INTO typed (id, city, since) VALUES (1, '1', '2001-01-01'), (1, 'x', '2002-01-01'), (1, '3', '2003-01-01'), (2, '1', NULL);
SELECT create_load('sifted', 'typed', 'sifted', delta_column => 'n', write_mode => 'history', key_columns => '{id}',
                   valid_from => 'since', max_rejects => 5, columns => '{"id": "id", "city": "city::int"}');
SELECT go('sifted'), periods('sifted');
INSERT INTO typed (id, city, since) VALUES (1, '4', '2004-01-01');
SELECT go('sifted'), (SELECT count(*) FROM verify('sifted', 'city > 0'));
UPDATE loads SET columns = '{"id": "id", "city": "replace(city, ''x'', ''2'')::int"}' WHERE name = 'sifted';
SELECT brief(retry_rejects('sifted')), periods('sifted');
SELECT error FROM rejects;

-- Refusals.
SELECT try(format($$SELECT create_load('bad', 'person', 'bad', %s)$$, options))
FROM unnest(ARRAY[$$valid_from => 'since'$$, $$first_valid_from => '-infinity'$$]) AS options;
SELECT try(format($$SELECT create_load('bad', 'person', 'bad', write_mode => 'history', %s)$$, options))
FROM unnest(ARRAY[$$valid_from => 'city'$$, $$valid_from => 'now()'$$, $$valid_from => 'until'$$, $$valid_from => 'since, since'$$,
                  $$first_valid_from => 'infinity'$$]) AS options;
CREATE TABLE price (id int PRIMARY KEY, period tstzrange);
CREATE TABLE old_price (LIKE price);
SELECT try($$SELECT create_load('bad', 'price', 'bad', write_mode => 'history', history_table => 'old_price',
                                period_columns => '{period}', first_valid_from => '-infinity')$$);

-- The cost follows the delta, not the target or the length of a key's history.
CREATE TABLE reading (n serial PRIMARY KEY, id int, v int, at timestamptz);
INSERT INTO reading (id, v, at) SELECT g % 5, g, '2001-01-01'::timestamptz + g * interval '1 hour' FROM generate_series(1, 5000) g;
SELECT create_load('long', 'reading', 'long', delta_column => 'n', write_mode => 'history', key_columns => '{id}', valid_from => 'at');
SELECT go('long');
INSERT INTO reading (id, v, at) SELECT id, 0, at - interval '1 minute' FROM reading WHERE n > 4995;
CREATE VIEW rows_read AS SELECT seq_tup_read + idx_tup_fetch AS sum FROM pg_stat_xact_user_tables WHERE relname = 'long';
BEGIN;
SELECT sum AS before FROM rows_read \gset
SELECT go('long');
SELECT sum - :before < 100 FROM rows_read;
COMMIT;
