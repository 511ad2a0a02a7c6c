//! Reads the binlog and publishes change events: source → binlog → schema → transaction → capture, with snapshots
//! woven in.

mod binlog;
mod capture;
pub mod doctor;
mod dump;
mod follow;
mod init;
mod merge;
mod schema;
mod snapshot;
mod source;
mod transaction;
mod value;
mod watch;

pub use capture::{assume, capture, skip};
pub use dump::{DumpOptions, dump_bytes, dump_files, dump_server};
pub use init::Init;
pub use merge::{merge, merge_subscription, skip_cluster};
pub use snapshot::{Chunk, Selection, read_rows};
pub use source::Until;
pub use watch::{Bookmark, Change, Watch};
