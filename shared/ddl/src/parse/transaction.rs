//! The statements that begin, end and divide transactions.

use super::Parser;
use crate::{Result, Statement, lexer::Kind, table::lower_case, xa_id};

impl Parser<'_> {
    pub(super) fn transaction(&mut self) -> Result<Option<Statement>> {
        let statement = if self.eat_any(&["BEGIN", "START TRANSACTION"]) {
            self.eat("WORK");
            Statement::Begin
        } else if self.eat("COMMIT") {
            self.eat("WORK");
            Statement::Commit
        } else if self.eat("ROLLBACK") {
            self.eat("WORK");
            if self.eat("TO") { Statement::RollbackTo(self.savepoint()?) } else { Statement::Rollback }
        } else if self.eat("SAVEPOINT") {
            Statement::Savepoint(lower_case(&self.name()?))
        } else if self.eat("XA") {
            self.xa()?
        } else {
            return Ok(None);
        };
        self.expect_end()?;
        Ok(Some(statement))
    }

    fn savepoint(&mut self) -> Result<String> {
        let first = lower_case(&self.name()?);
        if first == "savepoint" && !self.at_end() { Ok(lower_case(&self.name()?)) } else { Ok(first) }
    }

    fn xa(&mut self) -> Result<Statement> {
        if self.eat_any(&["START", "BEGIN"]) {
            self.xid().map(Statement::XaStart)
        } else if self.eat("END") {
            self.xid().map(|_| Statement::XaEnd)
        } else if self.eat("PREPARE") {
            self.xid().map(|_| Statement::XaPrepare)
        } else if self.eat("COMMIT") {
            Ok(Statement::XaCommit { xid: self.xid()?, one_phase: self.eat("ONE PHASE") })
        } else {
            self.expect("ROLLBACK")?;
            self.xid().map(Statement::XaRollback)
        }
    }

    fn xid(&mut self) -> Result<String> {
        let global = self.literal()?;
        let branch = if self.eat(",") { self.literal()? } else { Vec::new() };
        let format = match self.eat(",") {
            false => 1,
            true if self.token.kind == Kind::Hex => {
                self.literal()?.into_iter().fold(0, |number, byte| number << 8 | u64::from(byte))
            }
            true => self.number()?,
        };
        Ok(xa_id(&global, &branch, format))
    }
}
