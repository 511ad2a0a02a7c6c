//! One shard's batch, into the cluster's.

use std::sync::Arc;

use cdc_change::{BatchBuilder, Cursor, Damage, Ddl, Entry, Rows, SnapshotStep, TableName, TableSchema, Transaction};
use cdc_program::{Fault, Result};
use cdc_shard::{Handover, Spread, housekeeping_link, is_housekeeping};

use super::{
    ddl::{self, Timing},
    input::{Hold, Renamed},
    roster::Heeded,
    session::Session,
    snapshots::round_of,
    way_on,
};

/// What becomes of an entry that is not simply passed on or left out.
enum Turn {
    Passed,
    Held(Hold),
    Switched,
}

/// The shard's transaction, which is begun in the cluster's batch only once it has something for it.
#[derive(Default)]
struct Unbegun<'a> {
    transaction: Transaction<'a>,
    is_begun: bool,
}

impl Unbegun<'_> {
    #[inline]
    fn push(&mut self, batch: &mut BatchBuilder, entry: &Entry<'_>) {
        if !std::mem::replace(&mut self.is_begun, true) {
            batch.push(&Entry::Begin(self.transaction));
        }
        batch.push(entry);
    }
}

impl Session<'_> {
    /// Takes a member's batch up to its end or to a hold. True if the members have changed instead.
    pub(super) fn forward(&mut self, index: usize) -> Result<bool> {
        let batch = self.inputs[index].batch.clone().expect("the caller looked");
        let (header, from) = (batch.header(), self.cursor(index).offset);
        let damaged = |damage: Damage| Fault::stop(damage.to_string(), "run the same release of erosa everywhere");
        let (mut schemas, mut current) = (Vec::new(), Unbegun::default());
        for entry in batch.entries() {
            let (offset, entry) = entry.map_err(damaged)?;
            let renamed = |rows: &Rows<'_>| schemas.get(rows.schema as usize).ok_or(Damage::Malformed("schema number"));
            let (member, out) = (&self.state.roster.members[index], &mut self.outlet.batch);
            let is_business = member.counts() && !is_housekeeping(current.transaction.link);
            match entry {
                Entry::Schema(encoded) => schemas.push(self.rename(index, encoded).map_err(damaged)?),
                Entry::Begin(transaction) => current = Unbegun { transaction, is_begun: false },
                _ if offset < from => {}
                Entry::Rows(rows) if is_business => {
                    let table: &Arc<Option<Renamed>> = renamed(&rows).map_err(damaged)?;
                    if let Some(table) =
                        Option::as_ref(table).filter(|table| member.gives_copies || !table.is_everywhere)
                    {
                        let schema = out.schema(&table.encoded);
                        current.push(out, &Entry::Rows(Rows { schema, ..rows }));
                        self.state.open = Some(index);
                    }
                }
                Entry::Commit if self.state.open.take().is_some() => current.push(out, &Entry::Commit),
                Entry::Snapshot(id, SnapshotStep::Rows(rows)) => {
                    if let Some(table) = &**renamed(&rows).map_err(damaged)? {
                        self.state.snapshots.forward_rows(round_of(id, index), &member.shard, table, rows, out);
                    }
                }
                Entry::Rows(_) | Entry::Commit => {}
                Entry::Ddl(_) if !is_business => {}
                entry => {
                    let turn = self.consider(index, entry, &mut current)?;
                    if !matches!(turn, Turn::Passed) {
                        return Ok(self.stop_at(index, header.cursor_at(offset), turn));
                    }
                }
            }
        }
        self.state.roster.members[index].cursor = Some(header.end());
        self.inputs[index].batch = None;
        Ok(false)
    }

    fn stop_at(&mut self, index: usize, cursor: Cursor, turn: Turn) -> bool {
        let shard = &self.inputs[index].shard;
        let member = self.state.roster.members.iter_mut().find(|member| member.shard == *shard);
        member.into_iter().for_each(|member| member.cursor = Some(cursor));
        let Turn::Held(hold) = turn else { return true };
        self.inputs[index].hold = Some(hold);
        false
    }

    fn rename(&mut self, index: usize, encoded: &[u8]) -> Result<Arc<Option<Renamed>>, Damage> {
        let (input, cluster) = (&mut self.inputs[index], self.cluster);
        let rename = |schema: TableSchema| {
            let is_everywhere = cluster.layout.spread(&schema.name.table) == Some(&Spread::Everywhere);
            let name = TableName::new(&cluster.database, &schema.name.table);
            let is_covered = input.tables.covers(&schema.name);
            is_covered.then(|| Renamed {
                name: name.clone(),
                encoded: TableSchema { name, ..schema }.encode().into(),
                is_everywhere,
            })
        };
        input.schemas.get(encoded, rename)
    }

    fn consider(&mut self, index: usize, entry: Entry<'_>, current: &mut Unbegun<'_>) -> Result<Turn> {
        let may_pass = std::mem::take(&mut self.inputs[index].may_pass);
        let (input, member) = (&self.inputs[index], &self.state.roster.members[index]);
        let gap = match entry {
            Entry::Ddl(ddl) => return Ok(self.consider_ddl(index, &ddl, current)),
            Entry::Mark { note, .. } if current.transaction.link == housekeeping_link(self.name) => {
                return self.heed(index, note);
            }
            Entry::Snapshot(id, step) => {
                let id = round_of(id, index);
                let (snapshots, out) = (&mut self.state.snapshots, &mut self.outlet.batch);
                let waits = !may_pass && snapshots.waits_for_others(id, &step);
                if !waits {
                    snapshots.take_step(id, step, input, &self.cluster.database, out);
                }
                return Ok(if waits { Turn::Held(Hold::TableBegin) } else { Turn::Passed });
            }
            Entry::Gap(gap) => Some(gap),
            Entry::Captures(captured) => cdc_config::uncovered(&input.tables, &captured)
                .map(|lacking| format!("server `{}` does not capture `{lacking}` from here on", member.shard.server)),
            _ => None,
        };
        if let Some(gap) = gap.filter(|_| !member.has_left()) {
            self.outlet.batch.push(&Entry::Gap(gap));
            self.state.open = None;
        }
        Ok(Turn::Passed)
    }

    fn heed(&mut self, index: usize, note: &[u8]) -> Result<Turn> {
        let Some(note) = Handover::decode(note) else { return Ok(Turn::Passed) };
        let newer =
            |_| Fault::stop("a newer otter has resharded it", format!("upgrade erosa, or {}", way_on(self.name)));
        let heeded = self.state.roster.heed(index, note.map_err(newer)?);
        if !self.state.roster.is_settled() {
            self.state.snapshots.abandon_round();
        }
        Ok(match heeded {
            Heeded::Awaits(givers) => Turn::Held(Hold::Grant(givers)),
            Heeded::Switched => Turn::Switched,
            Heeded::Passed => {
                // It may be the release that they wait for.
                self.inputs
                    .iter_mut()
                    .for_each(|input| drop(input.hold.take_if(|hold| matches!(hold, Hold::Grant(_)))));
                Turn::Passed
            }
        })
    }

    fn consider_ddl(&mut self, index: usize, ddl: &Ddl, current: &mut Unbegun<'_>) -> Turn {
        let Some((ddl, timing)) = ddl::adopt(ddl, self.cluster, &self.inputs[index].database) else {
            return Turn::Passed;
        };
        let (state, members) = (&mut self.state, 0..self.inputs.len());
        let member = &state.roster.members[index];
        let is_published = match timing {
            Timing::WithCopies => member.gives_copies,
            Timing::First(statement) => state.repeats.is_first(statement, &member.shard, state.roster.shards()),
            Timing::Last(statement) => {
                let hold = Hold::Statement(statement);
                let others: Vec<_> =
                    members.filter(|&other| other != index && !state.roster.members[other].has_left()).collect();
                if others.iter().any(|&other| self.inputs[other].hold.as_ref() != Some(&hold)) {
                    return Turn::Held(hold);
                }
                // They move past it in the same batch.
                for other in others {
                    let (input, cursor) = (&mut self.inputs[other], &mut state.roster.members[other].cursor);
                    let header = input.batch.as_ref().expect("it is held in one").header();
                    (*cursor, input.hold) = (cursor.map(|at| header.cursor_at(at.offset + 1)), None);
                }
                state.snapshots.note_moved(&ddl.effect);
                true
            }
        };
        if is_published {
            current.push(&mut self.outlet.batch, &Entry::Ddl(Box::new(ddl)));
            state.open = Some(index);
        }
        Turn::Passed
    }
}
