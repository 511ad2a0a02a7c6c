//! `otter reshard`, under clients that remember every write.

mod crashes;
mod doubling;
mod layouts;
mod moves;
mod views;

use std::time::Duration;

use integration::{Flavor, Output, Shards};

use crate::sources::assert_mentions;

const USER_BY_UID: &str = "tables = { user = \"uid\" }";
/// A switch has to wait for a client that is this slow.
const SLOW: Duration = Duration::from_millis(20);

/// A running cluster with rows in `user`.
async fn cluster(flavor: Flavor, servers: usize, shards: &[&str], keys: &str) -> Shards {
    let mut lab = Shards::new(flavor, servers, &[]).await;
    lab.fill(shards, 3000).await;
    lab.configure(shards, keys);
    lab.start().await;
    lab
}

#[track_caller]
fn assert_fails(output: Output, phrases: &[&str]) {
    assert!(matches!(output.code, Some(1 | 2)), "{output:?}");
    assert_mentions(&output.stderr, phrases);
}

/// For each of twelve keys that no client uses, the shards that would take it.
async fn owners(lab: &Shards, shards: &[&str]) -> Vec<Vec<usize>> {
    let mut owners = vec![Vec::new(); 12];
    for (key, owners) in owners.iter_mut().enumerate() {
        for (index, shard) in shards.iter().enumerate() {
            let insert = format!("INSERT INTO user (uid, n, name) VALUES ({}, 0, '')", 1_200_000 + key);
            owners.extend((!lab.refuses(shard, &insert).await).then_some(index));
        }
    }
    owners
}

/// What [`owners`] gives while the first so many are guarded owners.
fn one_owner_each(count: usize) -> Vec<Vec<usize>> {
    (0..12).map(|key| vec![key % count]).collect()
}

async fn guard_count(lab: &Shards) -> u64 {
    let mut count = 0;
    for server in &lab.servers {
        count += server
            .value::<u64>("SELECT COUNT(*) FROM information_schema.triggers WHERE trigger_name LIKE 'otter%'")
            .await;
    }
    count
}
