//! Settles a docket with its rows locked: the writes that apply, the log of the others, and the notes that go down.

use cdc_change::{Cursor, Row, TableName};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::{Ascent, docket::Docket};
use crate::{
    apply::{Failure, Statement, run_statements},
    sync::sites::{
        Note, Standing,
        conflicts::Loss,
        judge::{Round, Verdict},
        note::{Question, rows_in},
        site_table::{NOTE_BYTES, SiteTable},
        unseen::RowId,
        watch::HEARTBEAT_WITHIN,
    },
    target::{brief, marks::NoteLane},
};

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

fn sides(docket: &Docket<'_>, index: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
    let has_two = docket.cases[index].change.alters(&docket.cases[index].run.schema.key);
    (0..=usize::from(has_two)).map(move |side| (index, side))
}

impl Ascent<'_> {
    /// Commits a mark at `end`. True if there was a conflict.
    pub(super) async fn rule(&mut self, docket: &Docket<'_>, end: Cursor) -> Result<bool, Failure> {
        self.lock(docket, end).await?;
        self.heart.beat(&docket.epochs, HEARTBEAT_WITHIN).await?;
        let mut round = Round::new(&docket.claims);
        let knowledge = self.heart.knowledge.clone();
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
        let kept: HashMap<_, _> =
            self.identify(&rows).await?.into_iter().zip(rows.iter().map(|(_, row)| *row)).collect();

        let mut statements = self.log_losses(docket, &round, &kept)?;
        // A question goes first, or its answer could be a realigned row and pass for the write that it was about.
        let notes =
            [questions(docket, &round), realignments(docket, &round, &kept), self.copies(docket, &round)].concat();
        statements.extend(notes.iter().map(|note| self.marks.note(NoteLane::Transaction, note)));
        statements.extend(docket.skipped().map(|(offset, event)| self.marks.keep_skipped(offset, event)));
        statements.extend(self.state.take_statements(&self.marks));
        run_statements(&mut self.connection, statements).await?;
        self.connection.execute(brief::COMMIT).await?;
        Ok(!round.is_plain())
    }

    async fn lock(&mut self, docket: &Docket<'_>, end: Cursor) -> Result<(), Failure> {
        let mut wanted = Vec::new();
        for (index, claim) in docket.claims.iter().enumerate() {
            // Most removals were asked for, and that is known without a lock.
            if docket.is_write(index) || !self.heart.knowledge.unseen().is_on_its_way(claim.rows[0], claim.seen)? {
                wanted.extend(sides(docket, index));
            }
        }
        let mut sites = (0..docket.cases.len())
            .filter(|&index| docket.is_write(index))
            .map(|index| docket.cases[index].run.provenance.site);
        let origin = sites.next().filter(|first| sites.all(|site| site == *first));
        let mut statements = brief::begin(true);
        statements.push(self.marks.mark_from(0, Some(end), origin));
        for (table, keys) in keys_of(docket, wanted.into_iter()).into_values() {
            statements.extend(table.locking(&keys)?);
        }
        run_statements(&mut self.connection, statements).await
    }

    /// A deferred change waits in the log too, until its answer applies.
    fn log_losses(
        &self,
        docket: &Docket<'_>,
        round: &Round<'_>,
        kept: &HashMap<RowId, Row<'_>>,
    ) -> Result<Vec<Statement>, Failure> {
        let (mut losses, mut answered, mut unanswered) = (Vec::new(), Vec::new(), HashSet::<u64>::default());
        for (index, (case, verdict)) in docket.cases.iter().zip(&round.verdicts).enumerate() {
            let reason = match (verdict, docket.answers.get(&index)) {
                (Verdict::Applies, Some(offsets)) => {
                    answered.extend(offsets);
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
                table: docket.fit(index).table.as_deref(),
                kept: docket.claims[index].rows.iter().find_map(|row| kept.get(row).copied()),
                reason,
            });
        }
        answered.retain(|offset: &u64| !unanswered.contains(offset));
        let mut statements = self.log.keep(&losses)?;
        statements.extend(self.log.withdraw(&answered));
        Ok(statements)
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

fn questions(docket: &Docket<'_>, round: &Round<'_>) -> Vec<Vec<u8>> {
    let mut notes = Vec::new();
    let mut open = IndexMap::<&TableName, (&SiteTable, Vec<u8>, Vec<u64>, usize)>::new();
    let ask = |(table, keys, offsets, _): (&SiteTable, Vec<u8>, _, _)| {
        Note::Asks(Question { schema: &table.encoded, keys: &keys, offsets }).encode()
    };
    for index in (0..docket.cases.len()).filter(|&index| round.verdicts[index] == Verdict::Deferred) {
        let (case, table) = (&docket.cases[index], docket.table(index).expect("it would be void"));
        let (_, keys, offsets, answer_bytes) =
            open.entry(&table.target.name).or_insert((table, Vec::new(), Vec::new(), 0));
        for (_, side) in sides(docket, index) {
            for offset in docket.answers.get(&index).map_or(&[case.offset][..], Vec::as_slice) {
                table.write_key(&case.run.schema, docket.row(index, side), keys);
                offsets.push(*offset);
            }
            *answer_bytes += docket.row(index, side).size_bytes();
        }
        if *answer_bytes >= NOTE_BYTES {
            notes.extend(open.swap_remove(&table.target.name).map(ask));
        }
    }
    notes.extend(open.into_values().map(ask));
    notes
}

fn realignments(docket: &Docket<'_>, round: &Round<'_>, kept: &HashMap<RowId, Row<'_>>) -> Vec<Vec<u8>> {
    let mut tables = IndexMap::<&TableName, (&SiteTable, Vec<u8>, Vec<u8>)>::new();
    for (row, &(index, side)) in &round.realigned {
        let Some(table) = docket.table(index) else { continue };
        let (_, absent, present) = tables.entry(&table.target.name).or_insert((table, Vec::new(), Vec::new()));
        match kept.get(row) {
            Some(version) => version.write(present),
            None => table.write_key(&docket.cases[index].run.schema, docket.row(index, side), absent),
        }
    }
    tables.into_values().flat_map(|(table, absent, present)| table.realignments(&absent, &present)).collect()
}
