//! A first copy never destroys rows unasked.

use integration::{DATABASE, Flavor, Pipeline, Program, SYNC, config};

use crate::named_flavors;

const SOURCE_ROWS: &str = "(1, 'kelp'), (2, 'clam')";

async fn with_target_rows(flavor: Flavor, target_rows: &str) -> Pipeline {
    let pipeline = Pipeline::new(flavor, &[]).await;
    let fill = "CREATE TABLE shop.item (id INT PRIMARY KEY, name VARCHAR(9)); INSERT INTO shop.item VALUES";
    pipeline.source.sql(&format!("{fill} {SOURCE_ROWS}")).await;
    pipeline.target.sql(&format!("CREATE DATABASE shop CHARSET utf8mb4; {fill} {target_rows}")).await;
    pipeline
}

#[tokio::test]
async fn a_table_that_holds_other_rows_is_left_intact_until_overwrite_is_set() {
    for flavor in named_flavors() {
        let mut pipeline = with_target_rows(flavor, "(2, 'mine'), (9, 'also mine')").await;
        pipeline.suite.start_all().await;
        let complaint = pipeline.suite.complaint(Program::Otter).await;
        assert!(complaint.contains("item") && complaint.contains("overwrite"), "{complaint}");
        assert_eq!(
            pipeline.target.sql("SELECT * FROM shop.item ORDER BY id").await,
            [["2", "mine"], ["9", "also mine"]]
        );

        let sections = config::one_way(SYNC, &pipeline.source.url(), &pipeline.target.url(), DATABASE);
        pipeline.suite.configure(&format!("{sections}overwrite = true\n"));
        pipeline.suite.start(Program::Otter).await;
        pipeline.assert_converges().await;
    }
}

#[tokio::test]
async fn a_table_that_differs_only_in_letter_case_is_refused() {
    let mut pipeline = with_target_rows(Flavor::preferred(), "(1, 'kelp'), (2, 'CLAM')").await;
    pipeline.suite.start_all().await;
    assert!(pipeline.suite.complaint(Program::Otter).await.contains("overwrite"));
    assert_eq!(pipeline.target.sql("SELECT name FROM shop.item ORDER BY id").await, [["kelp"], ["CLAM"]]);
}

#[tokio::test]
async fn a_table_that_already_equals_the_source_is_accepted() {
    for flavor in named_flavors() {
        let mut pipeline = with_target_rows(flavor, SOURCE_ROWS).await;
        pipeline.start().await;
        pipeline.source.sql("UPDATE shop.item SET name = 'crab' WHERE id = 2").await;
        pipeline.assert_converges().await;
    }
}
