//! Whatever dies, no row is lost or applied twice, and the target never shows half a transaction.

use std::{fs, path::PathBuf};

use fastrand::Rng;
use integration::{Background, Flavor, Pipeline, Program, Proxy, SYNC, Suite, TOPIC, inserts};

use crate::{bank, flavors, has_id, ids, named_flavors};

#[tokio::test]
async fn killing_each_program_and_the_target_loses_and_doubles_nothing() {
    for flavor in flavors() {
        let mut pipeline = bank::open(flavor, flavor.gtid_options()).await;
        pipeline.start().await;
        let load = bank::transfers(&pipeline.source, 1).await;

        // `None` stands for the target.
        let mut victims = [Program::ALL.map(Some).repeat(6), vec![None; 2]].concat();
        let mut rng = Rng::with_seed(1);
        rng.shuffle(&mut victims);
        bank::audited(&pipeline.target, async {
            for victim in victims {
                // Some kills find the programs at work, and others still recovering.
                if rng.bool() {
                    pipeline.suite.wait(SYNC).await;
                }
                load.advance(rng.u64(1..40)).await;
                match victim {
                    Some(program) => pipeline.suite.restart(program).await,
                    None => pipeline.target.restart().await,
                }
            }
            load.stop().await;
            pipeline.suite.wait(SYNC).await;
        })
        .await;
        pipeline.assert_converges().await;
    }
}

#[tokio::test]
async fn capture_goes_on_after_the_source_crashes() {
    for flavor in flavors() {
        let mut pipeline = bank::open(flavor, &["--sync-binlog=1"]).await;
        pipeline.start().await;
        for seed in 0..2 {
            let load = bank::transfers(&pipeline.source, seed).await;
            load.advance(50).await;
            load.stop().await;
            pipeline.source.restart().await;
        }
        pipeline.assert_converges().await;
    }
}

#[tokio::test]
async fn cut_connections_lose_and_double_nothing() {
    for flavor in named_flavors() {
        let mut pipeline = bank::open(flavor, &[]).await;
        let proxies = [Proxy::to(pipeline.source.address()).await, Proxy::to(pipeline.target.address()).await];
        pipeline.route(&proxies[0].url(), &proxies[1].url());
        pipeline.start().await;
        let load = bank::transfers(&pipeline.source, 1).await;
        bank::audited(&pipeline.target, async {
            for proxy in proxies.iter().cycle().take(6) {
                proxy.freeze();
                load.advance(20).await;
                proxy.cut();
                proxy.thaw();
                pipeline.suite.wait(SYNC).await;
            }
        })
        .await;
        load.stop().await;
        pipeline.assert_converges().await;
    }
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_not_applied_again() {
    for flavor in flavors() {
        let mut pipeline = bank::open(flavor, &[]).await;
        let proxy = Proxy::to(pipeline.target.address()).await;
        pipeline.route(&pipeline.source.url(), &proxy.url());
        pipeline.start().await;
        let load = bank::transfers(&pipeline.source, 1).await;
        for _ in 0..3 {
            proxy.drop_reply_to("COMMIT").await;
            pipeline.suite.wait(SYNC).await;
        }
        load.stop().await;
        pipeline.assert_converges().await;
    }
}

fn newest_segment(suite: &Suite) -> PathBuf {
    let entries = fs::read_dir(suite.data_folder().join("topics").join(TOPIC)).unwrap();
    let segments = entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("log".as_ref()));
    segments.max().expect("the topic has a segment")
}

#[tokio::test]
async fn a_torn_log_tail_is_captured_again() {
    let mut pipeline = Pipeline::new(Flavor::preferred(), &[]).await;
    pipeline.source.sql("CREATE TABLE shop.tick (id INT)").await;
    pipeline.start().await;

    let tears: [fn(&mut Vec<u8>); 3] = [
        |segment| segment.truncate(segment.len() - 5),
        |segment| *segment.last_mut().unwrap() ^= 0xff,
        |segment| segment.extend([0xa5; 37]),
    ];
    for (id, tear) in (1..).zip(tears) {
        // What is torn was never on disk, so otter must not have seen it.
        pipeline.suite.kill(Program::Otter);
        pipeline.source.sql(&format!("INSERT INTO shop.tick VALUES ({id})")).await;
        let tail = ["tail", TOPIC, "--from", "earliest", "--count", &id.to_string()];
        pipeline.suite.run(Program::Eromanga, &tail).await.success();
        pipeline.suite.kill(Program::Eromanga);

        let path = newest_segment(&pipeline.suite);
        let mut segment = fs::read(&path).unwrap();
        // Space that was set aside but never written is not the tail.
        segment.truncate(segment.iter().rposition(|byte| *byte != 0).unwrap() + 1);
        tear(&mut segment);
        fs::write(&path, segment).unwrap();

        pipeline.suite.start(Program::Eromanga).await;
        pipeline.suite.start(Program::Otter).await;
        pipeline.assert_converges().await;
    }
    pipeline.suite.subscribe("all", "shop.tick").await;
    assert_eq!(ids(&pipeline.suite.broker.consume_through("all", has_id(3)).await), [1, 2, 3]);
}

fn erosa_publishing_through(proxy: &Proxy, suite: &Suite) -> Background {
    let direct = fs::read_to_string(suite.config_path()).unwrap();
    let proxied = direct.replace(suite.broker.url(), &format!("http://{}", proxy.address()));
    fs::write(suite.config_path().with_file_name("proxied.toml"), proxied).unwrap();
    Background::start(suite.command(Program::Erosa, &["run", "-c", "proxied.toml"]))
}

#[tokio::test]
async fn a_transaction_larger_than_a_batch_arrives_whole_and_once_though_erosa_dies_inside_it() {
    const ROWS: u64 = 30_000;
    const ROW_BYTES: u64 = 1000;
    for flavor in flavors() {
        let mut pipeline = Pipeline::new(flavor, &[]).await;
        pipeline.source.sql("CREATE TABLE shop.heap (id INT, filler BLOB)").await;
        let proxy = Proxy::to(pipeline.source.address()).await;
        pipeline.route(&proxy.url(), &pipeline.target.url());
        pipeline.start().await;
        pipeline.suite.subscribe("all", "shop.heap").await;

        // First it dies while it reads the transaction.
        proxy.freeze_after(ROWS * ROW_BYTES / 2);
        // Random, since a link through a proxy is compressed.
        let rows = inserts("shop.heap", ROWS as usize, &format!("n, RANDOM_BYTES({ROW_BYTES})"));
        pipeline.source.sql(&format!("BEGIN; {rows}; COMMIT")).await;
        proxy.frozen().await;
        pipeline.suite.kill(Program::Erosa);
        proxy.thaw();

        // Then with part of it published.
        let to_broker = Proxy::to(pipeline.suite.broker_address()).await;
        to_broker.freeze_after(ROWS * ROW_BYTES * 2 / 3);
        let erosa = erosa_publishing_through(&to_broker, &pipeline.suite);
        to_broker.frozen().await;
        let mut events = pipeline.suite.broker.consume_through("all", has_id(0)).await;
        drop((erosa, to_broker));
        assert_eq!(pipeline.target.value::<u64>("SELECT COUNT(*) FROM shop.heap").await, 0, "half is visible");

        pipeline.suite.start(Program::Erosa).await;
        pipeline.assert_converges().await;
        events.extend(pipeline.suite.broker.consume_through("all", has_id(ROWS - 1)).await);
        assert!(ids(&events).into_iter().eq(0..ROWS), "a subscriber gets each row once, in order");
        events.retain(|event| event["commit"] == true);
        assert_eq!(ids(&events), [ROWS - 1]);
    }
}
