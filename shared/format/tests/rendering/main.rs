//! Batches in, JSON out.

mod canal;
mod debezium;
mod maxwell;
mod native;
mod pages;
mod topic;
mod values;
