//! Statements whose text was not written under the settings that are logged with it.
//!
//! Such a text is read both ways. If the readings differ and nothing tells which is right, its table becomes unknown.

use super::read;
use crate::{Ddl, Session, Statement, session::Mode, syntax::Body};

/// SET STATEMENT's `sql_mode` is the one logged, but the server read the text under the mode before it.
pub fn doubt_hidden_mode(ddl: &mut Ddl, sql: &[u8], session: &Session) {
    let reads_otherwise = |mode: Mode| {
        let session = Session { sql_mode: session.sql_mode ^ mode.bit(), ..*session };
        matches!(read(sql, &session).0, Statement::Ddl(other) if other.body.is_ok() && other.body != ddl.body)
    };
    if [Mode::RealAsFloat, Mode::NoBackslashEscapes].into_iter().any(reads_otherwise) {
        ddl.body = Err("its meaning depends on an sql_mode that SET STATEMENT kept out of the log".to_owned());
    }
}

/// For CREATE TABLE … SELECT, and for a table that it gives a key, the server logs a definition of its own making.
/// That is in UTF-8 with backslash escapes, whatever the client's settings, and looks like a line of a dump.
pub fn reread_printed(as_logged: Statement, sql: &[u8], session: &Session) -> Statement {
    let first_line = sql.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let looks_printed = first_line.starts_with(b"CREATE ") && first_line.ends_with(b" (");
    if !looks_printed || !sql[first_line.len()..].starts_with(b"\n  ") || std::str::from_utf8(sql).is_err() {
        return as_logged;
    }
    let Statement::Ddl(mut printed) = read(sql, &session.as_printed()).0 else { return as_logged };
    printed.printed_by_server = printed.start_transaction.is_some() || has_generated_key(&printed);
    if !printed.printed_by_server {
        match &as_logged {
            _ if printed.body.is_err() => return as_logged,
            Statement::Ddl(logged) if logged.body.is_ok() && *logged == printed => return as_logged,
            Statement::Ddl(logged) if logged.body.is_ok() => {
                printed.body = Err("its meaning depends on whether the client or the server wrote it".to_owned());
            }
            // The server ran it, so the reading that fails is the wrong one.
            _ => printed.printed_by_server = true,
        }
    }
    Statement::Ddl(printed)
}

fn has_generated_key(ddl: &Ddl) -> bool {
    let Ok(Body::Table(changes)) = ddl.body.as_deref() else { return false };
    !ddl.server.mariadb
        && changes.columns.first().is_some_and(|first| first.name == "my_row_id" && first.auto_increment)
}
