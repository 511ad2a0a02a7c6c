//! DDL runs on the target exactly once.

use integration::{Flavor, Pipeline, Proxy};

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
