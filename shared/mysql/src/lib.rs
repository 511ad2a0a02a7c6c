//! MySQL connections, errors and SQL text.

mod connection;
mod document;
mod error;
mod labels;
mod literal;
mod login;
mod server;
mod tls;

use cdc_change::{Charset, DdlSettings, TableName};
use cdc_ddl::Session;
pub use connection::{Connection, list_tables};
pub use document::{write_edited, write_json};
pub use error::{ErrorCode, fault_of, server_fault};
pub use literal::{write_literal, write_string};
pub use login::{Socket, Wire, server_error};
pub use server::Server;

/// How to read a statement that was logged with these settings.
pub fn logged_session<'a>(database: &'a str, settings: &DdlSettings) -> Session<'a> {
    let charset = |index: usize| settings.collations.and_then(|ids| Charset::from_collation_id(ids[index]));
    Session {
        database,
        sql_mode: settings.sql_mode,
        charset: charset(0).unwrap_or(Charset::Utf8mb4),
        server_charset: charset(2).unwrap_or(Charset::Unknown),
        mariadb: settings.mariadb,
        server_version: settings.server_version,
        lower_case_names: settings.lower_case_names,
        explicit_defaults_for_timestamp: (settings.explicit_defaults_for_timestamp)
            .unwrap_or(!settings.mariadb && settings.server_version >= 80000),
    }
}

/// A database's, table's or column's name in backticks.
pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_table(name: &TableName) -> String {
    format!("{}.{}", quote(&name.database), quote(&name.table))
}

/// Text as a literal, for a connection without NO_BACKSLASH_ESCAPES.
pub fn quote_text(text: &str) -> String {
    let mut literal = Vec::new();
    write_string(&mut literal, text.as_bytes());
    String::from_utf8(literal).expect("only ASCII was added")
}
