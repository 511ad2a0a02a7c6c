//! DDL runs on the target exactly once.

use integration::{Flavor, Pipeline, Proxy, SYNC, Server};

use super::{ITEM, following};
use crate::flavors;

#[tokio::test]
async fn ddl_whose_reply_is_lost_is_not_run_again() {
    for flavor in flavors() {
        let mut pipeline = Pipeline::new(flavor, &[]).await;
        let twins = "CREATE TABLE shop.twin LIKE shop.item; INSERT INTO shop.item VALUES (1, 'a'); INSERT INTO shop.twin VALUES (1, 'b')";
        pipeline.source.sql(&format!("{ITEM}; {twins}")).await;
        let proxy = Proxy::to(pipeline.target.address()).await;
        pipeline.route(&pipeline.source.url(), &proxy.url());
        pipeline.start().await;
        // The swap changes no definition, and running it twice would undo it with no error.
        for statement in [
            "RENAME TABLE shop.item TO shop.hop, shop.twin TO shop.item, shop.hop TO shop.twin",
            "ALTER TABLE shop.item ADD n INT",
            "CREATE TABLE shop.fresh (id INT PRIMARY KEY)",
        ] {
            let dropped = proxy.drop_reply_to(statement);
            pipeline.source.sql(statement).await;
            dropped.await;
            pipeline.assert_converges().await;
        }
    }
}

#[tokio::test]
async fn a_column_filled_by_chance_gets_the_sources_values() {
    for flavor in flavors() {
        let mut pipeline =
            following(flavor, &format!("{ITEM}; INSERT INTO shop.item VALUES (1, 'a'), (2, 'b')"), "").await;
        // MySQL refuses a default that differs from run to run in the statement that adds the column.
        let default = if flavor == Flavor::Mariadb { "UUID()" } else { "'fixed'" };
        pipeline.source.sql(&format!("ALTER TABLE shop.item ADD token CHAR(36) DEFAULT {default}")).await;
        pipeline.assert_converges().await;
    }
}

#[tokio::test]
async fn a_target_with_other_defaults_gets_the_collations_of_the_source() {
    let flavors = Flavor::under_test();
    let older = flavors.iter().find(|flavor| !flavor.is_mysql_8_or_later()).unwrap_or(&flavors[0]);
    let newer = flavors.iter().find(|flavor| flavor.is_mysql_8_or_later()).unwrap_or(older);
    let (source, target) = tokio::join!(Server::start(*older, &[]), Server::start(*newer, &[]));
    target.sql("CREATE DATABASE shop CHARSET latin1").await;
    let mut pipeline = Pipeline::between(source, target).await;
    let tables = "USE shop; CREATE TABLE a (k VARCHAR(9) PRIMARY KEY COMMENT 'CHARACTER SET utf8mb4');
        CREATE TABLE b (k VARCHAR(9) CHARSET utf8mb4 PRIMARY KEY) CHARSET latin1";
    pipeline.source.sql(tables).await;
    pipeline.start().await;
    pipeline.source.sql("CREATE TABLE shop.c (k VARCHAR(9) PRIMARY KEY)").await;
    pipeline.suite.wait(SYNC).await;
    let columns = "SELECT table_name, collation_name, column_comment FROM information_schema.columns
        WHERE table_schema = 'shop' ORDER BY 1";
    assert_eq!(pipeline.target.sql(columns).await, pipeline.source.sql(columns).await);
}
