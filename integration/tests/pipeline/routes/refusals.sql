-- Each is refused with the words after `=>`, and changes nothing.
UPDATE user SET n = 0 => not be atomic
DELETE FROM user WHERE uid IN (1, 2) => not be atomic
DELETE FROM user LIMIT 900 => not be atomic
INSERT INTO user (uid) VALUES (7000), (7001) => not be atomic
INSERT INTO post (id, uid) SELECT uid + 7000, uid FROM user => not be atomic
UPDATE kind SET label = '' => every shard has a copy
UPDATE kind k JOIN post p ON p.kind = k.id SET k.label = '' WHERE p.uid = 1 => copies
UPDATE user SET uid = 7001 WHERE uid = 1 => another shard
UPDATE post SET uid = 2 WHERE id = 1 => another shard
UPDATE user SET uid = uid + 7000 WHERE uid = 1 => wrong shard
INSERT INTO user (uid) VALUES (1) ON DUPLICATE KEY UPDATE uid = 7001 => other shards
DELETE FROM user ORDER BY n LIMIT 5 => first rows
INSERT INTO post (id, uid) SELECT 7000, n FROM user WHERE uid = 1 => neither a constant
INSERT INTO post (id, uid, kind) VALUES (7000, 1, (SELECT n FROM user WHERE uid = 2)) => other shards
INSERT INTO post (id, uid) VALUES (7000, id + 1) => depends on
INSERT INTO token VALUES ('pad ', 1) => ends in a space
REPLACE INTO account VALUES ('ALICE', 1), ('ALICE', 2) => differs only in case
SELECT * FROM user u JOIN post p ON p.id = u.uid => joined on their shard keys
SELECT * FROM user a, user b WHERE a.uid = 1 AND b.uid = 2 => joined on their shard keys
SELECT * FROM kind LEFT JOIN post ON post.kind = kind.id => joined on their shard keys
SELECT uid FROM user u WHERE EXISTS (SELECT 1 FROM post p WHERE p.id = u.uid) => joined on their shard keys
SELECT * FROM account a JOIN account b USING (mail) => hashed by their bytes
SELECT GROUP_CONCAT(uid) FROM user => GROUP_CONCAT
SELECT n, COUNT(*) FROM user GROUP BY n WITH ROLLUP => ROLLUP
SELECT SUM(uid / 7e0) FROM user => order of its floating-point
SELECT @x := uid FROM user => sets variables
SELECT RAND(1) FROM user => sequence
SELECT * FROM mysql.user => serves only
SELECT * FROM _otter.maps => serves only
SHOW TABLES FROM mysql => serves only
DROP TABLE mysql.nothing => serves only
USE mysql => serves only
SELECT 1 INTO OUTFILE 'nothing' => files
SET @otter_apply = 1 => guards
SET sql_log_bin = 0 => must stay
SET GLOBAL max_connections = 151 => whole cluster
SET NAMES utf8mb4, character_set_results = utf16 => character set
CALL anything() => whole cluster
XA START 'x' => whole cluster
LOAD DATA LOCAL INFILE 'nothing' INTO TABLE user => whole cluster
DROP DATABASE app => whole cluster
CREATE TABLE t_copy AS SELECT * FROM user => by itself
ALTER TABLE user MODIFY uid VARCHAR(20) => wrong shards
ALTER TABLE post DROP COLUMN uid => wrong shards
RENAME TABLE post TO t_post => wrong shards
INSERT INTO user (n, uid) VALUES (@k := 7001, @k) => assignments
CREATE TRIGGER copies AFTER INSERT ON post FOR EACH ROW INSERT INTO photo VALUES (NEW.id, NEW.kind) => own row's shard
SELECT uid FROM user WHERE n / 3 >= (SELECT MAX(n / 3) FROM user) => lose digits
SELECT uid FROM user WHERE name IN (SELECT exact FROM user WHERE uid < 9) => other rules
SELECT (SELECT label FROM kind WHERE id = MAX(u.n)) FROM user u => outer aggregate
SELECT uid FROM user ORDER BY uid LIMIT 1 FOR UPDATE SKIP LOCKED => SKIP LOCKED
RENAME TABLE post TO unlisted, unlisted TO t_post => wrong shards
SELECT JSON_OBJECT('odd', ISNULL(n), 'c', COUNT(*)) FROM user GROUP BY n => goes into JSON
SELECT JSON_ARRAY(MAX(n > 1)) FROM user => goes into JSON
SELECT JSON_ARRAY(JSON_ARRAY(n), COUNT(*)) FROM user GROUP BY n => JSON_ARRAY(n)
SELECT MAX(name) = MAX(exact) FROM user => same COLLATE
