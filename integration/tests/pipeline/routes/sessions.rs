//! What a session can do that one server has no twin for.

use std::collections::BTreeSet;

use integration::{Router, Shards, until};
use mysql_async::{Params, Value, prelude::Queryable};

use super::{SHARDS, Twins, error_of, reply, value};
use crate::sources::assert_mentions;

/// A server converts a parameter by other rules than a literal.
pub async fn any_parameter_meets_any_column(twins: &mut Twins) {
    let texts = [
        "",
        "a",
        "5",
        "1.5",
        "5x",
        "high",
        "2020",
        "20200101",
        "2020-01-01",
        "2020-1-1 10:10:10",
        "2020-13-01",
        "2020-01-01x",
        "-1:1:1.5",
    ];
    let numbers = [
        0.into(),
        5.into(),
        (-1).into(),
        20.into(),
        20_200_101.into(),
        i64::MAX.into(),
        0.5.into(),
        5.0.into(),
        0.1_f32.into(),
    ];
    let times = [
        Value::Date(2020, 1, 1, 0, 0, 0, 0),
        Value::Date(2020, 1, 1, 10, 10, 10, 0),
        Value::Time(false, 0, 0, 0, 5, 0),
    ];
    for column in "uid n name bytes price big ratio small level tags flags born seen stamp span y".split(' ') {
        for parameter in texts.map(Value::from).into_iter().chain(numbers.clone()).chain(times.clone()) {
            let sql = format!("SELECT COUNT(*) FROM user WHERE uid BETWEEN 0 AND 60 AND {column} <= ?");
            let parameters = Params::Positional(vec![parameter.clone()]);
            let (found, message) = reply(twins.routed.exec_iter(&sql, parameters.clone()).await, false).await;
            let (expected, _) = reply(twins.whole.exec_iter(&sql, parameters).await, false).await;
            let is_refused = ["no plain value", "Incorrect", "Illegal mix"].iter().any(|words| message.contains(words));
            assert!(
                found == expected || is_refused,
                "{column} <= {parameter:?} gives {found:?} {message}, not {expected:?}"
            );
        }
    }
    let plain = "SELECT uid FROM user WHERE y = ? AND span = ? AND born = ?";
    twins.compare(plain, Some((2020, "00:00:05", "2020-01-01").into())).await;
    twins.compare("SELECT uid FROM user WHERE uid = 7 AND y <= ?", Some((5,).into())).await;
}

pub async fn parameters_keep_their_values(twins: &mut Twins) {
    let text = |text: &str| Value::Bytes(text.into());
    let (date, time) = (Value::Date(2020, 1, 1, 10, 10, 10, 500_000), Value::Time(true, 0, 1, 1, 1, 500_000));
    let large = Value::Bytes(b"0123456789".repeat(1_700_000));
    for (sql, parameters) in [
        ("SELECT * FROM user WHERE uid = ?", vec![(-5).into()]),
        ("SELECT * FROM user WHERE uid = ?", vec![text("77")]),
        ("SELECT * FROM user WHERE uid = ?", vec![Value::NULL]),
        (
            "SELECT uid FROM app.user WHERE uid IN (?, ?, ?) ORDER BY uid LIMIT ?",
            vec![4.into(), 5.0.into(), text("6"), 2.into()],
        ),
        ("SELECT uid FROM user WHERE name = ? OR bytes = ?", vec![text("it's; \\' new"), Value::Bytes(vec![0xff])]),
        (
            "SELECT uid, small, span FROM user WHERE seen = ? AND span = ? AND big = ?",
            vec![date, time, u64::MAX.into()],
        ),
        ("SELECT level, MAX(small) FROM user GROUP BY level HAVING COUNT(*) > ? ORDER BY 1", vec![300.into()]),
        (
            "INSERT INTO user (uid, name) VALUES (?, ?), (?, ?)",
            vec![3001.into(), text("a'\\"), 3002.into(), text("é?")],
        ),
        ("SELECT uid, n FROM user WHERE uid < -900 ORDER BY ?, uid DESC", vec![2.into()]),
        ("SELECT uid, name FROM user WHERE uid > ?", vec![3000.into()]),
        ("INSERT INTO ticket VALUES (?, '?', ?)", vec![1.into(), large]),
        ("SELECT body FROM ticket WHERE id = ?", vec![1.into()]),
    ] {
        // MySQL 8.0.33 itself never finishes its reply to that.
        if twins.whole.server_version() != (8, 0, 33) || !sql.contains("ORDER BY ?") {
            twins.compare(sql, Some(Params::Positional(parameters))).await;
        }
    }
    twins.succeed("SELECT body FROM ticket ORDER BY id").await;
    twins.succeed("DELETE FROM ticket").await;
}

pub async fn new_numbers_are_unique(lab: &Shards, router: &Router) {
    let (mut client, mut ids) = (router.connect().await, BTreeSet::from([10, 11, 12]));
    let first = "BEGIN; INSERT INTO reply VALUES (10, 0, ''), (11, 0, ''), (12, 0, ''); INSERT INTO reply (uid) VALUES (0); COMMIT";
    client.query_drop(first).await.unwrap();
    for uid in (1..4).cycle().take(15) {
        client
            .query_drop(format!(
                "INSERT INTO reply (uid) VALUES ({uid}); INSERT INTO user (uid) VALUES (4000 + LAST_INSERT_ID())"
            ))
            .await
            .unwrap();
        assert!(ids.insert(value::<u64>(&mut client, "SELECT LAST_INSERT_ID()").await));
        client.query_drop("INSERT INTO ticket (note) VALUES ('first'), ('second')").await.unwrap();
        let id = client.last_insert_id().unwrap();
        let second = format!(
            "SELECT note FROM ticket WHERE id = LAST_INSERT_ID() + 3 AND id = {id} + @@auto_increment_increment"
        );
        assert_eq!(value::<String>(&mut client, &second).await, "second");
    }
    assert_eq!(value::<u64>(&mut client, "SELECT COUNT(DISTINCT id) FROM ticket").await, 30);
    client.query_drop("SET @otter_cross_shard_writes = 1; INSERT INTO kind (label) VALUES ('p'), ('q')").await.unwrap();
    for shard in SHARDS {
        assert_eq!(lab.sql(shard, "SELECT * FROM kind").await, lab.sql("s0", "SELECT * FROM kind").await);
    }
    client
        .query_drop("UPDATE kind SET label = 'r' WHERE id = 1; INSERT INTO reply (uid) VALUES (0), (1), (2)")
        .await
        .unwrap();
    assert_eq!(value::<u64>(&mut client, "SELECT COUNT(DISTINCT id) FROM reply WHERE id > 0").await, 23);
    client.query_drop("INSERT INTO token VALUES (UUID(), 77), (UUID(), 77), (UUID(), 77)").await.unwrap();
    assert_eq!(value::<u64>(&mut client, "SELECT COUNT(*) FROM token WHERE n = 77").await, 3);
}

pub async fn writes_find_rows_that_their_snapshot_lacks(router: &Router) {
    let (mut early, mut other) = (router.connect().await, router.connect().await);
    for (round, (insert, write)) in [
        ("account VALUES ('dave', 0)", "UPDATE account SET n = 1 WHERE mail = 'DAVE'"),
        ("account VALUES ('erin', 0)", "UPDATE account SET n = 1 WHERE mail = 'erin'"),
        ("user (uid, n) VALUES (4501, 4501)", "UPDATE user SET n = 1 WHERE n = 4501 ORDER BY name LIMIT 1"),
    ]
    .into_iter()
    .enumerate()
    {
        early.query_drop("BEGIN; SELECT COUNT(*) FROM user").await.unwrap();
        other.query_drop(format!("INSERT INTO {insert}")).await.unwrap();
        early.query_drop(write).await.unwrap();
        assert_eq!(early.affected_rows(), 1, "round {round}");
    }
    early.query_drop("COMMIT").await.unwrap();
}

/// They would wait if they went to `s1` too.
pub async fn a_key_goes_to_one_shard(lab: &Shards, router: &Router) {
    let (mut locker, mut client) = (lab.servers[1].connect().await, router.connect().await);
    locker.query_drop("LOCK TABLES app.user WRITE, app.post WRITE").await.unwrap();
    client.query_drop("SET lock_wait_timeout = 1").await.unwrap();
    for sql in [
        "SELECT * FROM user u JOIN post USING (uid) WHERE u.uid = '3'",
        "SELECT COUNT(*) FROM user WHERE uid IN (3, 5, 1 + 1)",
        "UPDATE post SET kind = 1 WHERE uid = 5 AND id > 0",
    ] {
        client.query_drop(sql).await.unwrap_or_else(|error| panic!("{error}\nin: {sql}"));
    }
    locker.query_drop("UNLOCK TABLES").await.unwrap();
}

pub async fn nothing_leaks_between_clients(router: &Router) {
    let state = "SELECT DISTINCT CONCAT_WS(' ', @left, @@time_zone, @@sql_mode, @@autocommit, LAST_INSERT_ID(), \
                 @@character_set_results, (SELECT COUNT(*) FROM kind)) FROM user WHERE uid IN (0, 1, 2, 5001)";
    let clean: String = value(&mut router.connect().await, state).await;
    for round in 0..6 {
        let mut client = router.connect().await;
        let traces = "SET @left = 1, time_zone = '+03:00', sql_mode = '', autocommit = 0; SET NAMES latin1; SELECT COUNT(*) FROM user; \
                      INSERT INTO user (uid) VALUES (5001); DO LAST_INSERT_ID(9), GET_LOCK('left', 60); CREATE TEMPORARY TABLE kind (id INT)";
        client.query_drop(traces).await.unwrap();
        match round % 3 {
            0 => assert!(client.reset().await.unwrap()),
            1 => client.change_user(Default::default()).await.unwrap(),
            _ => client = router.connect().await,
        }
        client.query_drop("SET NAMES utf8mb4").await.unwrap();
        assert_eq!(client.query::<String, _>(state).await.unwrap(), [&*clean]);
    }
}

pub async fn a_kill_reaches_every_shard(router: &Router) {
    let (mut victim, mut killer) = (router.connect().await, router.connect().await);
    let id: u32 = value(&mut victim, "SELECT CONNECTION_ID()").await;
    assert_eq!(id, victim.id());
    let kill = async {
        let is_running = |row: &mysql_async::Row| {
            row.get(0) == Some(id)
                && row.get::<Option<String>, _>(7).flatten().is_some_and(|info| info.contains("SLEEP"))
        };
        until("the query runs", async || killer.query("SHOW PROCESSLIST").await.unwrap().iter().any(is_running)).await;
        killer.query_drop(format!("KILL QUERY {id}")).await.unwrap();
    };
    assert_eq!(tokio::join!(error_of(&mut victim, "SELECT uid FROM user WHERE SLEEP(60 + uid % 2)"), kill).0.0, 1317);
    assert_eq!(value::<u64>(&mut victim, "SELECT COUNT(*) FROM user WHERE uid IN (0, 1, 2)").await, 3);
    killer.query_drop(format!("KILL {id}")).await.unwrap();
    until("the connection ends", async || victim.ping().await.is_err()).await;
}

pub async fn failed_ddl_is_completed_by_running_it_again(lab: &Shards, router: &Router) {
    let (mut client, alter) = (router.connect().await, "ALTER TABLE t_twice ADD UNIQUE KEY once (n)");
    client
        .query_drop("CREATE TABLE t_twice (id INT PRIMARY KEY, n INT); INSERT INTO t_twice VALUES (1, 0), (4, 0)")
        .await
        .unwrap();
    assert_mentions(&error_of(&mut client, alter).await.1, &["on shard `s1`", "has run on s0"]);
    client.query_drop(format!("DELETE FROM t_twice WHERE id = 4; {alter}")).await.unwrap();
    for shard in SHARDS {
        assert_mentions(&lab.sql(shard, "SHOW CREATE TABLE t_twice").await[0][1], &["`once`"]);
    }
}

pub async fn a_lost_shard_ends_only_what_needed_it(lab: &Shards, router: &Router) {
    let (mut idle, mut busy) = (router.connect().await, router.connect().await);
    idle.query_drop("SELECT COUNT(*) FROM user").await.unwrap();
    busy.query_drop("BEGIN; UPDATE user SET n = 12345 WHERE uid = 3").await.unwrap();
    lab.servers[0].kill();
    assert_mentions(&error_of(&mut busy, "COMMIT").await.1, &["shard `s0`"]);
    assert_mentions(&error_of(&mut idle, "SELECT COUNT(*) FROM user").await.1, &["shard `s0`"]);
    for client in [&mut idle, &mut router.connect().await] {
        assert_eq!(value::<i64>(client, "SELECT uid FROM user WHERE uid = 1").await, 1);
    }
}
