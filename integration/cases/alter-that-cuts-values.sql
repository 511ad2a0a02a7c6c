-- An ALTER outside strict mode cuts and blanks the same values on the copy.
SET sql_mode='';
CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(20), b INT, c DATETIME(6), d VARCHAR(9), e DOUBLE);
INSERT INTO t VALUES (1,'abcdefgh',NULL,'2020-01-01 00:00:00.7','12x',1e20),(2,'河',-5,0,'',0.5);
ALTER TABLE t MODIFY a VARCHAR(3) CHARSET latin1, MODIFY b INT UNSIGNED NOT NULL, MODIFY c TIMESTAMP NULL, MODIFY d ENUM('a','b'), MODIFY e DECIMAL(5,1), ADD f DATE NOT NULL;
UPDATE t SET id=id+5;
