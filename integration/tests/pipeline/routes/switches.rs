//! Routers while their cluster is re-sharded.

use integration::{Program, Router, Shards};
use mysql_async::prelude::Queryable;

use super::{error_of, value};
use crate::{flavors, sources::assert_mentions};

const LAYOUT: &str = r#"tables = { user = "uid", photo = { key = "uid", id = "id", bits = 4 } }"#;
const TOTALS: &str = "SELECT CONCAT(COUNT(*), ' ', SUM(n)) FROM user";

#[tokio::test]
async fn clients_see_nothing_of_a_reshard_even_without_the_broker() {
    for flavor in flavors() {
        let (mut lab, old) = (Shards::new(flavor, 2, &[]).await, ["s0", "s1"]);
        lab.fill(&old, 3000).await;
        lab.configure(&old, LAYOUT);
        lab.start().await;
        let router = Router::start(&lab).await;
        // These two never reach the broker, and the second is not used until the guards are gone.
        let config = std::fs::read_to_string(lab.suite.config_path()).unwrap();
        let nowhere = integration::Port::reserve();
        std::fs::write(
            lab.suite.config_path(),
            config.replace(&lab.suite.broker_address().to_string(), &nowhere.address().to_string()),
        )
        .unwrap();
        let (deaf, asleep) = tokio::join!(Router::start(&lab), Router::start(&lab));
        std::fs::write(lab.suite.config_path(), config).unwrap();

        let (mut client, mut staying, mut moving) = tokio::join!(router.connect(), router.connect(), router.connect());
        client
            .query_drop("CREATE TABLE photo (id BIGINT PRIMARY KEY, uid BIGINT); INSERT INTO photo VALUES (18, 2)")
            .await
            .unwrap();
        assert_mentions(&error_of(&mut client, "INSERT INTO photo VALUES (20, 2)").await.1, &["low 4 bits"]);
        staying.query_drop("BEGIN; SELECT * FROM photo WHERE uid = 4").await.unwrap();
        moving.query_drop("BEGIN; SELECT * FROM photo WHERE uid = 2").await.unwrap();

        let clients = lab.start_routed_clients(&[&router, &deaf]).await;
        // Their reads would keep guards off that table.
        let open = async {
            integration::until("the job has begun", async || {
                lab.reshard("status").await.stdout.contains("adding guards")
            })
            .await;
            assert_mentions(&error_of(&mut client, "ALTER TABLE photo ADD n INT").await.1, &["reshard"]);
            staying.query_drop("COMMIT").await.unwrap();
            moving.query_drop("COMMIT").await.unwrap();
            integration::until("the job holds", async || lab.reshard("status").await.stdout.contains("holding")).await;
            staying.query_drop("BEGIN; SELECT * FROM photo WHERE uid = 4").await.unwrap();
            moving.query_drop("BEGIN; SELECT * FROM photo WHERE uid = 2").await.unwrap();
            lab.reshard("switch").await.success();
        };
        tokio::join!(lab.reshard("run --hold --to s0,s1,s1/app_2,s0/app_3"), open).0.success();
        staying.query_drop("INSERT INTO photo VALUES (20, 4); COMMIT").await.unwrap();
        assert_eq!(error_of(&mut moving, "DELETE FROM photo WHERE id = 18").await.0, 1213);
        assert_eq!(value::<u64>(&mut moving, "SELECT SUM(id) FROM photo WHERE id IN (18, 20)").await, 38);
        clients.advance(60).await;
        lab.stop_clients(clients).await;

        let totals = format!("{} {}", lab.rows.len(), lab.rows.values().sum::<i64>());
        assert_eq!(value::<String>(&mut client, TOTALS).await, totals);
        lab.reshard("finish").await.success();
        lab.suite.kill(Program::Eromanga);
        for router in [&router, &asleep] {
            let mut client = router.connect().await;
            client
                .query_drop("UPDATE photo SET uid = 2 WHERE uid = 2; INSERT INTO user VALUES (-2, 0, '')")
                .await
                .unwrap();
            assert_eq!(lab.sql("s1/app_2", "SELECT COUNT(*) FROM user WHERE uid = -2").await, [["1"]]);
            client.query_drop("DELETE FROM user WHERE uid = -2").await.unwrap();
            assert_eq!(value::<String>(&mut client, TOTALS).await, totals);
        }
        lab.suite.start(Program::Eromanga).await;
        lab.assert_partitioned().await;
    }
}
