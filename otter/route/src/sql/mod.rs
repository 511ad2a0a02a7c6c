//! Reading statements, and writing others from their parts.
//!
//! A statement stays the bytes that the client sent, and its parts are spans of tokens. Nothing is printed from a
//! syntax tree, so literals, hints and the names of result columns reach the shards as they were written.

mod average;
mod literal;
mod operands;
mod outline;
mod rewrite;
mod syntax;
mod tokens;

pub use average::{inexact_average, unrounded_average};
pub use cdc_ddl::Mode;
pub use literal::{Literal, floating_literal, is_real_date, text_literal, write_bytes, write_text};
pub use outline::{Block, Query, Term};
pub use rewrite::Edits;
pub use syntax::{span_of, span_of_name};
pub use tokens::{Dialect, Kind, Span, Sql};

/// Joins strings and bytes into the bytes of a statement, which need not be UTF-8.
macro_rules! text {
    ($($part:expr),* $(,)?) => { [$(AsRef::<[u8]>::as_ref(&$part)),*].concat() };
}
pub(crate) use text;

pub fn list<T: AsRef<[u8]>>(items: impl IntoIterator<Item = T>, separator: &str) -> Vec<u8> {
    let items: Vec<_> = items.into_iter().collect();
    items.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(separator.as_bytes())
}

/// A name in backticks.
pub fn quote(name: &[u8]) -> Vec<u8> {
    text!("`", list(name.split(|byte| *byte == b'`'), "``"), "`")
}

/// Puts an expression in the place of each `?` of the router's own text.
pub fn fill(template: &str, expression: &[u8]) -> Vec<u8> {
    template.split('?').map(str::as_bytes).collect::<Vec<_>>().join(expression)
}
