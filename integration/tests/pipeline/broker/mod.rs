//! The broker, on each of its back ends.
