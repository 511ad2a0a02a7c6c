-- Each line is answered as one server answers it. Without ORDER BY, the order of the rows is free.
SELECT * FROM user WHERE uid = 77
SELECT * FROM user WHERE uid = -5
SELECT uid FROM user WHERE uid = '77'
SELECT uid FROM user WHERE uid = ' 77abc'
SELECT uid FROM user WHERE uid = 77.0
SELECT uid FROM user WHERE uid = 77.4
SELECT uid FROM user WHERE uid = 7.7e1
SELECT uid FROM user WHERE uid = 0x4D
SELECT uid FROM user WHERE uid = 70 + 7
SELECT uid FROM user WHERE uid = TRUE
SELECT uid FROM user WHERE 77 = (uid)
SELECT uid FROM user WHERE uid = NULL
SELECT uid FROM user WHERE uid <=> 5
SELECT uid FROM user WHERE uid = 1 AND uid = 2
SELECT uid FROM user WHERE uid = 1 OR uid = 2 OR uid = 6
SELECT uid FROM user WHERE uid = 1 AND n < 0 || uid = 2
SELECT uid FROM user WHERE uid < 3 XOR n > 0 AND uid = 5
SELECT uid FROM user WHERE NOT uid = 5 AND uid < 9
SELECT uid FROM user WHERE uid = 5 IS FALSE AND uid < 9
SELECT uid FROM user WHERE uid BETWEEN 3 AND 9 AND n <> 0
SELECT uid FROM user WHERE uid = n
SELECT uid FROM user WHERE uid IN (1, 2, '3', NULL, 150000, -5, 4 + 4) ORDER BY uid DESC
SELECT uid FROM user WHERE uid NOT IN (1, 2) AND uid < 9
SELECT id FROM post WHERE (uid, id) IN ((1, 1), (2, 2), (3, 9), (4, 4))
SELECT id FROM post WHERE (id, uid) = (2, 2)
SELECT /* uid = 1 */ uid FROM `user` /*!40000 WHERE uid = 2 */ /*!999999 AND uid = 1 */ -- AND uid = 4
SELECT /*!40001 SQL_NO_CACHE */ uid FROM user /*!40000 WHERE uid < 4 */ ORDER BY uid # note
SELECT /*+ MAX_EXECUTION_TIME(90000) */ COUNT( * ), 'uid = 5' FROM user FORCE INDEX (PRIMARY) WHERE name <> 'WHERE'
SELECT app.user.uid, `app`.`user`.`n` FROM app.user WHERE app.user.uid IN (4, 5) ORDER BY 1
SELECT u.uid AS `order`, u.n 'two words', u.name nick FROM user u WHERE u.uid < 9 ORDER BY `order` DESC
SELECT uid AS n, n AS uid FROM user ORDER BY n DESC LIMIT 5
SELECT uid, n FROM user ORDER BY n + uid, uid LIMIT 3, 5
SELECT * FROM user ORDER BY 3, 1 LIMIT 7
SELECT 5 AS five, uid FROM user ORDER BY five, NULL, uid LIMIT 3
SELECT uid FROM user ORDER BY uid LIMIT 0
SELECT uid FROM user ORDER BY uid LIMIT 590, 18446744073709551615
SELECT uid FROM user ORDER BY FIELD(uid, 9, 4, 2) DESC, uid LIMIT 5
SELECT uid FROM user ORDER BY BINARY name, uid LIMIT 20
SELECT uid FROM user ORDER BY name COLLATE utf8mb4_bin DESC, uid LIMIT 20
SELECT uid FROM user ORDER BY CASE WHEN n IS NULL THEN 1 ELSE 0 END, n DESC, uid LIMIT 9
SELECT uid, born + INTERVAL 1 DAY day FROM user ORDER BY day, uid LIMIT 9 OFFSET 300
SELECT uid FROM user WHERE uid < 9 ORDER BY uid FOR UPDATE
SELECT uid FROM user WHERE uid < 9 ORDER BY uid LOCK IN SHARE MODE
SELECT COUNT(*), COUNT(n), SUM(n), AVG(n), MIN(name) > '', MAX(level), MIN(tags), SUM(price), AVG(price), SUM(big) FROM user
SELECT COUNT(*), SUM(n), AVG(n), MIN(n), 'none', COALESCE(SUM(price), 0), NOW() > 0 FROM user WHERE n > 1e9
SELECT MIN(uid), MAX(uid), MAX(n) FROM user
SELECT MAX(uid) + 1 FROM user WHERE n < 0
SELECT MIN(y), MAX(born), MIN(seen), MAX(stamp), MIN(span), MAX(small), MIN(ratio), MAX(bytes) FROM user
SELECT COUNT(DISTINCT name), COUNT(DISTINCT n), COUNT(DISTINCT level, y), SUM(DISTINCT n), AVG(DISTINCT price) FROM user
SELECT COUNT(DISTINCT uid), COUNT(*) FROM post
SELECT COUNT(DISTINCT name) FROM user WHERE FALSE
SELECT SUM(ratio), AVG(ratio), ROUND(AVG(price) * 1000, 5), SUM(n) / COUNT(*), SUM(n / 7), AVG(n / 7) FROM user
SELECT level, COUNT(*) FROM user GROUP BY level ORDER BY level DESC
SELECT level, COUNT(*) c FROM user GROUP BY 1 HAVING c > 1 AND level <> 'low' ORDER BY c, 1
SELECT CONCAT(level, ':', COUNT(*)) FROM user GROUP BY level
SELECT n FROM user GROUP BY n HAVING MAX(price) > AVG(price) AND n IN (1, 2, 3) ORDER BY SUM(uid) DESC LIMIT 2
SELECT YEAR(born) y2, DATEDIFF(MAX(born), MIN(born)), MAX(seen) + INTERVAL 1 HOUR, CAST(SUM(n) AS SIGNED) FROM user GROUP BY y2
SELECT DISTINCT COUNT(*) FROM user GROUP BY n
SELECT DISTINCT level, y FROM user ORDER BY y DESC, level LIMIT 2, 5
SELECT DISTINCT * FROM post WHERE id < 9 ORDER BY title, id
SELECT COUNT(*) FROM user HAVING COUNT(*) < 0
SELECT uid, n * 2 twice FROM user HAVING twice > 10 ORDER BY uid LIMIT 9
SELECT uid, COUNT(*), GROUP_CONCAT(id ORDER BY id), STDDEV(0) FROM post GROUP BY uid ORDER BY 2 DESC, uid LIMIT 9
SELECT uid, GROUP_CONCAT(id ORDER BY id) FROM post GROUP BY 1 ORDER BY 1
SELECT uid, COUNT(*) FROM post GROUP BY 1 ORDER BY 1
SELECT uid, COUNT(*) FROM post WHERE id < 0 GROUP BY 2
SELECT u.name, p.title FROM user u JOIN post p ON p.uid = u.uid WHERE u.uid = 4
SELECT u.uid, p.id FROM user u LEFT JOIN post p USING (uid) ORDER BY u.uid, p.id LIMIT 30
SELECT u.uid, p.id FROM user u LEFT JOIN post p ON p.uid = u.uid AND p.kind = 1 WHERE p.id IS NULL AND u.uid < 40
SELECT u.uid, p.id FROM post p RIGHT JOIN user u ON p.uid = u.uid AND p.uid = 4 WHERE u.uid < 9
SELECT COUNT(*) FROM user NATURAL JOIN post
SELECT u.*, p.* FROM user u, post p WHERE u.uid = p.uid AND p.id < 9 ORDER BY 20
SELECT k.label, COUNT(*), AVG(p.score) FROM kind k STRAIGHT_JOIN post p ON p.kind = k.id GROUP BY k.label ORDER BY k.label
SELECT DISTINCT u.uid, u.name FROM user u INNER JOIN post p ON (u.uid = p.uid) ORDER BY u.name, u.uid LIMIT 9
SELECT u.level, COUNT(p.id) FROM user u LEFT OUTER JOIN (post p JOIN kind k ON k.id = p.kind) ON p.uid = u.uid GROUP BY u.level
SELECT a.uid, b.uid FROM user a, user b WHERE a.uid = 3 AND b.uid = 6
SELECT uid, (SELECT COUNT(*) FROM post p WHERE p.uid = user.uid) FROM user ORDER BY 2 DESC, 1 LIMIT 9
SELECT uid FROM user WHERE NOT EXISTS (SELECT 1 FROM post WHERE post.uid = user.uid) AND uid < 50
SELECT COUNT(*) FROM user WHERE uid IN (SELECT uid FROM post WHERE kind = 2)
SELECT COUNT(*) FROM user WHERE uid NOT IN (SELECT uid FROM post WHERE kind = 2)
SELECT uid FROM user WHERE n = (SELECT MAX(n) FROM user)
SELECT uid FROM user WHERE uid IN (SELECT id FROM post WHERE kind = 1 AND id < 40)
SELECT COUNT(*) FROM user WHERE name IN (SELECT title FROM post WHERE id < 5)
SELECT COUNT(*) FROM user WHERE exact IN (SELECT title FROM post WHERE BINARY title = 'A')
SELECT (SELECT AVG(price) FROM user) * 1000000, (SELECT SUM(big) FROM user WHERE big = 5) * 9223372036854775807 -- refused on 9
SELECT level, AVG(price) * 1000000, ROUND(AVG(n), 8), AVG(n) = ROUND(AVG(n), 4) FROM user GROUP BY level
SELECT CONCAT(AVG(price)), AVG(n) / 7 FROM user -- refused on 9
SELECT 18.9130122 < (SELECT AVG(price) FROM user), 18.9130121 < (SELECT AVG(price) FROM user)
SELECT COUNT(*) FROM user WHERE n > (SELECT AVG(n) FROM user)
SELECT COUNT(DISTINCT NOW(6)) FROM user
SELECT EXISTS(SELECT * FROM user WHERE n = 3) AS `exists`, (SELECT COUNT(*) FROM post)
SELECT count(*) AS count_1 FROM (SELECT user.uid AS user_uid, user.name AS user_name FROM user WHERE n > 0) AS anon_1
SELECT COUNT(*) FROM (SELECT DISTINCT name FROM user) subquery
SELECT COUNT(*) FROM (SELECT 1 AS one FROM user LIMIT 17) subquery_for_count
SELECT AVG(c), MAX(c) FROM (SELECT uid, COUNT(*) c FROM post GROUP BY uid) d
SELECT SUM(c) FROM (SELECT kind, COUNT(*) c FROM post GROUP BY kind) d WHERE kind > 1
SELECT * FROM (SELECT uid, n FROM user ORDER BY uid LIMIT 5) d WHERE uid = 50
SELECT * FROM (SELECT uid id, n FROM user) d WHERE id = 50
SELECT uid FROM user WHERE uid < 5 UNION ALL SELECT uid FROM post WHERE id < 9 ORDER BY uid DESC LIMIT 9
SELECT n FROM user UNION SELECT kind FROM post
(SELECT uid FROM user ORDER BY uid LIMIT 2) UNION ALL (SELECT id FROM post ORDER BY id DESC LIMIT 2)
SELECT COUNT(*) FROM user UNION ALL SELECT COUNT(*) FROM post UNION ALL SELECT 7
(SELECT uid FROM user WHERE uid < 9) ORDER BY uid DESC LIMIT 3
WITH busy AS (SELECT uid, COUNT(*) c FROM post GROUP BY uid) SELECT level, SUM(c) FROM user JOIN busy USING (uid) GROUP BY level -- not on 5.7
SELECT id, ROW_NUMBER() OVER (ORDER BY id DESC) FROM post WHERE uid = 4 -- not on 5.7
SELECT id, label FROM kind ORDER BY label
SELECT 1 + 1, 'a' 'b', @@sql_mode FROM DUAL
SELECT * FROM account WHERE mail = 'ALICE'
SELECT * FROM account WHERE mail IN ('Bob', 'carol ', 'nobody', 'Émile')
SELECT * FROM account WHERE mail = 0
SELECT * FROM token WHERE code = 'b '
SELECT * FROM token WHERE code = CONCAT('é', 'c') OR code = _latin1 X'61' OR code = N'd'
SELECT * FROM day WHERE day = '2027-1-2' OR day = 20270103 OR day = DATE '2027-01-04'
SELECT * FROM photo WHERE id = 18 OR uid = 1
SELECT JSON_OBJECT('n', n, 'many', COUNT(*) > 150, 'last', MAX(born), 'sum', SUM(price)) FROM user GROUP BY n
SELECT JSON_ARRAY(exact, COUNT(*)) FROM user WHERE exact > 'b' GROUP BY exact
SELECT MAX(name COLLATE utf8mb4_bin) = MAX(exact COLLATE utf8mb4_bin) FROM user
-- The errors are the same too.
SELECT missing FROM user
SELECT * FROM missing
SELECT uid FROM user ORDER BY 9
SELECT uid FROM user WHERE
SELEC 1
SELECT 'open
SELECT (1
SELECT uid FROM user, post WHERE user.uid = post.uid
SELECT (SELECT uid FROM user WHERE uid < 9)
