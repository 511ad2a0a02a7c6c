//! Quick passes over the binlog that decode no rows.

use std::ops::ControlFlow;

use cdc_change::{DdlEffect, TableName};
use cdc_ddl::Statement;
use cdc_program::{Fault, Result};

use super::{Place, Source, Until};
use crate::{
    binlog::{
        Parsed, Position,
        event::kind,
        query::Query,
        stream::{Event, Next},
    },
    schema::CodeChange,
};

const WAY_ON: &str = "start from a later place";

impl Source {
    /// Shows `visit` each event from `from` until it breaks or the binlog ends, and returns that position.
    pub async fn scan(
        &self,
        from: &Place,
        mut visit: impl FnMut(&Event<'_>) -> Parsed<ControlFlow<()>>,
    ) -> Result<Position> {
        let (mut dump, mut events) = self.dump(from, Until::End).await?;
        loop {
            let step = match events.peek() {
                Ok(Next::Event(event)) => match visit(&event) {
                    Ok(ControlFlow::Break(())) => {
                        return Ok(Position { file: event.file.to_owned(), offset: event.start });
                    }
                    visited => visited.and_then(|_| events.consume()),
                },
                Ok(Next::Packet(packet)) => return dump.ending(packet, WAY_ON).map(|()| events.position().clone()),
                Ok(Next::NeedsBytes) => Ok(dump.fill(&mut events).await?),
                Err(why) => Err(why),
            };
            step.map_err(|why| Fault::stop(format!("{}: {why}", events.position()), WAY_ON))?;
        }
    }
}

/// The DDL that is logged after the place where erosa reads. A table that none of it changes is, at that place, as
/// the server has it now.
#[derive(Default)]
pub struct LaterDdl {
    found: Vec<(Position, DdlEffect)>,
    code: Vec<(Position, CodeChange)>,
    scanned_to: Option<Position>,
}

impl LaterDdl {
    /// Reads on to the binlog's end. Call it after reading the definitions in question.
    pub async fn catch_up(&mut self, source: &Source, from: &Place) -> Result<()> {
        let is_placed = from.server == source.identity;
        self.found.retain(|(position, _)| !is_placed || position.has_reached(&from.position));
        self.code.retain(|(position, _)| !is_placed || position.has_reached(&from.position));
        let from = match self.scanned_to.take().filter(|end| !is_placed || end.has_reached(&from.position)) {
            Some(position) => &Place { server: source.identity.clone(), position, ..Place::default() },
            None => from,
        };
        let lower_case_names = source.connection.server.lower_case_names;
        let mut transaction_start = 0;
        let note_ddl = |event: &Event<'_>| {
            if matches!(event.header.kind, kind::GTID | kind::ANONYMOUS_GTID | kind::TAGGED_GTID | kind::MARIADB_GTID) {
                transaction_start = event.start;
            } else if matches!(event.header.kind, kind::QUERY | kind::MARIADB_COMPRESSED_QUERY) {
                let query = Query::read(event)?;
                let here = || Position { file: event.file.to_owned(), offset: transaction_start };
                let (statement, settings) = query.parse(lower_case_names, false)?;
                match statement {
                    Statement::Ddl(ddl) if !matches!(ddl.effect, DdlEffect::TruncateTable(_)) && !ddl.if_not_exists => {
                        self.found.push((here(), ddl.effect));
                    }
                    Statement::Other => {
                        self.code.extend(CodeChange::of(&query.sql, &settings).map(|change| (here(), change)))
                    }
                    _ => {}
                }
            }
            Ok(ControlFlow::Continue(()))
        };
        self.scanned_to = Some(source.scan(from, note_ddl).await?);
        Ok(())
    }

    pub fn changes(&self, table: &TableName) -> bool {
        self.found.iter().any(|(_, effect)| effect.touches(table))
    }

    /// As [`Self::changes`], but for the rows of a CREATE TABLE … SELECT at `place`, which follow its CREATE.
    pub fn changes_rows_at(&self, table: &TableName, place: &Place) -> bool {
        let is_own = |at: &Position, effect: &DdlEffect| {
            *at == place.position && matches!(effect, DdlEffect::CreateTable { .. })
        };
        self.found.iter().any(|(at, effect)| effect.touches(table) && !is_own(at, effect))
    }

    pub fn effects(&self) -> impl Iterator<Item = &DdlEffect> {
        self.found.iter().map(|(_, effect)| effect)
    }

    pub fn code_changes(&self) -> impl Iterator<Item = &CodeChange> {
        self.code.iter().map(|(_, change)| change)
    }

    pub fn changes_database(&self, name: &str) -> bool {
        self.found.iter().any(|(_, effect)| effect.database() == Some(name))
    }

    /// Every table that it names, whether or not the server still has it.
    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.found.iter().flat_map(|(_, effect)| effect.tables())
    }
}
