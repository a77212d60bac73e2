-- "*" and null in the option columns.
\set ECHO none
\i test/lib/brief.psql
\set ECHO all
CREATE TABLE s (id int PRIMARY KEY, n text, secret text, note text);
INSERT INTO s VALUES (1, '10', 'x', 'a');

SELECT mapping || E'\n  ' || try(format('SELECT create_load(''bad'', ''s'', ''bad'', columns => %L)', mapping))
FROM string_to_table($${"*": null}
{"*": "upper(note)"}
{"all": "*"}
{"*": "*", "sekret": null}
{"*": "*", "id": null, "n": null, "secret": null, "note": null}$$, E'\n') AS mapping;

-- An entry takes the place of its column, and the key is found among the others.
SELECT create_load('t', 's', 't', delta_column => 'id',
                   columns => '{"*": "*", "n": "n::int + 1", "Secret": null, "loud": "upper(note)"}');
SELECT go('t'), rows('t'), key_columns FROM loads;

-- Later columns arrive, and are filled.
ALTER TABLE s ADD later int DEFAULT 7;
INSERT INTO s VALUES (2, '20', 'y', 'b', 8);
SELECT go('t'), rows('t'), state('t');

-- What is left out does not slip in under another name. It may be dropped.
ALTER TABLE s RENAME secret TO hidden;
SELECT go('t');
ALTER TABLE s DROP hidden;
UPDATE loads SET batch_size = 5;
SELECT go('t'), state('t');

-- A rename is followed as without the option.
ALTER TABLE s RENAME later TO latest;
SELECT go('t');
ALTER TABLE t RENAME later TO latest;
SELECT go('t'), state('t');

-- A target of the user's takes the columns that it has, and fills one that it gains.
CREATE TABLE narrow (id int PRIMARY KEY, loud text);
SELECT create_load('narrow', 's', 'narrow', delta_column => 'id', columns => '{"*": "*", "loud": "upper(note)"}');
SELECT go('narrow'), rows('narrow');
ALTER TABLE narrow ADD note text;
SELECT go('narrow'), rows('narrow'), state('narrow');

-- Without "*", null writes NULL.
CREATE TABLE blank (id int PRIMARY KEY, note text DEFAULT 'default');
SELECT create_load('blank', 's', 'blank', columns => '{"id": "id", "note": null}');
SELECT go('blank'), rows('blank');
