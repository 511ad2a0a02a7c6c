-- The CREATE that a server logs for CREATE TABLE … SELECT has `?` for an emoji in a label, and the copy has the emoji.
-- needs: mysql8
CREATE TABLE s (id INT PRIMARY KEY, t TIMESTAMP NULL, e ENUM('é','🦦'), b BIT(2) DEFAULT 1);
INSERT INTO s VALUES (1,NOW(),2,1);
SET time_zone='+09:00', sql_mode='ANSI_QUOTES';
CREATE TABLE c (z TIMESTAMP NOT NULL DEFAULT '2020-01-01 00:00:00') SELECT *, NULL nothing, 1/3 third, x'ff' b2 FROM s;
INSERT INTO c(id,e) VALUES (2,2);
CREATE TABLE IF NOT EXISTS c SELECT 1 a;
CREATE TABLE z SELECT * FROM s WHERE 0;
