//! `otter route`, beside one server that has all the rows.

mod clients;
mod generated;
mod sessions;
mod standbys;
mod switches;

use fastrand::Rng;
use integration::{Flavor, PATIENCE, Program, Router, Shards, connect, within};
use mysql_async::{Conn, Error, Params, QueryResult, Row, Value, prelude::*};

use crate::{flavors, sources::assert_mentions};

const SHARDS: [&str; 3] = ["s0", "s1", "s0/app_2"];
const LAYOUT: &str = r#"everywhere = ["kind"]
tables = { user = "uid", post = "uid", ticket = "id", reply = "uid", photo = "uid", account = "mail", token = "code", day = "day", "t_*" = "id", "sbtest*" = "id" }"#;
const TEXTS: &str = "'a'|'A'|'a '|'a\\t'|'a b'|'b'|'é'|'E'|'ß'|'ss'|''|'Z'|'ab'";
/// What each column of `user` after its key may hold, besides NULL.
const USER_VALUES: [&str; 18] = [
    "-3|-1|0|1|2|3|4|5|8",
    TEXTS,
    TEXTS,
    TEXTS,
    TEXTS,
    "''|X'00'|X'0000'|'a'|X'6100'|X'ff'",
    "1.5|-2.125|0|99.999|0.001",
    "0|18446744073709551615|5|9223372036854775808",
    "0.5|-1.25|1e6|0",
    "0.1|1.2345678|1.2345679|-3",
    "1|2|3",
    "0|1|3|6",
    "0|5|300",
    "20200101|19991231|20270102",
    "20200101101010.5|20200101101010|19991231000000",
    "20200101101010|20200101111010|19991231000000",
    "-10101.5|1000000|5|990000",
    "0|2020|1999",
];

/// A session through the router, and one on a server that has all the rows.
struct Twins {
    routed: Conn,
    whole: Conn,
}

#[derive(Debug, PartialEq)]
enum Reply {
    Rows(Vec<String>, Vec<Vec<Value>>),
    Done { affected: u64, info: String },
    Error(u16),
}

async fn reply<P: Protocol>(result: mysql_async::Result<QueryResult<'_, '_, P>>, is_ordered: bool) -> (Reply, String) {
    let read = async {
        let mut result = result?;
        let names: Vec<_> = result.columns_ref().iter().map(|column| column.name_str().into_owned()).collect();
        let done = Reply::Done { affected: result.affected_rows(), info: result.info().into_owned() };
        let mut rows: Vec<_> = result.collect::<Row>().await?.into_iter().map(Row::unwrap).collect();
        if !is_ordered {
            rows.sort_by_cached_key(|row| format!("{row:?}"));
        }
        Ok(if names.is_empty() { done } else { Reply::Rows(names, rows) })
    };
    match read.await {
        Ok(reply) => (reply, String::new()),
        Err(Error::Server(error)) => (Reply::Error(error.code), error.message),
        Err(error) => panic!("{error}"),
    }
}

impl Twins {
    /// With parameters, even none, it is prepared.
    async fn compare(&mut self, sql: &str, parameters: Option<Params>) -> Reply {
        let ask = async |connection: &mut Conn, sql: &str| match parameters.clone() {
            Some(parameters) => reply(connection.exec_iter(sql, parameters).await, sql.contains("ORDER BY")).await,
            None => reply(connection.query_iter(sql).await, sql.contains("ORDER BY")).await,
        };
        let renamed = sql.replace("app.", "whole.").replace("`app`", "whole").replace("FROM app", "FROM whole");
        let ((found, message), (expected, _)) = within(PATIENCE, &format!("both answer {sql:.200}"), async {
            tokio::join!(ask(&mut self.routed, sql), ask(&mut self.whole, &renamed))
        })
        .await;
        let is_refused_on_this_version = match self.whole.server_version().0 {
            5 => message.contains("(small)` cannot be computed"),
            9 => message.contains("an AVG from several shards") && sql.ends_with("refused on 9"),
            _ => false,
        };
        if found != expected && !is_refused_on_this_version {
            let [shown, wanted] = [found, expected].map(|reply| format!("{reply:?}"));
            panic!("{sql:.1000} {parameters:?}\n gives {shown:.1000} {message}\n   not {wanted:.1000}");
        }
        expected
    }

    async fn succeed(&mut self, sql: &str) {
        assert!(!matches!(self.compare(sql, None).await, Reply::Error(_)), "{sql:.1000}");
    }
}

fn lines(script: &str) -> impl Iterator<Item = &str> {
    script.lines().filter(|line| !line.starts_with("--"))
}

async fn error_of(connection: &mut Conn, sql: &str) -> (u16, String) {
    match connection.query_drop(sql).await {
        Err(Error::Server(error)) => (error.code, error.message),
        other => panic!("{sql} gives {other:?}"),
    }
}

async fn value<T: FromValue + Send + 'static>(connection: &mut Conn, sql: &str) -> T {
    connection.query_first(sql).await.unwrap_or_else(|error| panic!("{error}\nin: {sql}")).expect("a row")
}

async fn fill(twins: &mut Twins) {
    let mut dice = Rng::with_seed(1);
    let mut any = |values: &str| {
        dice.choice(Vec::from_iter(values.split('|').chain(["NULL"]))).expect("there is NULL").to_owned()
    };
    let users: Vec<_> = (-908..592).map(|uid| format!("({uid}, {})", USER_VALUES.map(&mut any).join(", "))).collect();
    let owner = |id: u32| if id < 5 { id } else { id * id % 211 };
    let posts: Vec<_> = (1..500)
        .map(|id| format!("({id}, {}, {}, {}, {})", owner(id), any("1|2|3"), any("1.25|-7"), any(TEXTS)))
        .collect();
    let rows = format!(
        "SET @otter_cross_shard_writes = 1; INSERT INTO user VALUES {}; INSERT INTO post VALUES {};
         INSERT INTO kind (id, label) VALUES (1, 'x'), (2, 'y'), (3, 'z'); INSERT INTO photo VALUES (17, 1), (18, 2);
         INSERT INTO account VALUES ('alice', 1), ('bob', 2), ('carol', 3), ('emile', 4), ('5', 5);
         INSERT INTO token VALUES ('a', 1), ('b', 2), ('éc', 3), ('d', 4);
         INSERT INTO day VALUES ('2027-01-02', 1), ('2027/1/3', 2), (20270104, 3); SET @otter_cross_shard_writes = 0",
        users.join(", "),
        posts.join(", ")
    );
    for statement in include_str!("schema.sql").split(';').chain(rows.split(';')) {
        twins.succeed(statement).await;
    }
}

async fn start(flavor: Flavor) -> (Shards, Router, Twins) {
    let mut lab = Shards::new(flavor, 2, &["--max-allowed-packet=40M", "--character-set-server=utf8mb4"]).await;
    tokio::join!(
        lab.servers[0].sql("CREATE DATABASE app; CREATE DATABASE app_2"),
        lab.servers[1].sql("CREATE DATABASE app; CREATE DATABASE whole")
    );
    lab.configure(&SHARDS, LAYOUT);
    lab.suite.start(Program::Eromanga).await;
    let router = Router::start(&lab).await;
    let whole = connect(&format!("{}/whole", lab.servers[1].url())).await.expect("connect");
    let mut twins = Twins { routed: router.connect().await, whole };
    fill(&mut twins).await;
    // As a reshard leaves them: copies on shards that do not own them.
    lab.sql("s1", "INSERT INTO user (uid, n, name) VALUES (3, 9999, '!'), (5, -9999, 'zz'); INSERT INTO post VALUES (9000, 3, 1, 1, '!')").await;
    (lab, router, twins)
}

#[tokio::test]
async fn a_cluster_answers_as_one_server() {
    for flavor in flavors() {
        let (lab, router, mut twins) = start(flavor).await;
        for sql in
            lines(include_str!("reads.sql")).filter(|sql| flavor != Flavor::Mysql57 || !sql.ends_with("not on 5.7"))
        {
            twins.compare(sql, None).await;
            twins.compare(sql, Some(Params::Empty)).await;
        }
        generated::compare(&mut twins, 1, 250).await;
        generated::deep_pages_fetch_few_rows(&lab, &mut twins).await;
        for (sql, reason) in lines(include_str!("refusals.sql")).map(|line| line.split_once(" => ").expect("a reason"))
        {
            assert_mentions(&format!("{sql}: {}", error_of(&mut twins.routed, sql).await.1), &[reason]);
        }
        for sql in lines(include_str!("session.sql")) {
            twins.compare(sql, None).await;
        }
        sessions::any_parameter_meets_any_column(&mut twins).await;
        sessions::parameters_keep_their_values(&mut twins).await;
        sessions::new_numbers_are_unique(&lab, &router).await;
        sessions::writes_find_rows_that_their_snapshot_lacks(&router).await;
        sessions::a_key_goes_to_one_shard(&lab, &router).await;
        sessions::nothing_leaks_between_clients(&router).await;
        sessions::a_kill_reaches_every_shard(&router).await;
        sessions::failed_ddl_is_completed_by_running_it_again(&lab, &router).await;
        clients::all_work(&lab).await;
        sessions::a_lost_shard_ends_only_what_needed_it(&lab, &router).await;
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn many_generated_queries_are_answered_as_by_one_server() {
    for flavor in flavors() {
        let (_lab, _router, mut twins) = start(flavor).await;
        generated::compare(&mut twins, 2, 3000).await;
    }
}
