-- Of documents that compare as equal, a delete takes the one that was meant.
CREATE TABLE t (j JSON, d DOUBLE);
INSERT INTO t VALUES ('[1]',0),('[1.0]',0),('"1"',0),('null',0),(NULL,0),('[1.5]',0),(JSON_ARRAY(1.50),0);
DELETE FROM t WHERE CAST(j AS CHAR) IN ('[1.0]','null','[1.50]');
