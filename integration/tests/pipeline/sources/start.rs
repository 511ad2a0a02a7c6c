//! A new topic begins exactly where `start` says.

use integration::{DATABASE, Program, Suite, config, until};

use super::{assert_mentions, capture, erosa_fails, published};
use crate::{flavors, ids, shop};

#[tokio::test]
async fn a_topic_starts_at_a_position_a_gtid_set_a_time_or_the_earliest_binlog() {
    for flavor in flavors() {
        let server = shop(flavor, flavor.gtid_options()).await;
        server.sql("INSERT INTO shop.item VALUES (1, 1); FLUSH BINARY LOGS; INSERT INTO shop.item VALUES (2, 2)").await;
        let position = server.position().await;
        server.sql("INSERT INTO shop.item VALUES (3, 3)").await;
        let executed = if flavor.is_mariadb() { "gtid_binlog_pos" } else { "gtid_executed" };
        let gtids: String = server.value(&format!("SELECT @@GLOBAL.{executed}")).await;
        server.sql("INSERT INTO shop.item VALUES (4, 4)").await;
        // Some servers log whole seconds.
        let now = async || server.value::<String>("SELECT DATE_FORMAT(UTC_TIMESTAMP(), '%Y-%m-%dT%TZ')").await;
        let earlier = now().await;
        until("the next second begins", async || now().await > earlier).await;
        let time = now().await;
        server.sql("INSERT INTO shop.item VALUES (5, 5); FLUSH BINARY LOGS; INSERT INTO shop.item VALUES (6, 6)").await;

        let starting_at = |start: &str| config::source(&server.url(), DATABASE) + &format!("start = \"{start}\"\n");
        for (start, first) in [("earliest", 1), (&position.to_string(), 3), (&gtids, 4), (&time, 5)] {
            let mut suite = capture(&starting_at(start)).await;
            assert_eq!(ids(&published(&mut suite, "shop.item", 6).await), Vec::from_iter(first..=6), "from {start}");
        }

        // A wrong place must not begin the topic, since `start` could not be corrected then.
        let mut suite = Suite::new(&starting_at("now"));
        suite.start(Program::Eromanga).await;
        let inside_an_event = format!("{}:{}", position.file, position.offset + 1);
        let past_the_end = format!("{}:99999999", position.file);
        let events = server.sql(&format!("SHOW BINLOG EVENTS IN '{}' FROM {}", position.file, position.offset)).await;
        let inside_a_transaction = format!("{}:{}", position.file, events[2][1]);
        for start in ["binlog.000099:4", "2001-01-01T00:00:00Z", &inside_an_event, &past_the_end, &inside_a_transaction]
        {
            eprintln!("from {start}");
            suite.configure(&starting_at(start));
            assert_mentions(&erosa_fails(&mut suite, 2).await, &[start]);
        }
        assert_mentions(&suite.log(Program::Erosa), &[&format!("give {position}, where that transaction begins")]);
        suite.configure(&starting_at(&position.to_string()));
        suite.start(Program::Erosa).await;
        assert_eq!(ids(&published(&mut suite, "shop.item", 6).await), [3, 4, 5, 6]);
    }
}
