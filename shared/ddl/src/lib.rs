//! Reads the statements in a binlog, and follows what they do to columns, keys and foreign keys.
//!
//! [`parse`] turns text into a [`Statement`], and a [`Catalog`] applies the [`Ddl`] ones by the rules of the server
//! that logged them.
//!
//! A wrong column list would give wrong rows with no error. So whatever could define a column or a key is either
//! understood or makes its table unknown; only expressions and partition clauses are passed over. The server has
//! accepted the statement already, so this is no validator: it reads some statements that a server would refuse.

mod catalog;
mod collations;
mod defer;
mod encoding;
mod follow;
mod heirs;
mod lexer;
mod parse;
mod session;
mod statement;
mod syntax;
mod table;
mod values;

pub use catalog::{Applied, Catalog};
pub use collations::spell_collations;
pub use defer::defer_indexes;
pub use lexer::{CLOCK_WORDS, Kind, Lexer, Token, outline};
pub use parse::parse;
pub use session::{Mode, Session};
pub use statement::{Ddl, Statement, xa_id};
pub use table::{ForeignKey, Index, Table};

/// The error is the reason why something could not be read or followed.
type Result<T> = std::result::Result<T, String>;
