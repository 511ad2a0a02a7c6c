//! The other tests are only as good as the lab's comparison.

use integration::{Flavor, Server, difference};

#[tokio::test]
async fn the_comparison_sees_what_a_plain_select_hides() {
    let flavor = Flavor::preferred();
    let (source, target) = tokio::join!(Server::start(flavor, &[]), Server::start(flavor, &[]));
    let create = "DROP DATABASE IF EXISTS d; CREATE DATABASE d;
        CREATE TABLE d.t (f FLOAT, s VARCHAR(9), KEY k (s)); INSERT INTO d.t VALUES (1.0000001, 'a')";
    source.sql(create).await;
    for change in [
        "UPDATE d.t SET f = 1.0000002",
        "UPDATE d.t SET s = 'A'",
        "UPDATE d.t SET s = 'a '",
        "INSERT INTO d.t SELECT * FROM d.t",
        "ALTER TABLE d.t DROP KEY k",
        "ALTER TABLE d.t MODIFY s VARCHAR(10)",
    ] {
        target.sql(create).await;
        assert_eq!(difference(&source, &target, "d").await, None);
        target.sql(change).await;
        assert!(difference(&source, &target, "d").await.is_some(), "{change} went unseen");
    }
}
