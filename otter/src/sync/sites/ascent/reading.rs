//! Reads the low site's topic: its own writes, and what the downward hop did between them.

use std::sync::Arc;

use cdc_change::{Cursor, Ddl, DdlEffect, Entry, Op, Rows, TableSchema, Transaction};
use cdc_program::{Fault, Result};

use super::Ascent;
use crate::{
    apply::Failure,
    sync::{
        intake::Stretch,
        rows::schema_of,
        schema_change::{moves, shown},
        sites::{
            Note, Standing,
            note::{Provenance, Question, Versions},
        },
    },
};

/// Rows of one table, and all that was so when they were written.
pub struct Run<'a> {
    pub schema: Arc<TableSchema>,
    pub body: Body<'a>,
    pub offset: u64,
    pub seen: u64,
    pub standing: Standing,
    pub provenance: Provenance<'a>,
    /// Numbers the transactions of a stretch.
    pub transaction: u64,
    pub is_rejected: bool,
}

pub enum Body<'a> {
    Writes(Rows<'a>),
    /// The downward hop's.
    Echo(Rows<'a>),
    Answer(Box<(Question<'a>, Versions<'a>)>),
}

#[derive(Default)]
pub struct Reading<'a> {
    pub runs: Vec<Run<'a>>,
    /// The offset and the record of each event without rows that an operator has left out.
    pub skipped: Vec<(u64, String)>,
    /// An event that stops the hop, and the place before it.
    pub obstacle: Option<(Cursor, Failure)>,
}

impl Ascent<'_> {
    pub(super) fn read<'s>(&mut self, stretch: &'s Stretch) -> Result<Reading<'s>, Failure> {
        let down = self.hop.reverse().expect("it is a hop between sites").name;
        let (mut reading, mut number) = (Reading::default(), 0);
        let (mut begin, mut relayed) = (Transaction::default(), None);
        for batch in &stretch.batches {
            let mut schemas = Vec::new();
            for entry in stretch.entries(batch) {
                let (offset, entry) = entry?;
                let (is_echo, memory) = (begin.link == down, &mut self.state.memory);
                let (schema, body) = match entry {
                    Entry::Schema(encoded) => {
                        schemas.push(self.schemas.get(encoded, |schema| schema)?);
                        continue;
                    }
                    Entry::Begin(transaction) => {
                        begin = transaction;
                        continue;
                    }
                    Entry::Commit => {
                        let arrived = memory.arriving.take();
                        memory.see(arrived);
                        (number, relayed, memory.is_rejecting) = (number + 1, None, false);
                        continue;
                    }
                    Entry::Rows(rows) if is_echo && rows.op == Op::Insert => continue,
                    Entry::Rows(rows) => (
                        schema_of(&schemas, rows)?.clone(),
                        if is_echo { Body::Echo(rows) } else { Body::Writes(rows) },
                    ),
                    Entry::Mark { applied, note } => {
                        if is_echo && applied.is_some() {
                            // Its DDL is over, and a server gives that number to another connection after a restart.
                            (memory.arriving, memory.ddl_thread) = (applied, None);
                        }
                        match Note::decode(note)? {
                            Some(Note::Begins(provenance)) => {
                                (number, relayed, memory.is_rejecting) = (number + 1, Some(provenance), false);
                                continue;
                            }
                            Some(Note::Answers(question, versions)) if is_echo => {
                                // Its transaction writes nothing, so its mark counts at once.
                                memory.see(memory.arriving);
                                (
                                    self.schemas.get(versions.schema, |schema| schema)?,
                                    Body::Answer(Box::new((question, versions))),
                                )
                            }
                            note => {
                                note.into_iter().filter(|_| is_echo).for_each(|note| self.remember(note));
                                continue;
                            }
                        }
                    }
                    entry => match self.check_event(&entry, begin.thread_id) {
                        Ok(()) => continue,
                        Err((_, record)) if self.skip.contains(&offset) => {
                            reading.skipped.push((offset, record.to_string()));
                            continue;
                        }
                        Err((fault, _)) => {
                            let failure = Failure { offset: Some(offset), ..fault.into() };
                            return Ok(Reading {
                                obstacle: Some((batch.header().cursor_at(offset), failure)),
                                ..reading
                            });
                        }
                    },
                };
                let standing = self.state.standings.get(&schema.name).filter(|_| self.hop.tables.covers(&schema.name));
                let Transaction { origin: site, gtid, file, position, time_us, .. } = begin;
                let memory = &self.state.memory;
                reading.runs.extend(standing.map(|&standing| Run {
                    schema,
                    body,
                    offset,
                    seen: memory.seen.offset,
                    standing,
                    provenance: relayed.unwrap_or(Provenance { site, gtid, file, position, time_us }),
                    transaction: number,
                    is_rejected: memory.is_rejecting,
                }));
            }
        }
        Ok(reading)
    }

    fn remember(&mut self, note: Note<'_>) {
        match note {
            Note::Stands(name, standing) => self.state.set(&name, standing),
            Note::HasPlanned => self.state.memory.has_planned = true,
            Note::RunsDdl { thread } => self.state.memory.ddl_thread = Some(thread),
            Note::RunsEvent { end } => self.state.memory.ddl_end = Some(end),
            _ => {}
        }
    }

    /// Fails with why the hop cannot go past an event, and with the record to keep if it is skipped.
    fn check_event(&mut self, entry: &Entry<'_>, thread: u32) -> Result<(), (Fault, serde_json::Value)> {
        let (sync, site) = (&self.hop.sync, &self.hop.from);
        let gap = |reason: String| {
            let fix = format!("run `otter recopy {sync}`, which discards the writes of `{site}` that have not come up");
            Err((Fault::stop(&*reason, fix), serde_json::json!({"op": "gap", "reason": reason})))
        };
        match entry {
            Entry::Ddl(ddl) if self.state.memory.ddl_thread == Some(thread) => self.follow_own(ddl),
            Entry::Ddl(ddl) if self.is_forbidden(&ddl.effect) => {
                let (first, sql) = (&self.hop.sites[0], ddl.text());
                let error = format!("`{}` ran at `{site}`, and DDL flows only down from `{first}`", shown(ddl));
                let fix = format!(
                    "undo it at `{site}`, run `otter skip {sync}` until this link goes on, and then run it at `{first}`; \
                     if it removed rows, run `otter recopy {sync} --tables` for its tables after the skip"
                );
                return Err((
                    Fault::stop(error, fix),
                    serde_json::json!({"op": "ddl", "db": ddl.database, "sql": sql}),
                ));
            }
            Entry::Gap(reason) if self.state.memory.has_planned => return gap(reason.clone()),
            Entry::Captures(captured) => {
                let mut synced = self.state.standings.keys().filter(|name| self.hop.tables.covers(name));
                if let Some(name) = synced.find(|name| !captured.covers(name)) {
                    return gap(format!("erosa has stopped capturing {name} at `{site}`"));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Users can write to a table as soon as otter's DDL has run, before the mark that says so.
    fn follow_own(&mut self, ddl: &Ddl) {
        self.state.memory.see(self.state.memory.ddl_end);
        for (name, from) in moves(&ddl.effect) {
            let is_new = from.is_some_and(|from| from != name) || matches!(ddl.effect, DdlEffect::CreateTable { .. });
            if is_new && self.hop.tables.covers(name) && !self.state.standings.contains_key(name) {
                self.state.set(name, Some(Standing::Live));
            }
        }
    }

    fn is_forbidden(&self, effect: &DdlEffect) -> bool {
        let is_covered = |name| self.hop.tables.covers(name);
        let is_synced = |name| {
            is_covered(name) && self.state.standings.get(name).is_some_and(|standing| *standing != Standing::Doomed)
        };
        let would_stray =
            |name| self.state.memory.has_planned && is_covered(name) && !self.state.standings.contains_key(name);
        match effect {
            // For a table that exists, it is an IF NOT EXISTS that did nothing.
            DdlEffect::CreateTable { table, .. } => would_stray(table),
            DdlEffect::DropDatabase(_) => {
                self.state.standings.keys().any(|name| effect.touches(name) && is_synced(name))
            }
            _ => moves(effect)
                .into_iter()
                .any(|(name, from)| is_synced(name) || (from.is_some_and(|from| from != name) && would_stray(name))),
        }
    }
}
