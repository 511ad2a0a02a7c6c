-- Edits to a JSON document arrive although no row image holds the document.
-- needs: mysql8
CREATE TABLE doc (id INT PRIMARY KEY, n INT, j JSON, k JSON);
INSERT INTO doc SELECT id, 0, j, j FROM (SELECT 1 id UNION SELECT 2) ids,
 (SELECT JSON_OBJECT('a',1,'gone',REPEAT('g',40),'a "b"',REPEAT('b',40),'list',JSON_ARRAY(1,REPEAT('l',40),3,4),'pad',REPEAT('x',900)) j) one;
SET SESSION binlog_row_image=MINIMAL, binlog_row_value_options=PARTIAL_JSON;
UPDATE doc SET j=JSON_SET(j,'$.a',2,'$."a \\"b\\""',0.5), n=1;
BEGIN;
UPDATE doc SET j=JSON_REMOVE(j,'$.list[0]'), k=JSON_REPLACE(JSON_REMOVE(k,'$.gone'),'$.list[1]',DATE'2020-01-02') WHERE id=1;
UPDATE doc SET j=JSON_REMOVE(j,'$.list[0]','$.list[last]') WHERE id=1;
COMMIT;
SET SESSION binlog_row_image=NOBLOB;
UPDATE doc SET id=3, j=JSON_SET(j,'$.gone','it''s'), k=JSON_SET(k,'$.gone',JSON_ARRAY(NULL,TRUE)) WHERE id=2;
UPDATE doc SET j=JSON_SET(j,'$.a',j->'$.a'), k=JSON_SET(k,'$.a',CAST('null' AS JSON));
