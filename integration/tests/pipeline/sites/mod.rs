//! Syncs in which every site takes writes.
