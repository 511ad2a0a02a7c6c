//! Waiting, always with a deadline.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long a wait may last before it counts as a failure. Generous, for loaded machines.
pub const PATIENCE: Duration = Duration::from_secs(90);
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub async fn within<T>(limit: Duration, what: &str, work: impl Future<Output = T>) -> T {
    timeout(limit, work).await.unwrap_or_else(|_| panic!("waited {limit:?} in vain until {what}"))
}

/// Returns once `holds` is true: `until("the row arrives", async || …).await`.
pub async fn until(what: &str, holds: impl AsyncFnMut() -> bool) {
    until_within(PATIENCE, what, holds).await;
}

pub async fn until_within(limit: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    within(limit, what, async {
        while !holds().await {
            sleep(POLL_INTERVAL).await;
        }
    })
    .await;
}
