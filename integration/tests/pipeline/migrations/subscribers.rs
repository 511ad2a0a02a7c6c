//! A migration on a server that erosa captures.

use integration::{Flavor, Pipeline};

use super::{Job, MODES, clients::table};
use crate::has_id;

#[tokio::test]
async fn subscribers_see_one_statement_and_a_synced_copy_ends_equal() {
    let mut pipeline = Pipeline::new(Flavor::preferred(), &[]).await;
    pipeline.source.sql(&format!("USE shop; {}", table(500))).await;
    pipeline.start().await;
    pipeline.suite.subscribe("reader", "shop.*").await;
    let job = Job::on(&pipeline.source);
    for (number, mode) in MODES.into_iter().enumerate() {
        let (alter, set) = (format!("ADD c{number} INT"), format!("c{number}=LENGTH(name)"));
        let insert =
            |id: usize| format!("INSERT INTO shop.t (id, n, name) VALUES ({}, 0, 'kelp')", 1000 + 10 * number + id);
        let running = job.hold(&["--alter", &alter, "--set", &set, "--mode", mode]).await;
        pipeline.source.sql(&insert(1)).await;
        job.ok("switch", &[]).await;
        running.exits_with(0).await;
        pipeline.source.sql(&insert(2)).await;
        job.ok("finish", &[]).await;
        pipeline.source.sql(&insert(3)).await;
        pipeline.assert_converges().await;

        let events = pipeline.suite.broker.consume_through("reader", has_id(1003 + 10 * number as u64)).await;
        let seen: Vec<_> =
            events.iter().map(|event| [&event["op"], &event["table"]].map(|text| text.as_str().unwrap())).collect();
        assert_eq!(seen, [["insert", "t"], ["ddl", "t"], ["insert", "t"], ["insert", "t"]], "{mode}");
        assert!(events[1]["sql"].as_str().unwrap().contains(&alter));
        assert_eq!(events[2]["after"][format!("c{number}")], 4);
    }
}
