//! What a long job on a live table needs, whatever it does to the table.

mod chunks;
mod claim;
mod locks;
mod progress;
mod record;
mod throttle;
mod transfer;

pub use chunks::{Chunk, Chunks};
pub use claim::Claim;
pub use locks::{Locker, can_skip_locked, for_share, share_lock, unlock};
pub use progress::{Meter, Progress};
pub use record::{Record, Request};
pub use throttle::{Limits, Throttle, has_replicas};
pub use transfer::transfer;

/// For tests: ends the process as `kill -9` would, if `OTTER_CRASH_AT` has this name.
pub fn crash_point(name: &str) {
    if std::env::var_os("OTTER_CRASH_AT").is_some_and(|wanted| wanted == name) {
        std::process::exit(137);
    }
}
