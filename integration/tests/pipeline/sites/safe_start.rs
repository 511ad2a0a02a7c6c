//! Sites that could not converge are refused before anything is written.

use integration::{Program, SYNC, Server, Sites};

use super::{PERSON, create_people, losses, otter, rows};
use crate::{flavors, sources::assert_mentions};

#[tokio::test]
async fn each_obstacle_is_named_with_its_fix_and_equal_rows_are_adopted() {
    for flavor in flavors() {
        let servers = tokio::join!(Server::start(flavor, &[]), Server::start(flavor, &["--binlog-row-image=MINIMAL"]));
        let mut sites = Sites::among(servers.into()).await;
        let [a, b] = &sites.servers;
        b.sql("CREATE DATABASE shop CHARSET utf8mb4").await;
        create_people(a, ["person", "other", "alike"]).await;
        create_people(b, ["person", "other", "stray"]).await;
        a.sql(
            "USE shop; CREATE TABLE counted (id INT AUTO_INCREMENT PRIMARY KEY); CREATE TABLE keyless (n INT); \
             CREATE TABLE child (id INT PRIMARY KEY, CONSTRAINT tie FOREIGN KEY (id) REFERENCES person (id)); \
             CREATE TRIGGER twice BEFORE UPDATE ON person FOR EACH ROW SET NEW.n = NEW.n + 1",
        )
        .await;
        b.sql(&format!(
            "CREATE TABLE shop.alike {}; UPDATE shop.other SET n = 9",
            PERSON.replace("(email)", "(email(2))")
        ))
        .await;
        b.sql("ALTER DATABASE shop COLLATE utf8mb4_bin").await;
        sites.suite.start_all().await;

        let obstacles = [
            "binlog_row_image = MINIMAL",
            "auto_increment_offset to 1 at `a`, 2 at `b`",
            "shop.keyless has no primary key",
            "DROP FOREIGN KEY tie",
            "trigger `twice`",
            "shop.alike has other unique keys",
            "shop.stray exists at `b`",
            "database `shop` has the collation utf8mb4_bin at `b`",
        ];
        assert_mentions(&sites.suite.try_wait(SYNC).await.unwrap_err(), &obstacles);
        let doctor = sites.suite.run(Program::Otter, &["doctor"]).await.stdout;
        assert_mentions(&doctor, &[&obstacles[..], &["other rows in shop.other"]].concat());

        a.sql("USE shop; DROP TABLE keyless, child; DROP TRIGGER twice; SET GLOBAL auto_increment_increment = 2").await;
        b.sql("ALTER DATABASE shop CHARSET utf8mb4; DROP TABLE shop.alike, shop.stray; SET GLOBAL binlog_row_image = FULL").await;
        b.sql("SET GLOBAL auto_increment_increment = 2; SET GLOBAL auto_increment_offset = 2").await;
        otter(&sites.suite, &["resume", SYNC]).await;
        assert_mentions(&sites.suite.try_wait(SYNC).await.unwrap_err(), &["other rows in shop.other"]);

        // Nothing that the refused site does reaches the other.
        b.sql("DELETE FROM shop.other").await;
        otter(&sites.suite, &["resume", SYNC]).await;
        sites.suite.wait(SYNC).await;
        b.sql("UPDATE shop.person SET n = 2 WHERE id = 2; INSERT INTO shop.counted VALUES ()").await;
        a.sql("INSERT INTO shop.counted VALUES ()").await;
        sites.assert_converge().await;
        assert_eq!(rows(&sites.servers[0], "other").await, "1 x 0, 2 y 0");
        assert_eq!(rows(&sites.servers[0], "person").await, "1 x 0, 2 y 2");
        assert_eq!(sites.servers[0].value::<u8>("SELECT COUNT(*) FROM shop.counted").await, 2);
        assert!(losses(&sites.suite, &[]).await.is_empty());
    }
}
