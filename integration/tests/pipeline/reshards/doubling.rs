//! `--double`: standbys become shards.

use integration::{CLUSTER, Flavor, Program, Server, Shards};

use super::{SLOW, USER_BY_UID, assert_fails, cluster, crashes::crash, guard_count, one_owner_each, owners};
use crate::{
    flavors,
    sources::replication::{catch_up, replica_of},
};

const ALL: [&str; 4] = ["s0", "s1", "s2", "s3"];

/// Makes a primary replicate from its own replica as well.
async fn replicate_back(primary: &Server, replica: &Server) {
    let (flavor, port) = (primary.flavor(), replica.port());
    let (statement, key, noun) = if flavor.is_mysql_8_or_later() {
        ("REPLICATION SOURCE", "SOURCE", "REPLICA")
    } else {
        ("MASTER", "MASTER", "SLAVE")
    };
    let by_gtid = if flavor.is_mariadb() { "USE_GTID = current_pos" } else { "AUTO_POSITION = 1" };
    replica.sql("SET GLOBAL read_only = OFF").await;
    primary.sql(&format!("CHANGE {statement} TO {key}_HOST = '127.0.0.1', {key}_PORT = {port}, {key}_USER = 'root', {key}_{by_gtid}; START {noun}")).await;
}

#[tokio::test]
async fn a_dual_master_pair_and_a_read_only_replica_become_four_shards() {
    for flavor in flavors() {
        let mut lab = Shards::new(flavor, 2, &[flavor.gtid_options(), &["--log-slave-updates"]].concat()).await;
        let standbys = tokio::join!(replica_of(&lab.servers[0]), replica_of(&lab.servers[1]));
        lab.servers.extend(<[_; 2]>::from(standbys));
        lab.fill(&ALL[..2], 3000).await;
        for index in [0, 1] {
            catch_up(&lab.servers[index + 2], &lab.servers[index]).await;
        }
        replicate_back(&lab.servers[0], &lab.servers[2]).await;
        lab.configure(&ALL[..2], &format!("{USER_BY_UID}\nstandbys = {{ s0 = \"s2\", s1 = \"s3\" }}"));
        lab.start().await;

        lab.sql("s2", "SET sql_log_bin = 0; INSERT INTO user VALUES (-2, 0, 'stray')").await;
        let clients = lab.start_clients(SLOW).await;
        assert_fails(lab.reshard("run --double").await, &["1 row differs", "nothing has switched"]);
        assert_eq!(owners(&lab, &ALL).await, one_owner_each(2));
        lab.sql("s2", "SET sql_log_bin = 0, @otter_apply = 1; DELETE FROM user WHERE uid = -2").await;

        for point in ["drained", "released", "detached", "one_granted"] {
            crash(&lab, "run --double", point).await;
            assert!(owners(&lab, &ALL).await.iter().all(|owners| owners.len() <= 1), "at {point}");
        }
        lab.reshard("run --double").await.success();
        assert_eq!(owners(&lab, &ALL).await, one_owner_each(4));
        clients.advance(60).await;
        lab.stop_clients(clients).await;
        for server in &lab.servers {
            server.restart().await;
            server.sql("SET GLOBAL read_only = OFF").await;
        }
        lab.reshard("finish").await.success();
        lab.assert_partitioned().await;
        assert_eq!(guard_count(&lab).await, 0);
    }
}

#[tokio::test]
async fn standbys_that_otter_keeps_double_a_cluster_twice() {
    let sync = "[syncs.standby]\nfrom = \"s0\"\nto = \"s1\"\ntables = [\"app.*\"]";
    let mut lab =
        cluster(Flavor::preferred(), 2, &["s0"], &format!("{USER_BY_UID}\nstandbys = {{ s0 = \"s1\" }}\n{sync}")).await;
    lab.suite.start(Program::Otter).await;
    let clients = lab.start_clients(SLOW).await;
    lab.reshard("run --double").await.success();
    lab.stop_clients(clients).await;
    // Whoever starts that sync again, it carries no delete to the new owner.
    lab.suite.restart(Program::Otter).await;
    lab.reshard("finish").await.success();
    assert_fails(lab.reshard("run --double").await, &["has no standby", "otter reshard seed"]);

    let clients = lab.start_clients(SLOW).await;
    lab.reshard("seed --standbys s1/app_2,s0/app_3").await.success();
    lab.suite.wait(CLUSTER).await;
    lab.suite.run(Program::Otter, &["check", CLUSTER]).await.success();
    lab.reshard("run --double --no-verify").await.success();
    assert_eq!(lab.map().await, ["s0", "s1", "s1/app_2", "s0/app_3"]);
    clients.advance(30).await;
    lab.stop_clients(clients).await;
    lab.reshard("finish").await.success();
    lab.assert_partitioned().await;
}
