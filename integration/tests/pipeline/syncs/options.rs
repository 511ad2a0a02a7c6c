//! `rename`, `exclude_columns` and `stop_at_drop`.

use integration::{Flavor, SYNC};

use super::{ITEM, following, otter, stop_of};
use crate::flavors;

#[tokio::test]
async fn rows_and_ddl_reach_the_renamed_tables() {
    for flavor in flavors() {
        let rename = r#"rename = { "shop" = "mirror", "shop.item" = "mirror.product" }"#;
        let mut pipeline =
            following(flavor, &format!("{ITEM}; INSERT INTO shop.item VALUES (1, 'a'), (2, 'b')"), rename).await;
        let changes = "USE shop; ALTER TABLE item ADD n INT DEFAULT 7; \
                       CREATE TABLE tag (id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES item (id) ON DELETE CASCADE); \
                       INSERT INTO tag VALUES (10, 1), (20, 2); RENAME TABLE tag TO label; DELETE FROM item WHERE id = 1";
        pipeline.source.sql(changes).await;
        pipeline.suite.wait(SYNC).await;
        assert_eq!(pipeline.target.sql("SELECT * FROM mirror.product").await, [["2", "b", "7"]]);
        assert_eq!(pipeline.target.sql("SELECT * FROM mirror.label").await, [["20", "2"]]);
        assert!(pipeline.target.sql("SHOW DATABASES LIKE 'shop'").await.is_empty());
    }
}

#[tokio::test]
async fn many_tables_go_into_one_until_their_keys_clash() {
    let shard = |n| {
        format!("CREATE TABLE shop.order_{n} (id INT PRIMARY KEY, n INT); INSERT INTO shop.order_{n} VALUES ({n}, 0)")
    };
    let rename = r#"rename = { "shop.order_*" = "shop.orders" }"#;
    let mut pipeline = following(Flavor::preferred(), &format!("{}; {}", shard(1), shard(2)), rename).await;
    let alter = |n| format!("ALTER TABLE shop.order_{n} ADD m INT DEFAULT 5");
    pipeline
        .source
        .sql(&format!("{}; {}; {}; {}; UPDATE shop.order_2 SET m = 6", shard(3), alter(1), alter(2), alter(3)))
        .await;
    pipeline.suite.wait(SYNC).await;
    let rows = [["1", "0", "5"], ["2", "0", "6"], ["3", "0", "5"]];
    assert_eq!(pipeline.target.sql("SELECT * FROM shop.orders ORDER BY id").await, rows);

    pipeline.source.sql("INSERT INTO shop.order_1 VALUES (2, 9, 9); TRUNCATE shop.order_1").await;
    assert!(stop_of(&pipeline, SYNC).await.contains("Duplicate entry"));
    otter(&pipeline, &["skip", SYNC]).await;
    assert!(stop_of(&pipeline, SYNC).await.contains("shares shop.orders"));
    assert_eq!(pipeline.target.sql("SELECT * FROM shop.orders ORDER BY id").await, rows);

    otter(&pipeline, &["recopy", SYNC]).await;
    pipeline.suite.wait(SYNC).await;
    assert_eq!(pipeline.target.sql("SELECT * FROM shop.orders ORDER BY id").await, rows[1..]);
}

#[tokio::test]
async fn an_excluded_column_is_never_written() {
    let setup = "CREATE TABLE shop.user (id INT PRIMARY KEY, secret VARCHAR(9) NOT NULL, n INT); INSERT INTO shop.user VALUES (1, 'x', 1)";
    let mut pipeline = following(Flavor::preferred(), setup, r#"exclude_columns = ["shop.*.secret"]"#).await;
    pipeline
        .source
        .sql("INSERT INTO shop.user VALUES (2, 'y', 2); UPDATE shop.user SET secret = 'z', id = id + 10")
        .await;
    pipeline.suite.wait(SYNC).await;
    assert_eq!(pipeline.target.sql("SELECT * FROM shop.user ORDER BY id").await, [["11", "", "1"], ["12", "", "2"]]);
}

#[tokio::test]
async fn stop_at_drop_keeps_the_rows() {
    let setup = format!("{ITEM}; INSERT INTO shop.item VALUES (1, 'kelp')");
    let pipeline = following(Flavor::preferred(), &setup, "stop_at_drop = true").await;
    pipeline.source.sql("TRUNCATE shop.item; DROP DATABASE shop").await;
    for statement in ["TRUNCATE", "DROP DATABASE"] {
        let stop = stop_of(&pipeline, SYNC).await;
        assert!(stop.contains(statement) && stop.contains("stop_at_drop"), "{stop}");
        otter(&pipeline, &["skip", SYNC]).await;
    }
    otter(&pipeline, &["wait", SYNC]).await;
    assert_eq!(pipeline.target.sql("SELECT name FROM shop.item").await, [["kelp"]]);
}
