# Starting and stopping capture waits for open writers, and holds up no other writer meanwhile.

setup
{
    CREATE TABLE s (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE s0 PARTITION OF s FOR VALUES FROM (0) TO (10);
    CREATE TABLE s1 PARTITION OF s FOR VALUES FROM (10) TO (20);
}
teardown { SET client_min_messages = warning; DROP TABLE IF EXISTS s, t, u; }

session a
step a_parent    { BEGIN; INSERT INTO s VALUES (1); }
step a_partition { BEGIN; INSERT INTO s1 VALUES (11); }
step a_more      { INSERT INTO s VALUES (3); }
step a_commit    { COMMIT; }

session b
step define  { SELECT delta_load.create_load('t', 's', 't', delta_type => 'trigger', write_mode => 'append'); }
step run     { SELECT status, rows_inserted FROM delta_load.run('t'); }
step drop    { SELECT delta_load.drop_load('t'); }
step track   { SELECT delta_load.track('s'); }
step untrack { SELECT delta_load.untrack('s'); }
step b_begin { BEGIN; }
step b_drop  { SET LOCAL client_min_messages = warning; DROP TABLE s; }
step b_end   { COMMIT; }

session c
step c_write  { INSERT INTO s VALUES (2); }
step c_define { SELECT delta_load.create_load('u', 's', 'u', delta_type => 'trigger'); }
step c_run    { SELECT status, rows_inserted FROM delta_load.run('u'); }
step tracked  { SELECT readers, problem FROM delta_load.tracked; }

permutation a_parent define c_write a_commit run run
permutation a_partition define c_write a_more a_commit run run
permutation define run a_partition drop c_write a_more a_commit tracked

# Two loads start the same capture, or one starts as the last one ends.
permutation b_begin define c_define b_end c_run c_write c_run tracked
permutation define b_begin drop c_define b_end c_run c_write c_run tracked

# A load is defined while the end of the capture waits for a writer.
permutation define a_parent drop c_define a_commit c_run c_write c_run tracked
permutation track a_parent untrack c_define a_commit c_run c_write c_run tracked

# The view survives a source that goes while it is read.
permutation define b_begin b_drop tracked b_end
