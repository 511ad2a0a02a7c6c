//! `--to`: more shards, fewer, and back again.

use integration::{Flavor, Folder, PATIENCE, json_lines, run, until};

use super::{SLOW, USER_BY_UID, assert_fails, cluster, guard_count, one_owner_each, owners};
use crate::{named_flavors, sources::assert_mentions};

const ALL: [&str; 4] = ["s0", "s1", "s2", "s2/app_3"];

#[tokio::test]
async fn a_cluster_grows_shrinks_and_goes_back_while_clients_write() {
    for flavor in named_flavors() {
        let mut lab = cluster(flavor, 3, &ALL[..2], USER_BY_UID).await;
        let plan = lab.reshard("run --to s0,s1,s2 --dry-run").await.success();
        assert_mentions(&plan, &["s0: 1000 rows", "keeps 500 rows", "copies 500 rows", "MB from s1"]);
        assert_eq!(guard_count(&lab).await, 0);

        let clients = lab.start_clients(SLOW).await;
        // The second job begins before the first is finished.
        for count in [3, 4] {
            lab.reshard(&format!("run --to {}", ALL[..count].join(","))).await.success();
            assert_eq!(owners(&lab, &ALL).await, one_owner_each(count));
            clients.advance(30).await;
        }
        for stale in [
            "UPDATE user SET n = 9 WHERE uid % 4 = 2 LIMIT 1",
            "DELETE FROM user WHERE uid % 4 = 2 LIMIT 1",
            "UPDATE user SET uid = 1200001 WHERE uid % 4 = 0 LIMIT 1",
        ] {
            assert!(lab.refuses("s0", stale).await, "{stale}");
        }
        lab.stop_clients(clients).await;
        lab.reshard("finish --keep-guards").await.success();
        lab.assert_partitioned().await;
        assert_eq!(owners(&lab, &ALL).await, one_owner_each(4));

        let clients = lab.start_clients(SLOW).await;
        lab.reshard("run --to s0,s1").await.success();
        lab.reshard("run --to s0,s1").await.success();
        assert_eq!(owners(&lab, &ALL).await, one_owner_each(2));
        lab.stop_clients(clients).await;
        lab.reshard("finish").await.success();
        lab.assert_partitioned().await;
        assert_eq!(guard_count(&lab).await, 0);
        assert_eq!(lab.sql("s2", "SELECT uid FROM user UNION SELECT uid FROM app_3.user").await.len(), 0);
    }
}

#[tokio::test]
async fn a_held_job_can_be_watched_cancelled_and_switched() {
    let mut lab = cluster(Flavor::preferred(), 2, &["s0", "s1"], USER_BY_UID).await;
    let clients = lab.start_clients(SLOW).await;
    let holds = async || {
        let status = async || json_lines(&lab.reshard("status --json").await.success()).remove(0);
        until("the job holds", async || status().await["job"]["state"] == "holding").await;
    };
    let cancel = async {
        holds().await;
        assert_fails(lab.reshard("run --to s0").await, &["has another job", "otter reshard cancel users"]);
        assert_fails(lab.reshard("run --to s0,s1,s1/app_2").await, &["another otter is running"]);
        assert_fails(lab.reshard("finish").await, &["has not completed its switch"]);
        lab.reshard("cancel").await.success();
    };
    assert_fails(tokio::join!(lab.reshard("run --to s0,s1,s1/app_2 --hold"), cancel).0, &["cancelled"]);
    assert_eq!((guard_count(&lab).await, lab.sql("s1/app_2", "SHOW TABLES").await.len()), (0, 0));

    // A row that changes its key while it is on its way follows the key.
    let folder = Folder::create();
    let mut job = lab.command("run --to s0,s1,s1/app_2 --hold --on-switch");
    job.arg(format!("test -e {0}/ready && cat >{0}/map && echo $OTTER_VERSION >{0}/version", folder.path().display()));
    let switch = async {
        holds().await;
        lab.sql("s0", "INSERT INTO user VALUES (-6, 1, ''), (-4, 2, ''), (-2, 3, ''); UPDATE user SET uid = uid - 8 WHERE uid < 0 ORDER BY uid").await;
        assert_fails(lab.reshard("switch --on-switch false").await, &["has switched", "--on-switch"]);
    };
    assert_fails(tokio::join!(run(job, b"", PATIENCE), switch).0, &["has switched", "--on-switch"]);
    assert_fails(lab.reshard("cancel").await, &["given up their keys"]);
    let mut again = lab.command("run --to s0,s1,s1/app_2 --on-switch");
    again.arg(format!("cat >{0}/map && echo $OTTER_VERSION >{0}/version", folder.path().display()));
    run(again, b"", PATIENCE).await.success();
    let told = ["map", "version"].map(|name| std::fs::read_to_string(folder.join(name)).unwrap());
    assert_eq!(told, [r#"{"version":2,"shards":["s0","s1","s1/app_2"]}"#, "2\n"]);

    lab.stop_clients(clients).await;
    lab.reshard("finish").await.success();
    lab.rows.extend([(-14, 1), (-12, 2), (-10, 3)]);
    lab.assert_partitioned().await;
}
