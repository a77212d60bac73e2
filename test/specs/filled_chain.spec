# A load that fills a column tells the next load of its chain without waiting for that load, which may be waiting for it.

setup
{
    CREATE TABLE s (id int PRIMARY KEY, v int);
    INSERT INTO s VALUES (1, 1);
    SELECT delta_load.create_load('up', 's', 'middle', delta_column => 'id');
    SELECT delta_load.create_load('down', 'middle', 'last', delta_column => 'id');
    SELECT FROM delta_load.run('up');
    SELECT FROM delta_load.run('down');
}
teardown { SET client_min_messages = warning; DROP TABLE s, middle, last; }

session up
step rewrite { ALTER TABLE s ALTER v TYPE int USING v * 100; }
step lock    { BEGIN; LOCK middle; }
step fill    { SELECT FROM delta_load.run('up'); }
step commit  { COMMIT; }

session down
step run    { SELECT FROM delta_load.run('down'); }
step target { SELECT last.*, state FROM last, delta_load.status WHERE name = 'down'; }

permutation rewrite lock run fill commit target
