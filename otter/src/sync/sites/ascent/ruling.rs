//! Settles a docket with its rows locked: the writes that apply, the log of the others, and the notes that go down.

use cdc_change::{Cursor, Row, TableName, TableSchema};
use cdc_config::Hop;
use cdc_program::Fault;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::{Ascent, docket::Docket};
use crate::{
    apply::{Failure, Statement, run_statements},
    sync::sites::{
        Note, Standing,
        conflicts::Loss,
        judge::{Kind, Round, Verdict},
        note::{Question, rows_in},
        site_table::{NOTE_BYTES, SiteTable},
        unseen::RowId,
        watch::HEARTBEAT_WITHIN,
    },
    target::{brief, marks::NoteLane},
};

const DISPLACEMENTS_MAX: u32 = 20;

/// The high site's versions of some rows.
pub type Kept<'a> = HashMap<RowId, (&'a TableSchema, Row<'a>)>;
/// Packed keys, by table.
type Keys<'a> = IndexMap<&'a TableName, (&'a SiteTable, Vec<u8>)>;

/// Each key is a claim and one of its sides. Those that find no row at the high site are left out.
fn keys_of<'a>(docket: &'a Docket<'_>, keys: impl Iterator<Item = (usize, usize)>) -> Keys<'a> {
    let mut tables = Keys::new();
    for (index, side) in keys {
        let Some(table) = docket.table(index) else { continue };
        let (_, packed) = tables.entry(&table.target.name).or_insert((table, Vec::new()));
        table.write_key(&docket.cases[index].run.schema, docket.row(index, side), packed);
    }
    tables
}

fn locking(docket: &Docket<'_>, keys: impl Iterator<Item = (usize, usize)>) -> Result<Vec<Statement>, Failure> {
    let tables = keys_of(docket, keys).into_values().map(|(table, keys)| table.locking(&keys));
    Ok(tables.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

fn sides(docket: &Docket<'_>, index: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
    (0..docket.cases[index].keyed_rows().count()).map(move |side| (index, side))
}

impl Ascent<'_> {
    /// Commits a mark at `end`. True if there was a conflict.
    pub(super) async fn rule(&mut self, docket: &Docket<'_>, end: Cursor) -> Result<bool, Failure> {
        self.lock(docket, end).await?;
        self.heart.beat(&docket.epochs, HEARTBEAT_WITHIN).await?;
        let knowledge = self.heart.knowledge.clone();
        let claims = docket.claims_for_ruling(&knowledge.unseen());
        let mut round = Round::new(&claims);
        while let Some(offered) = { round.offer(&knowledge.unseen())? } {
            let group = self.group(docket, offered.filter(|&index| round.verdicts[index] == Verdict::Applies))?;
            let mut statements = group.into_statements()?;
            statements.splice(..0, (!statements.is_empty()).then(|| "SAVEPOINT offer".into()));
            match run_statements(&mut self.connection, statements).await {
                Ok(()) => round.accept(),
                Err(failure) if failure.is_conflict => {
                    self.connection.execute("ROLLBACK TO offer").await?;
                    round.refuse(&knowledge.unseen(), failure.fault.error)?;
                }
                Err(failure) => return Err(failure),
            }
        }

        let mut read = Vec::new();
        for (table, keys) in keys_of(docket, round.rows_to_read()).into_values() {
            read.push((table, table.read(&mut self.connection, &keys).await?));
        }
        let rows: Vec<_> =
            read.iter().flat_map(|(table, rows)| rows_in(rows).map(|row| (table.schema(), row))).collect();
        let kept: Kept = self.identify(&rows).await?.into_iter().zip(rows.iter().copied()).collect();

        self.count_displacements(docket, &round)?;
        let mut statements = self.record(docket, &round, &kept);
        statements.extend(self.state.take_statements(&self.marks));
        run_statements(&mut self.connection, statements).await?;
        self.connection.execute(brief::COMMIT).await?;
        self.losses.inc_by(round.verdicts.iter().filter(|verdict| matches!(verdict, Verdict::Loses(_))).count() as u64);
        Ok(!round.is_plain())
    }

    /// Locks the rows of a plain round's deferred changes, which no write of it does.
    pub(super) fn lock_deferred(docket: &Docket<'_>, round: &Round<'_>) -> Result<Vec<Statement>, Failure> {
        let deferred = docket.writes().filter(|&index| round.verdicts[index] == Verdict::Deferred);
        locking(docket, deferred.flat_map(|index| sides(docket, index)))
    }

    /// All that a round has to write besides the users' rows.
    pub(super) fn record(&mut self, docket: &Docket<'_>, round: &Round<'_>, kept: &Kept<'_>) -> Vec<Statement> {
        let mut statements = self.log_losses(docket, round, kept);
        // A question goes first, or its answer could be a realigned row and pass for the write that it was about.
        let notes = [questions(docket, round), realignments(docket, round, kept), self.copies(docket, round)].concat();
        statements.extend(notes.iter().map(|note| self.marks.note(NoteLane::Transaction, note)));
        statements.extend(docket.skipped().map(|(offset, event)| self.marks.keep_skipped(offset, event)));
        statements
    }

    /// Only a write of the low site's can displace a row. If it goes on without one, the low site takes two of the high
    /// site's rows for one.
    fn count_displacements(&mut self, docket: &Docket<'_>, round: &Round<'_>) -> Result<(), Fault> {
        for (row, &(index, _)) in round.realigned.iter().filter(|(_, (index, _))| !docket.is_write(*index)) {
            let count = self.displacements.entry(*row).or_default();
            *count += 1;
            if *count > DISPLACEMENTS_MAX {
                let (schema, Hop { from, to, sync, .. }) = (&docket.cases[index].run.schema, self.hop);
                let key = cdc_format::describe_row(schema, docket.row(index, 0), true);
                return Err(Fault::stop(
                    format!("{} at `{from}` has no room for the row {key} of `{to}` beside another", schema.name),
                    format!(
                        "its unique keys or collations differ there; run `otter recopy {sync} --tables {}`",
                        schema.name
                    ),
                ));
            }
        }
        Ok(())
    }

    async fn lock(&mut self, docket: &Docket<'_>, end: Cursor) -> Result<(), Failure> {
        let mut wanted = Vec::new();
        for (index, claim) in docket.claims.iter().enumerate() {
            // Most removals were asked for, and that is known without a lock.
            if docket.is_write(index) || !self.heart.knowledge.unseen().is_on_its_way(claim.rows[0], claim.seen)? {
                wanted.extend(sides(docket, index));
            }
        }

        let mut statements = brief::begin(true);
        statements.push(self.marks.mark_from(0, Some(end), docket.origin(docket.writes())));
        statements.extend(locking(docket, wanted.into_iter())?);
        run_statements(&mut self.connection, statements).await
    }

    /// A deferred change waits in the log too, until its answer applies.
    fn log_losses(&self, docket: &Docket<'_>, round: &Round<'_>, kept: &Kept<'_>) -> Vec<Statement> {
        let (mut losses, mut answered, mut unanswered) =
            (Vec::new(), [Vec::new(), Vec::new()], HashSet::<u64>::default());
        for (index, (case, verdict)) in docket.cases.iter().zip(&round.verdicts).enumerate() {
            let reason = match (verdict, docket.answers.get(&index)) {
                (Verdict::Applies, Some(offsets)) => {
                    let is_doubted = case.change.after().is_none()
                        && case.question().is_some_and(|question| question.doubts_absence);
                    answered[usize::from(is_doubted)].extend(offsets);
                    continue;
                }
                (_, Some(offsets)) => {
                    unanswered.extend(offsets);
                    continue;
                }
                (Verdict::Applies | Verdict::Passes, None) => continue,
                (Verdict::Deferred, None) => None,
                (Verdict::Loses(reason), None) => Some(reason),
            };
            losses.push(Loss {
                offset: case.offset,
                provenance: case.run.provenance,
                schema: &case.run.schema,
                change: case.change,
                kept: docket.claims[index].rows.iter().find_map(|row| kept.get(row).copied()),
                reason,
            });
        }
        let mut statements = self.log.keep(&losses);
        for (mut offsets, only_deletes) in answered.into_iter().zip([false, true]) {
            offsets.retain(|offset: &u64| !unanswered.contains(offset));
            statements.extend(self.log.withdraw(&offsets, only_deletes));
        }
        statements
    }

    /// Asks for a copy of each table where a row that should be realigned cannot be found by its key.
    fn copies(&mut self, docket: &Docket<'_>, round: &Round<'_>) -> Vec<Vec<u8>> {
        let (unseen, mut notes) = (self.heart.knowledge.unseen(), Vec::new());
        for &(index, _) in round.realigned.values() {
            let run = docket.cases[index].run;
            let (mut home, mut since) = (run.schema.name.clone(), run.seen);
            while let Some((end, to)) = unseen.table(&home).moved.filter(|(end, _)| *end > since) {
                (home, since) = (to, end);
            }
            let has_other_key = docket.fit(index).table.is_some() && docket.table(index).is_none();
            let is_lost = since > run.seen || has_other_key;
            if is_lost
                && run.standing != Standing::Doomed
                && self.wanted_copies.insert((home.clone(), unseen.epoch(&home)))
            {
                notes.push(Note::WantsCopy(home).encode());
            }
        }
        notes
    }
}

/// The rows of one table that are to be asked for.
#[derive(Default)]
struct Asking {
    keys: Vec<u8>,
    offsets: Vec<u64>,
    answer_bytes: usize,
    refusals: u8,
    doubts_absence: bool,
}

fn questions(docket: &Docket<'_>, round: &Round<'_>) -> Vec<Vec<u8>> {
    let (mut notes, mut open) = (Vec::new(), IndexMap::<&TableName, (&SiteTable, Asking)>::new());
    let ask = |(table, Asking { keys, offsets, refusals, doubts_absence, .. }): (&SiteTable, Asking)| {
        Note::Asks(Question { schema: &table.encoded, keys: &keys, offsets, refusals, doubts_absence }).encode()
    };
    for index in (0..docket.cases.len()).filter(|&index| round.verdicts[index] == Verdict::Deferred) {
        let (case, table) = (&docket.cases[index], docket.table(index).expect("it would be void"));
        let (_, asking) = open.entry(&table.target.name).or_insert((table, Asking::default()));
        for row in case.keyed_rows() {
            for offset in docket.answers.get(&index).map_or(&[case.offset][..], Vec::as_slice) {
                table.write_key(&case.run.schema, row, &mut asking.keys);
                asking.offsets.push(*offset);
            }
            asking.answer_bytes += row.size_bytes();
        }
        asking.doubts_absence |= docket.fit(index).events.thinned > case.run.seen;
        if let Some(earlier) = case.question() {
            let was_refused = docket.claims[index].kind == Kind::Write;
            asking.refusals = asking.refusals.max(earlier.refusals + u8::from(was_refused));
            asking.doubts_absence |= earlier.doubts_absence;
        }
        if asking.answer_bytes >= NOTE_BYTES {
            notes.extend(open.swap_remove(&table.target.name).map(ask));
        }
    }
    notes.extend(open.into_values().map(ask));
    notes
}

fn realignments(docket: &Docket<'_>, round: &Round<'_>, kept: &Kept<'_>) -> Vec<Vec<u8>> {
    let mut tables = IndexMap::<&TableName, (&SiteTable, Vec<u8>, Vec<u8>)>::new();
    for (row, &(index, side)) in &round.realigned {
        let Some(table) = docket.table(index) else { continue };
        let (_, absent, present) = tables.entry(&table.target.name).or_insert((table, Vec::new(), Vec::new()));
        match kept.get(row) {
            Some((_, version)) => version.write(present),
            None => table.write_key(&docket.cases[index].run.schema, docket.row(index, side), absent),
        }
    }
    tables.into_values().flat_map(|(table, absent, present)| table.realignments(&absent, &present)).collect()
}
