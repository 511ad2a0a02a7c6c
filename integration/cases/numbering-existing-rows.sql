-- A new AUTO_INCREMENT column numbers MyISAM's rows in the order of their insertion, and the copy has those numbers.
CREATE TABLE t (k INT PRIMARY KEY, b VARCHAR(9)) ENGINE=MyISAM;
INSERT INTO t VALUES (3,'c'),(1,'a'),(2,'b');
ALTER TABLE t ADD id INT AUTO_INCREMENT UNIQUE;
