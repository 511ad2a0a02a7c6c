//! End-to-end tests, in one binary so that they link once and share servers.

mod lab;
