//! CREATE, ALTER and DROP DATABASE.

use cdc_change::{Charset, DdlEffect};

use super::Parser;
use crate::{Ddl, Result, Statement, lexer::Kind, syntax::Body};

impl Parser<'_> {
    pub(super) fn create_database(&mut self, replaces: bool) -> Result<Statement> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let effect = DdlEffect::CreateDatabase(self.database_name()?);
        let body = self.database_charset().map(|charset| Body::Database(charset.or(Some(self.session.server_charset))));
        Ok(Statement::Ddl(Ddl { if_not_exists, discards_rows: replaces, ..self.ddl(effect, body) }))
    }

    pub(super) fn alter_database(&mut self) -> Result<Statement> {
        let name = if self.at_database_option() { self.folded(self.session.database) } else { self.database_name()? };
        let body = self.database_charset().map(Body::Database);
        Ok(Statement::Ddl(self.ddl(DdlEffect::AlterDatabase(name), body)))
    }

    pub(super) fn drop_database(&mut self) -> Result<Statement> {
        self.eat("IF EXISTS");
        let effect = DdlEffect::DropDatabase(self.database_name()?);
        self.expect_end()?;
        Ok(Statement::Ddl(Ddl { discards_rows: true, ..self.ddl(effect, Ok(Body::Empty)) }))
    }

    /// ALTER DATABASE may leave out the name, and a database may be called `comment` or `charset`.
    fn at_database_option(&self) -> bool {
        let mut ahead = self.fork();
        if ahead.eat_any(&["COMMENT", "ENCRYPTION"]) {
            return ahead.at("=") || ahead.token.kind == Kind::Text;
        }
        if ahead.eat("CHARSET") {
            return ahead.at("=") || matches!(ahead.charset(), Ok(Some(_)));
        }
        self.at_any(&["DEFAULT", "CHARACTER", "CHAR", "COLLATE", "READ"])
    }

    fn database_charset(&mut self) -> Result<Option<Charset>> {
        let (mut named, mut of_server) = (None, None);
        while !self.at_end() {
            self.eat("DEFAULT");
            if self.eat_charset_keyword() {
                self.eat("=");
                named = self.charset()?.or(named);
                of_server = Some(self.session.server_charset);
            } else if self.eat("COLLATE") {
                self.eat("=");
                named = self.charset()?.or(named);
            } else if self.eat_any(&["COMMENT", "ENCRYPTION", "READ ONLY"]) {
                self.skip_option_value()?;
            } else {
                self.expect("UPGRADE DATA DIRECTORY NAME")?;
            }
        }
        self.expect_end()?;
        Ok(named.or(of_server))
    }
}
