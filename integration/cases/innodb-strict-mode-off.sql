-- A table that only innodb_strict_mode=OFF allows is created on the target too.
SET innodb_strict_mode=OFF;
CREATE TABLE k (id INT PRIMARY KEY) KEY_BLOCK_SIZE=3;
INSERT INTO k VALUES (1);
