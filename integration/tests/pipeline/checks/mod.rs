//! `otter check`.
