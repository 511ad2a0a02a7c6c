-- An insert may leave a column without a default out of its image, and the server then fills it with a blank.
SET sql_mode='';
CREATE TABLE t (id INT PRIMARY KEY, a INT NOT NULL, b TEXT NOT NULL, d DATE NOT NULL, e ENUM('x','y') NOT NULL);
SET binlog_row_image=MINIMAL;
INSERT INTO t(id) VALUES (1);
INSERT INTO t VALUES (2,1,'b','2020-01-01','y');
INSERT INTO t(id,a) VALUES (1,7) ON DUPLICATE KEY UPDATE a=8;
