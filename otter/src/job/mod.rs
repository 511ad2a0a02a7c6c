//! What a long job on a live table needs, whatever it does to the table.

mod chunks;
mod claim;
mod locks;
mod progress;
mod record;
mod sweep;
mod throttle;
mod transfer;

pub use cdc_link::Progress;
pub use chunks::{Chunk, Chunks};
pub use claim::{Claim, IDLE_SECONDS_MAX};
pub use locks::{Locker, SILENT_SECONDS_MAX, can_skip_locked, for_share, share_lock, unlock, within};
pub use progress::Meter;
pub use record::{Record, Request};
pub use sweep::Sweep;
pub use throttle::{Limits, Throttle, has_replicas};
pub use transfer::transfer;

/// For tests: ends the process as `kill -9` would, if `OTTER_CRASH_AT` has this name.
pub fn crash_point(name: &str) {
    if std::env::var_os("OTTER_CRASH_AT").is_some_and(|wanted| wanted == name) {
        std::process::exit(137);
    }
}
