//! Shows changes travelling from one private server to another, a conflict between two sites, and a cluster that
//! doubles, then cleans up.

use std::{fs, process::ExitCode, time::Duration};

use integration::{DATABASE, Flavor, PATIENCE, Pipeline, Program, SYNC, Server, Shards, Sites, TOPIC, run};
use serde_json::json;

const SUBSCRIPTION: &str = "demo";
const EXISTING_ROWS: &str = "\
CREATE TABLE item (id INT PRIMARY KEY, name VARCHAR(40), price DECIMAL(8,2));
INSERT INTO item VALUES (1, 'kelp', 2.50), (2, 'clam', 0.80), (3, 'urchin', 9.50);";
const CHANGES: &str = "\
BEGIN;
INSERT INTO item VALUES (4, 'crab', 12.00);
UPDATE item SET price = 8.00 WHERE id = 3;
COMMIT;
ALTER TABLE item ADD stock INT NOT NULL DEFAULT 10;
DELETE FROM item WHERE id = 2;";
const CHANGE_WHILE_DOWN: &str = "UPDATE item SET stock = stock - 1 WHERE id = 4;";
const CONFLICT: [&str; 2] = [
    "/* at a */ UPDATE item SET price = 8.00 WHERE id = 3;",
    "/* at b */ UPDATE item SET price = 7.00 WHERE id = 3; INSERT INTO item VALUES (4, 'crab', 12.00);",
];

#[tokio::main]
async fn main() -> ExitCode {
    // Dropping the unfinished demo stops what it has started.
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => {
            println!("\nInterrupted. The servers are stopped and their files removed.");
            ExitCode::from(130)
        }
        () = async { one_way().await; two_sites().await; doubling().await } => {
            println!("\nThe servers are stopped and their files removed.");
            ExitCode::SUCCESS
        }
    }
}

async fn one_way() {
    let flavor = Flavor::first();
    step(1, &format!("Start two private {flavor} servers, and give the source some rows"));
    let mut pipeline = Pipeline::new(flavor, &[]).await;
    write(&pipeline.source, EXISTING_ROWS).await;

    step(2, "Start `eromanga serve`, `erosa run` and `otter run` with this cdc.toml");
    show(&fs::read_to_string(pipeline.suite.config_path()).expect("read cdc.toml"));
    pipeline.start().await;

    step(3, "Otter has created the table on the target and copied it");
    show_items(&pipeline.target).await;

    step(4, "Write to the source");
    let broker = pipeline.suite.broker.clone();
    broker.subscribe(SUBSCRIPTION, json!({"topic": TOPIC, "from": "latest"})).await;
    write(&pipeline.source, CHANGES).await;

    step(5, "A subscriber pulls the events over HTTP");
    for event in broker.consume_through(SUBSCRIPTION, |event| event["op"] == "delete").await {
        let (op, text) = (event["op"].as_str().unwrap_or_default(), |key: &str| event[key].to_string());
        let change = match op {
            "insert" => text("after"),
            "update" => format!("{} → {}", text("before"), text("after")),
            "delete" => text("before"),
            _ => event["sql"].as_str().unwrap_or_default().to_owned(),
        };
        show(&format!("offset {:<3} {op:<7}{change}", text("offset")));
    }

    step(6, "Kill all three programs with SIGKILL, write while they are down, and start them again");
    for program in Program::ALL {
        pipeline.suite.kill(program);
    }
    write(&pipeline.source, CHANGE_WHILE_DOWN).await;
    pipeline.suite.start_all().await;
    pipeline.assert_converges().await;

    step(7, &format!("After `otter wait {SYNC}` the target equals the source, byte for byte"));
    show_items(&pipeline.target).await;
    show(&format!("\n$ otter status\n{}", pipeline.suite.run(Program::Otter, &["status"]).await.success()));
}

async fn two_sites() {
    step(8, "Start anew with two sites that both take writes, `a` before `b`");
    let mut sites = Sites::<2>::new(Flavor::first(), &[]).await;
    sites.servers[0].script(DATABASE, EXISTING_ROWS).await;
    sites.start().await;
    show(&format!("[syncs.{SYNC}]\nsites = [\"a\", \"b\"]"));

    step(9, "While the link is down, both change row 3");
    sites.suite.run(Program::Otter, &["pause", SYNC]).await.success();
    for (server, statements) in sites.servers.iter().zip(CONFLICT) {
        write(server, statements).await;
    }
    sites.suite.run(Program::Otter, &["resume", SYNC]).await.success();
    sites.assert_converge().await;

    step(10, "Both end with a's price and b's new row, and the write that lost is kept");
    show_items(&sites.servers[1]).await;
    let conflicts = sites.suite.run(Program::Otter, &["conflicts", SYNC]).await.success();
    show(&format!("\n$ otter conflicts {SYNC}\n{conflicts}"));
}

async fn doubling() {
    step(11, "Start anew with a cluster of two shards, each with a standby that otter seeds");
    let mut lab = Shards::new(Flavor::first(), 2, &[]).await;
    lab.fill(&["s0", "s1"], 10_000).await;
    lab.configure(&["s0", "s1"], "tables = { user = \"uid\" }");
    lab.start().await;
    reshard(&lab, "seed --standbys s1/app_2,s0/app_3").await;
    lab.suite.start(Program::Otter).await;

    step(12, "Double it while three clients write");
    let clients = lab.start_clients(Duration::ZERO).await;
    reshard(&lab, "run --double").await;
    clients.advance(100).await;
    show(&format!("The slowest write took {:.0?}.", lab.stop_clients(clients).await));

    step(13, "After the clean-up each shard has exactly its own rows, with every write in them");
    reshard(&lab, "finish").await;
    lab.assert_partitioned().await;
    reshard(&lab, "status").await;
}

async fn reshard(lab: &Shards, arguments: &str) {
    let (verb, options) = arguments.split_once(' ').unwrap_or((arguments, ""));
    show(&format!("$ otter reshard {verb} users {options}\n{}", lab.reshard(arguments).await.success()));
}

fn step(number: u8, title: &str) {
    println!("\n{number}. {title}\n");
}

fn show(text: &str) {
    text.lines().for_each(|line| println!("{}", format!("     {line}").trim_end()));
}

async fn write(server: &Server, statements: &str) {
    show(statements);
    server.script(DATABASE, statements).await;
}

async fn show_items(server: &Server) {
    let mut client = server.client("mysql");
    client.args(["--table", DATABASE]);
    show(&run(client, b"SELECT * FROM item ORDER BY id", PATIENCE).await.success());
}
