-- A new column whose default depends on the connection has the source's values.
-- needs: mariadb
CREATE TABLE t (id INT PRIMARY KEY);
INSERT INTO t VALUES (1);
SET lc_time_names='de_DE';
ALTER TABLE t ADD m VARCHAR(20) DEFAULT (DATE_FORMAT('2020-03-01','%M'));
ALTER TABLE t ADD c BIGINT DEFAULT CONNECTION_ID();
