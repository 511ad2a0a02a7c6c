//! A workload that shows every fault: half a transfer changes the total, and a journal without a key shows a lost or
//! repeated one as a row too few or too many.

use std::time::Duration;

use integration::{Flavor, Load, Pipeline, Server, connect, inserts};
use mysql_async::prelude::Queryable;
use tokio::time::sleep;

const ACCOUNTS: usize = 20_000;
const BUSY_ACCOUNTS: usize = 20;
const AUDIT_INTERVAL: Duration = Duration::from_millis(30);

/// The programs are not started.
pub async fn open(flavor: Flavor, source_options: &[&str]) -> Pipeline {
    let pipeline = Pipeline::new(flavor, source_options).await;
    let tables = "CREATE TABLE shop.account (id INT PRIMARY KEY, balance DECIMAL(12,2) NOT NULL, at TIMESTAMP(6) NULL);
                  CREATE TABLE shop.journal (payer INT, note VARCHAR(40))";
    pipeline.source.sql(&format!("{tables}; {}", inserts("shop.account", ACCOUNTS, "n, 100, NULL"))).await;
    pipeline
}

pub async fn transfers(source: &Server, seed: u64) -> Load {
    Load::start(source, seed, |rng| {
        let among = if rng.bool() { BUSY_ACCOUNTS } else { ACCOUNTS };
        let (payer, payee, cents) = (rng.usize(..among), rng.usize(..among), rng.u32(1..500));
        format!(
            r"UPDATE shop.account SET balance = balance - {cents} / 100, at = NOW(6) WHERE id = {payer};
              INSERT INTO shop.journal VALUES ({payer}, '转账 \' \\ 🦦');
              UPDATE shop.account SET balance = balance + {cents} / 100 WHERE id = {payee}"
        )
    })
    .await
}

/// Keeps checking the target's total for as long as `work` takes.
pub async fn audited(target: &Server, work: impl Future<Output = ()>) {
    let mut audits = 0;
    let audit = async {
        loop {
            // The target may be down.
            if let Ok(Some(total)) = total(&target.url()).await {
                assert_eq!(total, format!("{}.00", 100 * ACCOUNTS), "the target shows half a transaction");
                audits += 1;
            }
            sleep(AUDIT_INTERVAL).await;
        }
    };
    tokio::select! { () = work => {}, () = audit => {} }
    assert!(audits > 0, "the target never answered");
}

async fn total(url: &str) -> mysql_async::Result<Option<String>> {
    connect(url).await?.query_first("SELECT IFNULL(SUM(balance), 0) FROM shop.account").await
}
