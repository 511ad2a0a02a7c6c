//! A second cluster that holds the same rows under another key.

use integration::{Flavor, Program, Shards};

use super::{SLOW, USER_BY_UID, cluster};

const VIEW: &str = r#"
[clusters.by_n]
database = "app_view"
shards = ["s0", "s1"]
tables = { user = "n" }

[syncs.view]
from = "users"
to = "by_n"
tables = ["app.user"]"#;

async fn assert_view_is_whole(lab: &mut Shards, shards: &[&str]) {
    lab.suite.wait("view").await;
    for (index, shard) in shards.iter().enumerate() {
        let own = lab.rows.iter().filter(|(_, n)| **n as usize % shards.len() == index);
        let expected: Vec<_> = own.map(|(uid, n)| [uid.to_string(), n.to_string()]).collect();
        assert!(lab.sql(shard, "SELECT uid, n FROM user ORDER BY uid").await == expected, "{shard} differs");
    }
}

#[tokio::test]
async fn a_view_follows_rows_whose_key_changes_through_reshards_of_both_clusters() {
    let mut lab = cluster(Flavor::preferred(), 2, &["s0", "s1"], &format!("{USER_BY_UID}\n{VIEW}")).await;
    let clients = lab.start_clients(SLOW).await;
    lab.suite.start(Program::Otter).await;
    lab.suite.wait("view").await;
    lab.reshard("run --to s0,s1,s1/app_2").await.success();
    lab.suite.restart(Program::Otter).await;
    lab.suite.run(Program::Otter, &["check", "view"]).await.success();
    lab.stop_clients(clients).await;
    lab.reshard("finish").await.success();
    assert_view_is_whole(&mut lab, &["s0/app_view", "s1/app_view"]).await;

    let clients = lab.start_clients(SLOW).await;
    let to = ["s0/app_view", "s1/app_view", "s0/app_view_2"];
    lab.suite.run(Program::Otter, &["reshard", "run", "by_n", "--to", &to.join(",")]).await.success();
    clients.advance(50).await;
    lab.stop_clients(clients).await;
    lab.suite.wait("view").await;
    lab.suite.run(Program::Otter, &["reshard", "finish", "by_n"]).await.success();
    assert_view_is_whole(&mut lab, &to).await;

    lab.sql(to[1], "UPDATE user SET name = 'drift' LIMIT 1").await;
    assert_eq!(lab.suite.run(Program::Otter, &["check", "view"]).await.code, Some(1));
}
