-- Generated values that the source computed with a warning do not stop the copy.
SET sql_mode='';
CREATE TABLE t (id INT PRIMARY KEY, a INT, s VARCHAR(9), d INT AS (10/a) STORED, n INT AS (s+0) STORED, v VARCHAR(2) AS (s) VIRTUAL, KEY(v));
INSERT INTO t(id,a,s) VALUES (1,0,'abc');
UPDATE t SET s='12xyz';
