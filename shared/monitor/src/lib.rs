//! What a daemon tells Prometheus and a health check.
//!
//! Only names from the configuration and numbers go out this way. An error's text can hold a row, so it stays in the log.

mod listen;
mod process;
mod sheet;
mod task;

use std::sync::{LazyLock, Mutex, MutexGuard};

pub use listen::MetricsOption;
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
pub use sheet::{Counter, Gauge, Sheet};
pub use task::{Task, TaskState};

type Observer = Box<dyn Fn(&mut Sheet) + Send>;

static LASTING: LazyLock<Mutex<Sheet>> = LazyLock::new(Mutex::default);
static OBSERVERS: Mutex<Vec<Observer>> = Mutex::new(Vec::new());

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

/// The metrics that last as long as the process.
pub fn lasting() -> MutexGuard<'static, Sheet> {
    locked(&LASTING)
}

/// Has `observer` add to every scrape from now on.
pub fn observe(observer: impl Fn(&mut Sheet) + Send + 'static) {
    locked(&OBSERVERS).push(Box::new(observer));
}

/// All of the process's metrics and those on `sheet`, in Prometheus's text format.
pub fn scrape(mut sheet: Sheet) -> String {
    process::describe(&mut sheet);
    task::describe(&mut sheet);
    locked(&OBSERVERS).iter().for_each(|observer| observer(&mut sheet));
    sheet.text() + &lasting().text()
}
