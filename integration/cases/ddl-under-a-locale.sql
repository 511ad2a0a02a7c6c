-- An ALTER fills and rounds as it did under the source's locale and mode.
-- needs: mysql8
CREATE TABLE t (id INT PRIMARY KEY, d DATETIME(6), f FLOAT);
INSERT INTO t VALUES (1,'2020-01-01 00:00:00.9',1.25);
SET sql_mode='TIME_TRUNCATE_FRACTIONAL';
ALTER TABLE t MODIFY d DATETIME, MODIFY f DECIMAL(3,1);
SET lc_time_names='de_DE';
ALTER TABLE t ADD m VARCHAR(20) DEFAULT (DATE_FORMAT('2020-03-01','%M'));
