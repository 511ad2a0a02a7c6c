-- These run in order, in one session. Each is answered as one server answers it.
UPDATE user SET n = 100 WHERE uid = 7
UPDATE user SET n = 100 WHERE uid = 7
SELECT ROW_COUNT(), ROW_COUNT() + 1
UPDATE app.user SET n = n + 1, uid = 7 WHERE uid = '7'
UPDATE user u SET u.uid = u.uid, u.n = 1 WHERE u.uid IN (3, 6)
UPDATE user SET uid = 3003 WHERE uid = 9
UPDATE post SET title = 'by id' WHERE id = 2
UPDATE post SET uid = 3, title = 'saved' WHERE id = 3
UPDATE user SET n = 0 WHERE name = 'nobody'
UPDATE post p JOIN user u ON u.uid = p.uid SET p.score = u.n WHERE u.uid = 4
DELETE p FROM post p JOIN user u USING (uid) WHERE u.uid = 11
DELETE FROM post WHERE id = 499
DELETE FROM post WHERE id > 497 ORDER BY id LIMIT 1
DELETE FROM user WHERE uid = 90000
DELETE FROM user WHERE
INSERT INTO user (uid, name) VALUES (1000, 'new'), (1003, 'it''s; \' new')
INSERT INTO user (uid) VALUES (1000)
SHOW WARNINGS LIMIT 0
SELECT @@error_count
INSERT IGNORE INTO user (uid) VALUES (1000), (1006)
SHOW COUNT(*) WARNINGS
INSERT INTO user SET n = 1, uid = '1001'
INSERT user (n, uid) VALUE (1, 1001.5)
INSERT INTO user (uid) VALUES (1004.5e0)
INSERT INTO user (uid) VALUES ('1006.5')
INSERT INTO user (uid) VALUES (1000 + LENGTH('abcdefgh'))
INSERT INTO user (uid, n) VALUES (1001, 5) ON DUPLICATE KEY UPDATE n = VALUES(n), uid = VALUES(uid)
REPLACE INTO user (uid, n) VALUES (1001, 6)
INSERT INTO post VALUES (1, 2)
INSERT IGNORE INTO reply (id, uid) VALUES (5, 99999999999)
INSERT INTO post (id, uid, title) SELECT 1000 + uid, uid, name FROM user WHERE uid = 5
INSERT INTO post (id, uid) SELECT 2000, 8 FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM post WHERE uid = 8 AND id = 2000)
INSERT INTO account VALUES ('ALICE', 9)
UPDATE account SET n = n + 1 WHERE mail = 'BOB'
INSERT IGNORE INTO token VALUES (REPEAT('x', 50), 1)
SELECT n FROM token WHERE code = REPEAT('x', 40)
INSERT INTO day VALUES ('2027-02-03 00:00:00', 1)
SELECT * FROM day WHERE day = '2027-02-03'
SELECT uid, n FROM user WHERE uid >= 1000 OR uid < 10
SELECT uid FROM reply WHERE uid = 2147483647
-- Variables and settings hold on every shard.
SET @a = 1.50, @b := 'é', @c = X'ff', @d = 1e0, @`e f` = NULL, @k = 4
SELECT uid, @a, @b, @c, @d, @`e f` FROM user WHERE uid IN (1, 2, 3)
SELECT n INTO @n FROM user WHERE uid = @k
SELECT @m := uid FROM user WHERE uid = 5
SET @total = (SELECT COUNT(*) FROM user), @next = @m + 1
SELECT uid, @n, @m, @total FROM user WHERE uid IN (@next, 1, 2)
DO @m := 7, LAST_INSERT_ID(8)
SELECT uid, LAST_INSERT_ID() FROM user WHERE uid IN (@m, LAST_INSERT_ID(), 3)
SET time_zone = '+05:30', SESSION div_precision_increment = 7
SELECT MAX(stamp), AVG(n) FROM user
SET @@session.sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES')
SELECT "uid", 'a\' || "uid" FROM "user" WHERE "uid" = 1 || 2 OR "uid" < -6 ORDER BY "uid"
SET sql_mode = DEFAULT, time_zone = DEFAULT
SET NAMES latin1
SELECT uid, old FROM user ORDER BY name DESC, uid LIMIT 400, 40
/*!40101 SET NAMES utf8mb4 COLLATE utf8mb4_general_ci */
SET sql_select_limit = 3
SELECT uid FROM user ORDER BY uid
SELECT level, COUNT(*) FROM user GROUP BY level ORDER BY 2, 1 LIMIT 9
SET sql_select_limit = DEFAULT
SET unheard_of = 1
SELECT SQL_CALC_FOUND_ROWS uid FROM user WHERE n > 0 ORDER BY uid LIMIT 300, 2
SELECT FOUND_ROWS()
SELECT SQL_CALC_FOUND_ROWS id FROM post WHERE uid = 4 ORDER BY id LIMIT 1
SELECT FOUND_ROWS()
SELECT CAST('x' AS SIGNED) FROM user WHERE uid = 2
SHOW WARNINGS
SHOW WARNINGS
PREPARE page FROM 'SELECT uid FROM user WHERE uid > ? ORDER BY uid LIMIT ?'
EXECUTE page USING @k, @m
DEALLOCATE PREPARE page
EXECUTE page
-- A transaction reads anywhere, and writes to one shard.
BEGIN
UPDATE user SET n = 50 WHERE uid = 1
SAVEPOINT first
DELETE FROM post WHERE uid = 4
SELECT COUNT(*), SUM(n) FROM user LEFT JOIN post USING (uid)
ROLLBACK TO SAVEPOINT first
RELEASE SAVEPOINT second
UPDATE post SET kind = 3 WHERE id = 1
COMMIT
SET autocommit = 0
SAVEPOINT empty_one
UPDATE user SET n = 60 WHERE uid = 1
ROLLBACK TO empty_one
UPDATE user SET n = 60 WHERE uid = 2
SELECT uid, n FROM user ORDER BY n DESC, uid LIMIT 250, 3
ROLLBACK
UPDATE user SET n = 70 WHERE uid = 3
SET autocommit = 1
ROLLBACK
SET TRANSACTION READ ONLY
START TRANSACTION
UPDATE user SET n = 0 WHERE uid = 2
COMMIT AND CHAIN
SET TRANSACTION ISOLATION LEVEL READ COMMITTED
ROLLBACK WORK
SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED
SELECT uid, n FROM user WHERE uid < 5
CREATE TEMPORARY TABLE scratch (id INT PRIMARY KEY, n INT)
INSERT INTO scratch VALUES (1, 1), (2, 2)
UPDATE scratch SET n = 5 WHERE id = 2
SELECT * FROM scratch JOIN kind USING (id) WHERE made IS NULL OR n > 9
DROP TABLE scratch
SELECT * FROM scratch
SELECT GET_LOCK('a', 0) + RELEASE_LOCK('a')
-- Writes to several shards are all or nothing.
SET @otter_cross_shard_writes = 1
INSERT INTO user (uid) VALUES (2000), (2001), (2002), (5)
INSERT IGNORE INTO user (uid) VALUES (2010), (2011), (5), (2013)
INSERT INTO user (uid, n) VALUES (2010, 1), (2011, 2), (2020, 3) ON DUPLICATE KEY UPDATE n = VALUES(n)
UPDATE user SET n = 1 WHERE uid IN (2010, 2011, 2020, 9999)
UPDATE user SET n = n * 1000000000 WHERE uid IN (0, 2010, 2) OR n > 5
INSERT INTO post (id, uid) SELECT uid + 5000, uid FROM user WHERE uid >= 2000
DELETE FROM user WHERE uid >= 2000 LIMIT 9
BEGIN
UPDATE user SET n = 2 WHERE uid = 1
INSERT INTO user (uid) VALUES (2100), (2101), (5)
UPDATE kind SET label = UPPER(label)
COMMIT
LOCK TABLES user WRITE, post READ
INSERT INTO user (uid) VALUES (2200), (2201)
UNLOCK TABLES
SELECT uid, n FROM user
SELECT id, uid, kind, score, title FROM post
SELECT id, label FROM kind
-- DDL goes to every shard.
CREATE TABLE t_new (note INT, id INT PRIMARY KEY)
INSERT INTO t_new VALUES (1, 2), (2, 3), (3, 4)
ALTER TABLE app.t_new MODIFY id BIGINT FIRST, ADD more INT
INSERT INTO t_new VALUES (7, 8, 9), (8, 9, 10)
CREATE INDEX by_note ON t_new (note)
CREATE TABLE t_new (id INT)
RENAME TABLE t_new TO t_old
SELECT * FROM t_old WHERE id IN (2, 3, 4, 7, 8)
DESCRIBE t_old
SHOW FULL COLUMNS FROM t_old FROM app
SHOW CREATE TABLE app.t_old
SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 't_old'
TRUNCATE t_old
SELECT COUNT(*) FROM t_old
DROP TABLE t_old
DROP TABLE t_old
