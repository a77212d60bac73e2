# Starting to capture the tables of a view waits for open writers, and deadlocks with none.

setup
{
    SET client_min_messages = error;
    CREATE TABLE a (id int, g int, h int);
    CREATE TABLE b (id int, n int);
    CREATE VIEW joined AS SELECT id, sum(n) FROM a JOIN b USING (id) GROUP BY id;
    CREATE VIEW by_h AS SELECT h, count(*) FROM a GROUP BY h;
}
teardown { DROP TABLE a, b CASCADE; DROP TABLE IF EXISTS t, u; }

session w
step w_begin  { BEGIN; }
step w_a      { INSERT INTO a VALUES (1, 1, 1); }
step w_b      { INSERT INTO b VALUES (1, 10); }
step w_commit { COMMIT; }

session x
setup { SET client_min_messages = error; }
step x_both { INSERT INTO a VALUES (1, 2, 2); INSERT INTO b VALUES (1, 100); }
step x_define { SELECT delta_load.create_load('u', 'by_h', 'u', delta_type => 'trigger', key_columns => ARRAY['h']); }

session l
setup         { SET client_min_messages = error; }
step define   { SELECT delta_load.create_load('t', 'joined', 't', delta_type => 'trigger', key_columns => ARRAY['id']); }
step run      { SELECT status FROM delta_load.run('t'); }
step show     { TABLE t; }
step define_h { SELECT delta_load.create_load('u', 'by_h', 'u', delta_type => 'trigger', key_columns => ARRAY['h']); }
step run_h    { SELECT status FROM delta_load.run('u'); }
step show_h   { SELECT * FROM u ORDER BY h; }
step drop     { SELECT delta_load.drop_load('t'); }

# The writer goes on to a table that comes first for the load.
permutation w_begin w_b define w_a x_both w_commit run show
permutation define run w_begin w_b drop w_a x_both w_commit

# One load is defined while the last reader of its table is being dropped.
permutation define w_begin w_b drop x_define w_commit run_h

# Writers of one group do not wait for each other, and the one that commits last is not missed.
permutation define run w_begin w_a w_b x_both run show w_commit run show

# A session that has written before a column was added records it afterwards.
permutation define run w_begin w_a define_h w_commit run_h w_a w_b run_h show_h run show
