-- Tables made before an upgrade keep the time layouts of MySQL 5.5 and MariaDB 5.3, whose widths the binlog omits.
-- needs: mariadb
SET GLOBAL mysql56_temporal_format=OFF;
CREATE TABLE whole (id INT PRIMARY KEY, t TIME, d DATETIME, s TIMESTAMP NULL);
CREATE TABLE clock (id INT PRIMARY KEY, a TIME(1), b TIME(2), c TIME(3), d TIME(4), e TIME(5), f TIME(6));
CREATE TABLE day (id INT PRIMARY KEY, a DATETIME(1), b DATETIME(2), c DATETIME(3), d DATETIME(4), e DATETIME(5), f DATETIME(6));
CREATE TABLE stamp (id INT PRIMARY KEY, a TIMESTAMP(1) NULL, b TIMESTAMP(2) NULL, c TIMESTAMP(3) NULL, d TIMESTAMP(4) NULL,
 e TIMESTAMP(5) NULL, f TIMESTAMP(6) NULL);
SET GLOBAL mysql56_temporal_format=ON;
SET sql_mode='', time_zone='+00:00';
CREATE TABLE sample (id INT PRIMARY KEY, t VARCHAR(30), d VARCHAR(30), s VARCHAR(30));
INSERT INTO sample VALUES (1,'-838:59:59.999999','0000-00-00 00:00:00','0000-00-00 00:00:00'),
 (2,'838:59:59.999999','9999-12-31 23:59:59.999999','2038-01-19 03:14:07.999999'),
 (3,'-00:00:00.123456','2020-00-31 01:02:03.000456','1970-01-01 00:00:01.012345'),
 (4,'00:00:00','1000-01-01 00:00:00.5','2024-02-29 12:00:00.654321');
INSERT INTO whole SELECT * FROM sample;
INSERT INTO clock SELECT id,t,t,t,t,t,t FROM sample;
INSERT INTO day SELECT id,d,d,d,d,d,d FROM sample;
INSERT INTO stamp SELECT id,s,s,s,s,s,s FROM sample;
UPDATE clock SET id=id+10;
ALTER TABLE day FORCE;
UPDATE day SET id=id+10;
