//! `otter migrate`.
