//! The cache, on a real Redis.

use integration::{Program, Redis, inserts, until};

use super::{Lab, section};

const USERS: &str = "CREATE TABLE user (uid INT PRIMARY KEY, email VARCHAR(40), n INT)";

fn cache(redis: &Redis, keys: &str) -> String {
    let evict = "evict = { 'shop.user' = ['user:{uid}', 'login:{email|lower}'] }";
    section("cache", "cache", &format!("url = '{}'\n{evict}\n{keys}", redis.url()))
}

async fn fill(redis: &Redis, keys: &str) {
    redis
        .call::<()>(&Vec::from_iter(["MSET"].into_iter().chain(keys.split(' ').flat_map(|key| [key, "cached"]))))
        .await;
}

/// What is left once the sink has caught up.
async fn left(lab: &Lab, redis: &Redis) -> String {
    lab.wait("cache").await;
    let mut keys: Vec<String> = redis.call(&["KEYS", "*"]).await;
    keys.sort();
    keys.join(" ")
}

#[tokio::test]
async fn each_change_evicts_the_keys_of_its_old_and_its_new_row() {
    let (mut lab, mut redis) = tokio::join!(Lab::quick(), Redis::start());
    lab.sql(&format!("{USERS}; {}", inserts("user", 3000, "n, CONCAT('U', n, '@x'), 0"))).await;
    fill(&redis, "user:2999 login:u7@x user:5000 user:1:session").await;
    // A snapshot's second eviction outlives a kill too.
    lab.run(&cache(&redis, "evict_again_after = '1h'")).await;
    lab.awaits("cache", "following", "").await;
    lab.suite.kill(Program::Eromanga);
    fill(&redis, "user:5").await;
    lab.run(&cache(&redis, "evict_again_after = '20ms'")).await;
    assert_eq!(left(&lab, &redis).await, "user:1:session user:5000");

    fill(&redis, "user:1 user:2 user:3 user:4 user:-2 login:u1@x login:new@x login:u4@x").await;
    redis.call::<()>(&["SAVE"]).await;
    redis.kill();
    let changes = "UPDATE user SET email = 'New@x' WHERE uid = 1; UPDATE user SET uid = -2 WHERE uid = 2;
                   DELETE FROM user WHERE uid = 3; INSERT INTO user VALUES (5000, NULL, 0)";
    lab.sql(changes).await;
    lab.awaits("cache", "retrying", "cannot use redis://127.0.0.1").await;
    // A new try first stores the cursor. A kill before that would repeat the snapshot's evictions.
    lab.awaits("cache", "retrying", "Connection refused").await;
    lab.suite.restart(Program::Eromanga).await;
    redis.restart().await;
    assert_eq!(left(&lab, &redis).await, "login:u4@x user:1:session user:4");

    let minimal = "SET binlog_row_image = MINIMAL; UPDATE user SET n = n + 1 WHERE uid = 4";
    lab.sql(minimal).await;
    lab.awaits("cache", "stopped", "did not log `email`").await;
    lab.command("skip cache").await.success();
    assert_eq!(left(&lab, &redis).await, "login:u4@x user:1:session");
    lab.run(&cache(&redis, "evict_again_after = '20ms'\non_reject = 'dead_letter'")).await;
    lab.sql(minimal).await;
    lab.wait("cache").await;
    assert_eq!(
        lab.command("dead-letters cache").await.success().matches(r#"update of shop.user {"uid":4}"#).count(),
        2
    );
    lab.command("replay cache").await.success();
    assert_eq!(left(&lab, &redis).await, "user:1:session");
    assert_eq!(lab.status("cache").await["dead_letters"], 0);

    for statement in ["ALTER TABLE user ADD age INT DEFAULT 9", "TRUNCATE user", "DROP DATABASE shop"] {
        fill(&redis, "user:8 login:u8@x").await;
        lab.sql(statement).await;
        assert_eq!(left(&lab, &redis).await, "user:1:session", "after {statement}");
    }
    assert!(!(lab.suite.log(Program::Eromanga) + &lab.command("list").await.success()).contains("hush"));
}

#[tokio::test]
async fn the_second_eviction_heals_a_value_that_a_slow_reader_put_back_even_after_a_kill() {
    let (mut lab, redis) = tokio::join!(Lab::quick(), Redis::start());
    lab.sql(&format!("{USERS}; {}", inserts("user", 3, "n, NULL, 0"))).await;
    fill(&redis, "user:2").await;
    let with_delay = |delay| cache(&redis, &format!("snapshot = false\nevict_again_after = '{delay}'"));
    lab.run(&with_delay("2s")).await;
    lab.wait("cache").await;
    for (uid, is_killed) in [(0, false), (1, true)] {
        // With this delay, the second eviction is surely yet to come at the kill.
        if is_killed {
            lab.run(&with_delay("1h")).await;
        }
        let key = format!("user:{uid}");
        let cached = async || redis.call::<Option<String>>(&["GET", &key]).await;
        fill(&redis, &key).await;
        let read = lab.sql(&format!("SELECT n FROM user WHERE uid = {uid}")).await.concat().concat();
        lab.sql(&format!("UPDATE user SET n = n + 1 WHERE uid = {uid}")).await;
        until("the first eviction", async || cached().await.is_none()).await;
        // The frozen broker cannot evict between the reader's write and our look.
        lab.suite.daemon(Program::Eromanga).freeze();
        redis.call::<()>(&["SET", &key, &read]).await;
        assert_eq!(cached().await, Some(read));
        match is_killed {
            true => lab.run(&with_delay("20ms")).await,
            false => lab.suite.daemon(Program::Eromanga).signal(rustix::process::Signal::CONT),
        }
        assert_eq!(left(&lab, &redis).await, "user:2");
    }
}
