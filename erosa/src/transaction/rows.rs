//! Table maps and row events, into the transaction's spool.

use std::sync::Arc;

use cdc_change::Rows;

use super::{Assembler, Current, Obstacle, Spool, marks};
use crate::{
    binlog::{Parsed, Unreadable, event::kind, rows::RowsEvent, stream::Event, table_map::split_id},
    schema::{Captured, Unbound, versions},
    value::Scratch,
};

impl Assembler {
    #[inline]
    pub(super) fn rows(&mut self, event: &Event<'_>) -> Result<(), Obstacle> {
        let (rows, current) = (RowsEvent::read(event)?, &mut self.current);
        if rows.is_none() && !matches!(event.header.kind, kind::TABLE_MAP | kind::XID | kind::XA_PREPARE) {
            return match event.header.kind {
                _ if event.header.is_ignorable() => Ok(()),
                kind::MARIADB_START_ENCRYPTION => {
                    Err(Unreadable::Unsupported("an encrypted file, only its server".into()).into())
                }
                other => Err(Unreadable::Unsupported(format!("events of type {other}")).into()),
            };
        }
        if !self.is_open {
            return Err(Obstacle::malformed("place: it is outside any transaction, as when reading starts inside one"));
        }
        if current.is_replayed && (!current.is_xa || current.obstacle.is_some()) {
            return Ok(());
        }
        let Some(rows) = rows else {
            let (id, map) = split_id(event.body)?;
            let table = match marks::bind(map, event.format.mariadb)? {
                None => self.history.bind(map, event.format.mariadb)?,
                marks => marks,
            };
            current.maps.push((id, table));
            return Ok(());
        };
        let ends_statement = rows.ends_statement;
        match current.maps.iter().rfind(|(id, _)| *id == rows.table_id) {
            Some((_, Some(table))) => {
                let Current { spool, author, .. } = current;
                let decoded = match table.is_versioned {
                    true => add_current_rows(spool, rows, table, &mut self.scratch),
                    false => spool.add_rows(table, rows.op, rows.cascades, |out| match marks::are_in(table) {
                        true => author.take_marks(rows, table, &mut self.scratch, out),
                        false => rows.decode(&table.readers, &mut self.scratch, out),
                    }),
                };
                decoded.map_err(|why| match why {
                    Unreadable::UnknownMember => Unbound::Unknown(table.schema.name.clone(), why.to_string()),
                    why => why.into(),
                })?;
                spool.spill_if_large().map_err(Obstacle::spool)?;
            }
            Some((_, None)) => {}
            None if rows.only_ends_statement() => {}
            None => return Err(Obstacle::malformed("table id: no table map has it")),
        }
        if ends_statement {
            current.maps.clear();
        }
        Ok(())
    }
}

fn add_current_rows(
    spool: &mut Spool,
    rows: RowsEvent<'_>,
    table: &Arc<Captured>,
    scratch: &mut Scratch,
) -> Parsed<()> {
    let (op, cascades, mut bytes) = (rows.op, rows.cascades, Vec::new());
    let count = rows.decode(&table.readers, scratch, &mut bytes)?;
    let decoded = Rows { schema: 0, op, cascades, count, bytes: &bytes };
    versions::current_changes(decoded, table.schema.columns.len()).try_for_each(|(op, change)| {
        spool.add_rows(table, op, cascades, |out| {
            out.extend(change);
            Ok(1)
        })
    })
}
