//! DuckDB reads the files with the queries of the manual.

use std::{fs, path::Path, time::Duration};

use integration::{Backend, CLUSTER, Flavor, Folder, Program, S3, Shards, duckdb};
use serde_json::{Value, json};

use super::{Lab, section, story, wait};
use crate::flavors;

const MANUAL: &str = include_str!("../../../../docs/sinks.md");
const LAKE: &str = "path = 'lake'\nflush_every = '50ms'";

#[derive(Clone, Copy)]
pub enum Query {
    Current,
    Past,
    Keyless,
}

/// For the table in this folder.
pub fn query(query: Query, folder: &Path) -> String {
    let block = MANUAL.split("```sql").nth(1 + query as usize).unwrap().split_once(";\n```").unwrap().0;
    block.replace("lake/shop/item", &folder.display().to_string().replace('\'', "''"))
}

fn log(folder: &Path) -> String {
    format!("read_parquet('{}/*/*.parquet', union_by_name = true)", folder.display())
}

pub fn as_text(query: String) -> String {
    format!("SELECT COLUMNS(*)::VARCHAR FROM ({query})")
}

async fn one(query: String) -> Vec<Value> {
    duckdb(&[query]).await.remove(0)
}

/// The rows of each of the story's tables. No event is in two files.
async fn read(lake: &Path) -> Vec<Vec<Value>> {
    let queries = story::TABLES.map(|(table, has_key)| match lake.join("shop").join(table) {
        folder if !folder.exists() => ["SELECT 1 WHERE false".to_owned(), "SELECT 1 WHERE false".to_owned()],
        folder => [
            as_text(query(if has_key { Query::Current } else { Query::Keyless }, &folder)),
            format!("SELECT _offset FROM {} GROUP BY _offset, _op HAVING count(*) > 1", log(&folder)),
        ],
    });
    let results = duckdb(queries.as_flattened()).await;
    results
        .chunks(2)
        .inspect(|pair| assert_eq!(pair[1], [] as [Value; 0], "doubled"))
        .map(|pair| pair[0].clone())
        .collect()
}

#[tokio::test]
async fn the_warehouse_equals_the_source_through_writes_ddl_and_kills() {
    for (flavor, backend) in flavors().zip(Backend::ALL.into_iter().cycle()) {
        let mut lab = Lab::new(flavor, backend).await;
        story::create(&lab).await;
        let lake = lab.file("lake");
        story::follow(&mut lab, &section("lake", "warehouse", LAKE), "lake", async || read(&lake).await).await;
    }
}

#[tokio::test]
#[ignore = "installs SeaweedFS"]
async fn the_warehouse_on_s3_equals_the_source() {
    let (mut lab, s3) = tokio::join!(Lab::quick(), S3::start());
    story::create(&lab).await;
    let with_secret = |secret: &str| {
        let (bucket, endpoint, id) = (S3::BUCKET, s3.endpoint(), S3::ACCESS_KEY);
        let keys = format!("endpoint = '{endpoint}'\naccess_key_id = '{id}'\nsecret_access_key = '{secret}'");
        section("lake", "warehouse", &format!("url = 's3://{bucket}/a/b'\nflush_every = '50ms'\n{keys}"))
    };
    lab.run(&with_secret("hush-wrong")).await;
    lab.awaits("lake", "retrying", "SignatureDoesNotMatch").await;
    story::follow(&mut lab, &with_secret(S3::SECRET_KEY), "lake", async || {
        let copy = Folder::create();
        s3.download(copy.path()).await;
        read(&copy.join("a/b")).await
    })
    .await;
    assert!(!lab.suite.log(Program::Eromanga).contains("hush"));
}

#[tokio::test]
async fn every_value_and_every_past_state_can_be_read() {
    let mut lab = Lab::new(Flavor::preferred(), Backend::Embedded).await;
    let wide = format!("-{}.{}", "9".repeat(35), "1".repeat(30));
    let values = format!(
        "-128, 18446744073709551615, -12.50, {wide}, 1.5, '2024-02-29', '1969-12-31 23:59:59.25', '2027-01-02 03:04:05',
         '-838:59:59', 2155, b'101', 'é', 'b', 'x,y', x'00ff', '[1]', 'mine'"
    );
    let create = format!(
        "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00';
         CREATE TABLE `a/b c` (id INT PRIMARY KEY, tiny TINYINT, huge BIGINT UNSIGNED, price DECIMAL(8,2), wide DECIMAL(65,30),
             f FLOAT, day DATE, at DATETIME(2), stamp TIMESTAMP NULL, span TIME, year YEAR, bits BIT(3),
             latin VARCHAR(5) CHARSET latin1, e ENUM('a', 'b'), s SET('x', 'y'), bytes BLOB, doc JSON, _op TEXT);
         INSERT INTO `a/b c` VALUES (1, {values});
         INSERT INTO `a/b c` (id, day, at, stamp) VALUES (2, '2027-02-30', '0000-00-00', 0);
         CREATE TABLE item (id INT PRIMARY KEY, n INT); INSERT INTO item VALUES (1, 1), (2, 2)"
    );
    lab.sql(&create).await;
    lab.run(&section("lake", "warehouse", LAKE)).await;
    lab.wait("lake").await;
    lab.sql(&format!("SET time_zone = '+00:00'; INSERT INTO `a/b c` VALUES (3, {values})")).await;
    lab.wait("lake").await;

    let state = query(Query::Current, &lab.file("lake/shop/a%2Fb%20c")) + " ORDER BY id";
    let state = format!("SELECT * EXCLUDE (_offset, _time, _key, id) FROM ({state})");
    let types = format!("SELECT string_agg(column_type, ' ') AS types FROM (DESCRIBE {state})");
    let [rows, types] = &duckdb(&[as_text(state), types]).await[..] else { unreachable!() };
    let expected = json!({
        "tiny": "-128", "huge": "18446744073709551615", "price": "-12.50", "wide": wide, "f": "1.5", "day": "2024-02-29",
        "at": "1969-12-31 23:59:59.25", "stamp": "2027-01-02 03:04:05+00", "span": "-838:59:59", "year": "2155", "bits": "5",
        "latin": "é", "e": "b", "s": "[x, y]", "bytes": "\\x00\\xFF", "doc": "[1]", "_op__2": "mine", "_unfit": null,
    });
    assert_eq!([&rows[0], &rows[2]], [&expected; 2]);
    let unfit = r#"{"day":"2027-02-30","at":"0000-00-00 00:00:00.00","stamp":"0000-00-00T00:00:00Z"}"#;
    assert_eq!((&rows[1]["day"], &rows[1]["_unfit"]), (&Value::Null, &json!(unfit)));
    let expected = "INTEGER UBIGINT DECIMAL(8,2) VARCHAR FLOAT DATE TIMESTAMP TIMESTAMP WITH TIME ZONE VARCHAR INTEGER INTEGER \
                    VARCHAR VARCHAR VARCHAR[] BLOB VARCHAR VARCHAR VARCHAR";
    assert_eq!(types[0]["types"], expected);

    let (item, mut queries, mut states) = (lab.file("lake/shop/item"), Vec::new(), Vec::new());
    for statements in [
        "UPDATE item SET n = 20270102 WHERE id = 1; DELETE FROM item WHERE id = 2",
        "ALTER TABLE item MODIFY n DATE; INSERT INTO item VALUES (3, '2000-01-01')",
        "TRUNCATE item; INSERT INTO item VALUES (4, NULL)",
    ] {
        // Some servers log whole seconds.
        let second: String = lab.source.value("SELECT CONCAT(UTC_TIMESTAMP(), '.999999Z')").await;
        integration::until("a second has passed", async || {
            lab.source.value::<String>("SELECT CONCAT(UTC_TIMESTAMP())").await > second
        })
        .await;
        let past = query(Query::Past, &item).replace("2027-01-02 08:00:00Z", &second);
        queries.push(format!("SELECT id::VARCHAR id, coalesce(n::VARCHAR, n__2::VARCHAR) n FROM ({past}) ORDER BY id"));
        states.push(Vec::from_iter(
            lab.sql("SELECT * FROM item").await.iter().map(|row| json!({"id": row[0], "n": row[1]})),
        ));
        lab.sql(statements).await;
        lab.wait("lake").await;
    }
    assert_eq!(duckdb(&queries).await, states);
}

#[tokio::test]
async fn the_warehouse_outlives_a_half_written_page_and_the_loss_of_its_topic_or_its_files() {
    let mut lab = Lab::quick().await;
    let (lake, sinks) = (lab.file("lake"), section("lake", "warehouse", LAKE));
    let read = async || read(&lake).await;
    lab.sql("CREATE TABLE item (id INT PRIMARY KEY, n INT); INSERT INTO item VALUES (1, 1)").await;
    lab.run(&sinks).await;
    lab.wait("lake").await;

    // A mark is published after the rows, and its folder cannot be made.
    lab.command("pause lake").await.success();
    fs::write(lake.join("shop/visit"), "").unwrap();
    lab.sql("INSERT INTO item VALUES (2, 2), (3, 3); CREATE TABLE visit (n INT); TRUNCATE visit").await;
    crate::streams::barrier(&lab.suite, integration::TOPIC).await;
    lab.command("resume lake").await.success();
    lab.awaits("lake", "retrying", "visit").await;
    let files = format!("SELECT filename, count(*) FROM {} GROUP BY ALL ORDER BY ALL", log(&lake.join("shop/item")));
    let published = one(files.clone()).await;
    assert_eq!(published.last().unwrap()["count_star()"], 2);
    lab.suite.kill(Program::Eromanga);
    lab.sql("UPDATE item SET n = 0; INSERT INTO visit VALUES (1)").await;
    fs::remove_file(lake.join("shop/visit")).unwrap();
    lab.suite.start(Program::Eromanga).await;
    story::assert_equal(&lab, "lake", &read).await;
    assert!(one(files).await.starts_with(&published));

    lab.sql("SET binlog_row_image = MINIMAL; DELETE FROM item WHERE id = 1; UPDATE item SET id = 9 WHERE id = 2").await;
    assert!(lab.command("wait lake").await.stderr.contains(r#"update of shop.item {"id":2}"#));
    lab.command("reread lake --tables shop.item").await.success();
    story::assert_equal(&lab, "lake", &read).await;

    for (lost, words) in [("data/topics", "no longer has"), ("lake", "does not have the files")] {
        lab.suite.kill(Program::Eromanga);
        fs::remove_dir_all(lab.file(lost)).unwrap();
        lab.sql("UPDATE item SET id = id + 10; DROP TABLE IF EXISTS visit").await;
        lab.run(&sinks).await;
        lab.awaits("lake", "stopped", words).await;
        lab.command("rebuild lake").await.success();
        story::assert_equal(&lab, "lake", &read).await;
    }

    lab.sql("CREATE TABLE word (id INT PRIMARY KEY); INSERT INTO word VALUES (1)").await;
    lab.run(&format!("{sinks}tables = ['shop.word']")).await;
    lab.wait("lake").await;
    assert_eq!(Vec::from_iter(read().await[..2].iter().map(Vec::len)), [0, 1]);
    lab.sql("INSERT INTO item VALUES (5, 5)").await;
    lab.run(&sinks).await;
    story::assert_equal(&lab, "lake", &read).await;

    lab.suite.kill(Program::Eromanga);
    fs::remove_dir_all(lab.file("data")).unwrap();
    lab.sql("DELETE FROM item WHERE id = 5; DROP TABLE word").await;
    lab.run(&sinks).await;
    lab.awaits("lake", "stopped", "a sink of this name").await;
    lab.command("rebuild lake").await.success();
    story::assert_equal(&lab, "lake", &read).await;

    // As if the folder were restored from a backup.
    let old_claim = fs::read(lake.join("_sink.json")).unwrap();
    lab.sql("INSERT INTO item VALUES (6, 6)").await;
    lab.wait("lake").await;
    fs::write(lake.join("_sink.json"), old_claim).unwrap();
    lab.sql("INSERT INTO item VALUES (7, 7)").await;
    lab.awaits("lake", "stopped", "does not have the files").await;
    lab.command("rebuild lake").await.success();
    story::assert_equal(&lab, "lake", &read).await;
}

#[tokio::test]
async fn new_keys_and_cascades_are_followed_with_no_further_write_by_a_sink_that_lags() {
    let mut lab = Lab::quick().await;
    let lake = lab.file("lake");
    let tables = "CREATE TABLE item (id INT NOT NULL); CREATE TABLE visit (id INT PRIMARY KEY, n INT);
        CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE old_name LIKE parent;
        CREATE TABLE child (id INT PRIMARY KEY, CONSTRAINT up FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE);
        CREATE TABLE part (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES child (id) ON DELETE CASCADE);
        CREATE TABLE new_name (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES old_name (id) ON UPDATE CASCADE);
        INSERT INTO visit VALUES (1, 1)";
    lab.sql(tables).await;
    for table in ["item", "parent", "child", "part", "old_name", "new_name"] {
        lab.sql(&format!("INSERT INTO {table} VALUES (1), (2)")).await;
    }
    lab.run(&section("lake", "warehouse", &format!("{LAKE}\ntables = ['shop.*', 'shop.itme']"))).await;
    lab.wait("lake").await;
    assert!(lab.command("pause lake").await.success().contains("no table is `shop.itme`"));
    let changes = "ALTER TABLE item ADD UNIQUE (id); UPDATE visit SET n = 9; ALTER TABLE visit DROP PRIMARY KEY;
        DELETE FROM parent WHERE id = 1; ALTER TABLE child DROP FOREIGN KEY up;
        UPDATE old_name SET id = 5 WHERE id = 1; ALTER TABLE old_name CHANGE id other INT NOT NULL";
    lab.sql(changes).await;
    crate::streams::barrier(&lab.suite, integration::TOPIC).await;
    lab.command("resume lake").await.success();
    story::assert_equal(&lab, "lake", &async || read(&lake).await).await;

    let foreign = "CREATE DATABASE other; CREATE TABLE other.p (id INT PRIMARY KEY);
        CREATE TABLE c (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES other.p (id) ON DELETE CASCADE)";
    lab.sql(foreign).await;
    assert!(lab.command("wait lake").await.stderr.contains("cascades to shop.c from other.p, which is not captured"));
}

#[tokio::test]
async fn a_clusters_warehouse_equals_its_shards_across_a_reshard_and_an_alter_that_goes_round() {
    let mut lab = Shards::new(*Flavor::under_test().last().unwrap(), 1, &[]).await;
    lab.fill(&["s0", "s0/app_1"], 600).await;
    for (shard, uid) in [("s0", 0), ("s0/app_1", 1)] {
        lab.sql(shard, &format!("CREATE TABLE post (id INT PRIMARY KEY, uid INT); INSERT INTO post VALUES (1, {uid})"))
            .await;
    }
    let sink = section("lake", "warehouse", LAKE).replace(integration::TOPIC, CLUSTER);
    lab.configure(&["s0", "s0/app_1"], &format!("tables = {{ user = 'uid', post = 'uid' }}\n{sink}"));
    lab.start().await;
    wait(&lab.suite, "lake").await;
    let folder = lab.suite.config_path().with_file_name("lake/app");
    let state = async |table, columns| {
        one(format!("SELECT {columns} FROM ({}) ORDER BY ALL", query(Query::Current, &folder.join(table)))).await
    };

    lab.sql("s0", "ALTER TABLE post ADD n INT DEFAULT 7").await;
    integration::until("the first shard's rows have the column", async || {
        state("post", "*").await.iter().any(|row| row["n"] == 7)
    })
    .await;
    lab.sql("s0/app_1", "ALTER TABLE post ADD n INT DEFAULT 7").await;
    wait(&lab.suite, "lake").await;
    assert_eq!(state("post", "uid, n").await, [json!({"uid": 0, "n": 7}), json!({"uid": 1, "n": 7})]);

    let clients = lab.start_clients(Duration::ZERO).await;
    lab.reshard("run --to s0,s0/app_1,s0/app_2").await.success();
    lab.suite.restart(Program::Eromanga).await;
    clients.advance(30).await;
    lab.reshard("finish").await.success();
    lab.stop_clients(clients).await;
    wait(&lab.suite, "lake").await;
    assert_eq!(
        state("user", "uid, n").await,
        Vec::from_iter(lab.rows.iter().map(|(uid, n)| json!({"uid": uid, "n": n})))
    );
}
