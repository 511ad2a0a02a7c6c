//! Whenever otter dies, no key has two owners, and running it again completes the job.

use integration::{Flavor, PATIENCE, Program, Shards, run};

use super::{SLOW, USER_BY_UID, cluster, guard_count, one_owner_each, owners};

const ALL: [&str; 4] = ["s0", "s1", "s1/app_2", "s0/app_3"];

pub async fn crash(lab: &Shards, arguments: &str, point: &str) {
    let mut command = lab.command(arguments);
    command.env("OTTER_CRASH_AT", point);
    let output = run(command, b"", PATIENCE).await;
    assert_eq!(output.code, Some(137), "at {point}: {output:?}");
}

#[tokio::test]
async fn a_move_survives_a_crash_at_each_step() {
    let mut lab = cluster(Flavor::preferred(), 2, &ALL[..3], USER_BY_UID).await;
    let (clients, job) = (lab.start_clients(SLOW).await, format!("run --to {}", ALL.join(",")));
    crash(&lab, &job, "begun").await;
    for point in ["guarded", "copied", "verified", "fenced", "drained"] {
        crash(&lab, &job, point).await;
        clients.advance(10).await;
    }
    assert_eq!(owners(&lab, &ALL).await, one_owner_each(3));

    lab.suite.restart(Program::Eromanga).await;
    for point in ["one_released", "released", "detached", "one_granted", "granted", "published"] {
        crash(&lab, &job, point).await;
        let owners = owners(&lab, &ALL).await;
        assert!(owners.iter().all(|owners| owners.len() <= 1), "at {point}: {owners:?}");
    }
    lab.reshard(&job).await.success();
    clients.advance(30).await;
    assert_eq!(owners(&lab, &ALL).await, one_owner_each(4));

    lab.stop_clients(clients).await;
    crash(&lab, "finish", "deleting").await;
    crash(&lab, "finish", "swept").await;
    lab.reshard("finish").await.success();
    lab.assert_partitioned().await;
    assert_eq!(guard_count(&lab).await, 0);
}
