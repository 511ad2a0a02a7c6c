//! Sites that all take writes.
//!
//! When writes stop, all sites hold the same rows. Of two writes to a row, neither of which had seen the other, the
//! higher site's stays, and the other is kept in the conflict log. Between a high site and the next lower one:
//!
//! 1. Down, every change overwrites whatever is in its way ([`descent`]).
//! 2. So the last mark before a change in the low site's topic says how much of the high site's it had *seen*.
//! 3. Up, a change loses if the high site has changed its row since *seen*, or if it breaks a constraint ([`judge`]).
//! 4. For a row that lost or was displaced, the high site *realigns*: it notes its own version, which travels down and
//!    counts as a change to that row. Not if a change is already on its way, or a busy low row would lose for ever.
//! 5. A verdict needs every change that the high site made before the rows were locked. So with the locks held, a
//!    heartbeat is committed on another connection, and the high site's topic is read up to it ([`watch`]).
//!
//! Why they converge: take the last thing that travels down for a row. It carries the high site's version. Each later
//! change at the low site has seen it, and is applied to that same version above. Each earlier one was overwritten by
//! it below, and above it either came before it or lost.
//!
//! Neither direction sends back what the other has brought, and each takes all else for its source's own writes. So
//! more sites form a chain. The two directions talk only by [`Note`]s in their marks, which commit with the rows, so a
//! crash is met as in any sync: by going on from the mark.

mod ascent;
pub mod conflicts;
mod descent;
mod identity;
mod judge;
mod note;
pub mod preflight;
#[cfg(test)]
mod simulation;
mod site_table;
mod unseen;
mod watch;

pub use ascent::Ascent;
pub use descent::{clear_descent, snapshot_id, touches};
pub use note::{Note, Standing};
pub use preflight::obstacles;
pub use site_table::{check_whole, realign};
pub use watch::Watch;
