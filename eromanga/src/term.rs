//! The time for which one process owns the logs. All that it does with them ends with its term.

use cdc_program::{Fault, Result};
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Term(watch::Sender<Option<Fault>>);

impl Term {
    pub fn end(&self, why: Fault) {
        self.0.send_modify(|ended| *ended = ended.take().or(Some(why)));
    }

    pub fn check(&self) -> Result<()> {
        self.0.borrow().clone().map_or(Ok(()), Err)
    }

    pub async fn ended(&self) -> Fault {
        self.0.subscribe().wait_for(Option::is_some).await.expect("we hold a sender").clone().expect("it has ended")
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let term = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = term.ended() => {}
                () = work => {}
            }
        });
    }
}

/// Runs `work` to its end even if the caller goes away, as a client that hangs up does.
pub async fn to_the_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    outcome(tokio::spawn(work)).await
}

pub async fn outcome<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await {
        Ok(outcome) => outcome,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The process is ending.
        Err(_) => std::future::pending().await,
    }
}
