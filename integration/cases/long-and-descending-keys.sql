-- A copy's chunks leave no row out, though the keys differ only past their first kilobyte or their index descends.
CREATE TABLE n (n INT PRIMARY KEY);
INSERT INTO n VALUES (0),(1),(2),(3),(4),(5),(6),(7),(8),(9),(10),(11),(12),(13);
INSERT INTO n SELECT 14+a.n+14*b.n+196*c.n FROM n a, n b, n c;
SET sql_mode='ALLOW_INVALID_DATES';
CREATE TABLE k0 (v VARCHAR(1500) CHARSET latin1 NOT NULL, w INT, x INT, UNIQUE(v));
INSERT IGNORE INTO k0 SELECT CONCAT(REPEAT('x',1200),n*7919%2801),n,n FROM n;
CREATE TABLE k1 (a INT, v VARCHAR(1500) CHARSET latin1, w INT, PRIMARY KEY(a DESC,v));
INSERT IGNORE INTO k1 SELECT 1,CONCAT(REPEAT('x',1200),n*7919%2801),n FROM n;
CREATE TABLE k2 (e ENUM('z','a','m'), n INT, PRIMARY KEY(e DESC,n DESC));
INSERT IGNORE INTO k2 SELECT n%4,n FROM n;
