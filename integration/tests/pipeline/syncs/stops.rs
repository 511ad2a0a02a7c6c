//! A sync that cannot be right stops, and an operator can go on.

use integration::{Flavor, Program, SYNC, TOPIC};

use super::{ITEM, following, otter, prepared, stop_of};
use crate::flavors;

#[tokio::test]
async fn a_clash_stops_at_its_transaction_and_a_skipped_change_is_kept() {
    for flavor in flavors() {
        let mut pipeline = following(flavor, ITEM, "").await;
        pipeline.target.sql("INSERT INTO shop.item VALUES (3, 'mine')").await;
        otter(&pipeline, &["pause", SYNC]).await;
        let writes = "INSERT INTO shop.item VALUES (1, 'before'); INSERT INTO shop.item VALUES (2, 'with'), (3, 'theirs'); \
                      INSERT INTO shop.item VALUES (4, 'after')";
        pipeline.source.sql(writes).await;
        assert_eq!(pipeline.suite.status(SYNC).await["state"], "paused");
        otter(&pipeline, &["resume", SYNC]).await;

        let stop = stop_of(&pipeline, SYNC).await;
        assert!(stop.contains(r#"insert of shop.item {\"id\":3}"#) && stop.contains("otter skip"), "{stop}");
        assert_eq!(pipeline.target.sql("SELECT name FROM shop.item ORDER BY id").await, [["before"], ["mine"]]);

        otter(&pipeline, &["skip", SYNC]).await;
        pipeline.suite.wait(SYNC).await;
        let names = pipeline.target.sql("SELECT name FROM shop.item ORDER BY id").await;
        assert_eq!(names, [["before"], ["with"], ["mine"], ["after"]]);
        let kept = r#"{"op":"insert","db":"shop","table":"item","before":null,"after":{"id":3,"name":"theirs"}}"#;
        assert_eq!(pipeline.target.sql("SELECT event FROM _otter.skipped").await, [[kept]]);

        otter(&pipeline, &["recopy", SYNC, "--tables", "shop.item"]).await;
        pipeline.assert_converges().await;
    }
}

#[tokio::test]
async fn each_clash_of_a_transaction_is_named_and_skipped_in_turn() {
    let mut pipeline = following(Flavor::preferred(), ITEM, "").await;
    pipeline.target.sql("INSERT INTO shop.item VALUES (1, 'mine'), (3, 'mine'), (5, 'mine')").await;
    pipeline.source.sql("INSERT INTO shop.item VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd'), (5, 'e')").await;
    for id in [1, 3, 5] {
        let stop = stop_of(&pipeline, SYNC).await;
        assert!(stop.contains(&format!(r#"{{\"id\":{id}}}"#)), "{stop}");
        otter(&pipeline, &["skip", SYNC]).await;
    }
    pipeline.suite.wait(SYNC).await;
    let names = pipeline.target.sql("SELECT name FROM shop.item ORDER BY id").await;
    assert_eq!(names, [["mine"], ["b"], ["mine"], ["d"], ["mine"]]);
}

#[tokio::test]
async fn a_sync_is_not_settled_while_erosa_runs_with_an_older_capture() {
    let mut pipeline =
        following(Flavor::preferred(), &format!("{ITEM}; CREATE DATABASE shop2; CREATE TABLE shop2.t (n INT)"), "")
            .await;
    pipeline.suite.configure(&integration::config::one_way(
        SYNC,
        &pipeline.source.url(),
        &pipeline.target.url(),
        "shop*",
    ));
    pipeline.suite.restart(Program::Otter).await;
    let waited = pipeline.suite.run(Program::Otter, &["wait", SYNC, "--timeout", "1s"]).await;
    assert_eq!(waited.code, Some(1));
    assert_eq!(pipeline.suite.status(SYNC).await["capture_fault"]["fix"], "restart `erosa run`");
    pipeline.suite.restart(Program::Erosa).await;
    pipeline.suite.wait(SYNC).await;
    assert_eq!(pipeline.target.sql("SHOW TABLES FROM shop2").await, [["t"]]);
}

#[tokio::test]
async fn a_row_never_overwrites_another_through_a_unique_key_of_the_target() {
    for flavor in flavors() {
        let mut pipeline =
            prepared(flavor, &format!("{ITEM}; INSERT INTO shop.item VALUES (1, 'a'), (2, 'a')"), "").await;
        pipeline
            .target
            .sql(&format!("CREATE DATABASE shop CHARSET utf8mb4; {ITEM}; ALTER TABLE shop.item ADD UNIQUE u (name)"))
            .await;
        pipeline.suite.start_all().await;
        assert!(stop_of(&pipeline, SYNC).await.contains("clashes with another row"));
        pipeline.target.sql("ALTER TABLE shop.item DROP INDEX u").await;
        otter(&pipeline, &["resume", SYNC]).await;
        pipeline.assert_converges().await;
    }
}

#[tokio::test]
async fn a_trigger_is_found_among_many_tables() {
    let each = |statement: &str| (0..20).map(|n| statement.replace('#', &n.to_string())).collect::<Vec<_>>().join(";");
    let mut pipeline = following(Flavor::preferred(), &each("CREATE TABLE shop.T# (id INT PRIMARY KEY)"), "").await;
    pipeline.suite.kill(Program::Otter);
    pipeline.target.sql("CREATE TRIGGER shop.late BEFORE INSERT ON shop.T19 FOR EACH ROW SET NEW.id = 0").await;
    pipeline.source.sql(&each("INSERT INTO shop.T# VALUES (1)")).await;
    pipeline.suite.start(Program::Otter).await;
    assert!(stop_of(&pipeline, SYNC).await.contains("trigger `late`"));
}

#[tokio::test]
async fn a_trigger_on_the_target_must_leave_otters_rows_alone() {
    let mut pipeline = following(Flavor::preferred(), ITEM, "").await;
    let trigger = "CREATE TRIGGER shop.shout BEFORE INSERT ON shop.item FOR EACH ROW SET NEW.name =";
    pipeline.target.sql(&format!("{trigger} UPPER(NEW.name)")).await;
    pipeline.source.sql("INSERT INTO shop.item VALUES (1, 'kelp')").await;
    assert!(stop_of(&pipeline, SYNC).await.contains("trigger `shout`"));
    let doctor = pipeline.suite.run(Program::Otter, &["doctor"]).await;
    assert!(doctor.code == Some(1) && doctor.stdout.contains("@otter_apply"));

    pipeline
        .target
        .sql(&format!("DROP TRIGGER shop.shout; {trigger} IF(@otter_apply IS NULL, UPPER(NEW.name), NEW.name)"))
        .await;
    otter(&pipeline, &["resume", SYNC]).await;
    pipeline.assert_converges().await;
    otter(&pipeline, &["doctor"]).await;
}

#[tokio::test]
async fn a_second_sync_into_the_same_table_is_refused_and_the_first_goes_on() {
    let mut pipeline = following(Flavor::preferred(), ITEM, "").await;
    super::configure(
        &pipeline,
        &format!("[syncs.rival]\nfrom = \"{TOPIC}\"\nto = \"target\"\ntables = [\"shop.item\"]"),
    );
    pipeline.suite.restart(Program::Otter).await;
    assert!(stop_of(&pipeline, "rival").await.contains("sync `copy` writes to shop.item too"));
    pipeline.source.sql("INSERT INTO shop.item VALUES (1, 'kelp')").await;
    pipeline.assert_converges().await;
}

#[tokio::test]
async fn a_target_that_is_the_source_is_refused_even_with_overwrite() {
    let mut pipeline =
        prepared(Flavor::preferred(), &format!("{ITEM}; INSERT INTO shop.item VALUES (1, 'kelp')"), "").await;
    let url = pipeline.source.url();
    pipeline.suite.configure(&format!("{}overwrite = true\n", integration::config::one_way(SYNC, &url, &url, "shop")));
    pipeline.suite.start_all().await;
    assert!(stop_of(&pipeline, SYNC).await.contains("the source itself"));
    assert_eq!(pipeline.source.sql("SELECT name FROM shop.item").await, [["kelp"]]);
}

#[tokio::test]
async fn a_cascading_parent_cannot_be_taken_out_of_the_sync() {
    let tag = "CREATE TABLE shop.tag (id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES item (id) ON DELETE CASCADE)";
    let mut pipeline = following(Flavor::preferred(), &format!("{ITEM}; {tag}"), "").await;
    let sections = integration::config::one_way(SYNC, &pipeline.source.url(), &pipeline.target.url(), "shop");
    pipeline.suite.configure(&sections.replace("tables = [\"shop.*\"]", "tables = [\"shop.tag\"]"));
    pipeline.suite.restart(Program::Otter).await;
    assert!(stop_of(&pipeline, SYNC).await.contains("changes to shop.item cascade to shop.tag"));
}

#[tokio::test]
async fn a_value_that_the_target_would_change_stops_the_sync() {
    let visit = "CREATE TABLE shop.visit (id INT PRIMARY KEY, at TIMESTAMP NULL, day DATE AS (DATE(at)) STORED)";
    let mut pipeline = following(Flavor::preferred(), &format!("{ITEM}; {visit}"), "").await;
    pipeline.target.sql("ALTER TABLE shop.item MODIFY name VARCHAR(3) NOT NULL").await;
    let writes = "INSERT INTO shop.item VALUES (1, 'ab    '); SET time_zone = '+08:00'; \
                  INSERT INTO shop.visit (id, at) VALUES (1, '2020-01-02 12:00:00'), (2, '2020-01-02 01:00:00')";
    pipeline.source.sql(writes).await;
    for (sign, mend) in [("would cut", "item MODIFY name VARCHAR(20) NOT NULL"), ("time zone", "visit MODIFY day DATE")]
    {
        assert!(stop_of(&pipeline, SYNC).await.contains(sign));
        pipeline.target.sql(&format!("ALTER TABLE shop.{mend}")).await;
        otter(&pipeline, &["resume", SYNC]).await;
    }
    pipeline.suite.wait(SYNC).await;
    assert_eq!(pipeline.target.sql("SELECT day FROM shop.visit").await, [["2020-01-02"], ["2020-01-02"]]);
}

#[tokio::test]
async fn only_a_warning_about_a_value_passes_for_a_cut() {
    let table = |length| format!("CREATE TABLE shop.t (v VARCHAR({length}), old CHAR(1) CHARSET macroman, w TEXT)");
    for flavor in flavors() {
        let rows = "INSERT INTO shop.t SELECT v, 'é', '' FROM shop.t; ".repeat(11);
        let setup = format!("{}; INSERT INTO shop.t VALUES ('a', 'é', ''); {rows}", table(9));
        let mut pipeline = prepared(flavor, &setup, "").await;
        let logs_statements = "SET GLOBAL binlog_format = STATEMENT, GLOBAL sql_notes = 0";
        pipeline.target.sql(&format!("{logs_statements}; CREATE DATABASE shop CHARSET utf8mb4; {}", table(3))).await;
        pipeline.start().await;
        pipeline.source.sql("UPDATE shop.t SET v = 'b' LIMIT 1; DELETE FROM shop.t WHERE v = 'a' LIMIT 1").await;
        pipeline.suite.wait(SYNC).await;
        let held = "SELECT v, COUNT(*) FROM shop.t WHERE old = 'é' GROUP BY v ORDER BY v";
        assert_eq!(pipeline.target.sql(held).await, [["a", "2046"], ["b", "1"]]);

        pipeline.source.sql("UPDATE shop.t SET v = 'c     ' WHERE v = 'b'").await;
        assert!(stop_of(&pipeline, SYNC).await.contains("would cut"));
    }
}
