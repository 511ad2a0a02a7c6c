//! Cascades leave no rows in the binlog, and a copy that is under way must still end up with their effects.

use integration::{Flavor, Pipeline, Proxy, inserts};

use super::replication::purge;

/// Makes a little over 2 MB, of which the first chunk is a twentieth.
const LARGE_ROWS: usize = 20_000;

/// Makes each change once erosa has read that many more bytes from the source.
async fn assert_converges_after_changes_during_the_copy(tables: &[&str], changes: &[(u64, &str)]) {
    let mut pipeline = Pipeline::new(Flavor::preferred(), &[]).await;
    pipeline.source.sql(&format!("USE shop; {}", tables.join(";"))).await;
    let proxy = Proxy::to(pipeline.source.address()).await;
    pipeline.route(&proxy.url(), &pipeline.target.url());
    // Erosa looks into the oldest binlog at its start, and those bytes must not count.
    purge(&pipeline.source).await;
    proxy.freeze();
    pipeline.suite.start_all().await;
    for (bytes, change) in changes {
        proxy.freeze_after(*bytes);
        proxy.frozen().await;
        pipeline.source.sql(&format!("USE shop; {change}")).await;
    }
    proxy.thaw();
    pipeline.assert_converges().await;
}

#[tokio::test]
async fn rows_that_a_cascade_moves_behind_the_copy_still_arrive() {
    let tables = [
        "CREATE TABLE parent (id INT PRIMARY KEY)",
        "CREATE TABLE large (parent INT, n INT, filler TEXT, PRIMARY KEY (parent, n),
                             FOREIGN KEY (parent) REFERENCES parent (id) ON UPDATE CASCADE)",
        &inserts("parent", 100, "n"),
        &inserts("large", LARGE_ROWS, "n % 100, n, REPEAT('x', 100)"),
    ];
    let change = (1_000_000, "UPDATE parent SET id = -1 WHERE id = 99");
    assert_converges_after_changes_during_the_copy(&tables, &[change]).await;
}

#[tokio::test]
async fn a_cascading_key_that_is_added_during_the_copy_puts_its_parent_first() {
    let tables = [
        "CREATE TABLE child (id INT PRIMARY KEY, filler TEXT); CREATE TABLE parent LIKE child",
        &inserts("child", LARGE_ROWS, "n, REPEAT('x', 100)"),
        "INSERT INTO parent SELECT * FROM child",
    ];
    // The delete comes in the middle of whichever table is copied second.
    let changes = [
        (1_000_000, "ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE"),
        (3_500_000, "DELETE FROM parent WHERE id IN (1, 19999)"),
    ];
    assert_converges_after_changes_during_the_copy(&tables, &changes).await;
}
