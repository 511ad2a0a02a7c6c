//! Turns runs of rows into claims for the judge, and claims that apply into statements.

use std::sync::Arc;

use cdc_change::{Row, RowChange, TableName, TableSchema};
use cdc_config::ConflictUnit;
use cdc_program::{Fault, Result};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use super::{
    Ascent, PATIENCE,
    reading::{Body, Run},
};
use crate::{
    apply::{Failure, Group, Manner},
    sync::{
        rows::{keyed_rows, record, sole_origin},
        sites::{
            Note, Standing, check_whole,
            judge::{Claim, Kind},
            note::{Question, Versions, rows_in},
            site_table::SiteTable,
            unseen::{RowId, TableEvents, Unseen},
        },
    },
    target::check_no_trigger,
};

/// Two answers that are each in a true conflict would otherwise wait for each other for ever.
const REFUSALS_MAX: u8 = 3;

/// How the rows of one of the low site's definitions fit the high site's table.
pub struct Fit {
    /// `None` if the high site has no such table.
    pub table: Option<Arc<SiteTable>>,
    takes_rows: bool,
    takes_keys: bool,
    pub events: TableEvents,
}

/// What a claim is about.
pub struct Case<'a> {
    pub run: &'a Run<'a>,
    pub change: RowChange<'a>,
    pub offset: u64,
    fit: usize,
}

impl<'a> Case<'a> {
    pub fn keyed_rows(&self) -> impl Iterator<Item = Row<'a>> + use<'a> {
        keyed_rows(self.change, &self.run.schema.key)
    }

    /// The question that it answers.
    pub fn question(&self) -> Option<&Question<'a>> {
        if let Body::Answer(answer) = &self.run.body { Some(&answer.0) } else { None }
    }

    fn may_wait(&self) -> bool {
        self.question().is_none_or(|question| question.refusals < REFUSALS_MAX)
    }
}

#[derive(Default)]
pub struct Docket<'a> {
    pub claims: Vec<Claim>,
    pub cases: Vec<Case<'a>>,
    /// For each claim that is an answer, the offsets of the deferred changes that it stands for.
    pub answers: HashMap<usize, Vec<u64>>,
    /// The verdicts hold only while each table has this epoch.
    pub epochs: Vec<(TableName, u64)>,
    /// By the address of the low site's schema.
    fits: IndexMap<usize, Fit, foldhash::fast::RandomState>,
    skipped: Vec<(u64, String)>,
}

impl<'a> Docket<'a> {
    /// The claims, given the rows that earlier dockets have deferred. The last of those is known only after a heartbeat.
    pub fn claims_for_ruling(&self, unseen: &Unseen) -> Vec<Claim> {
        let asked_of = |fit: &Fit| fit.table.as_ref().map_or(0, |table| unseen.table(&table.target.name).asked);
        let asked = Vec::from_iter(self.fits.values().map(asked_of));
        let claim = |(claim, case): (&Claim, &Case)| {
            let has_open_questions = asked[case.fit] > claim.seen && case.may_wait();
            Claim { may_meet_old_rows: claim.may_meet_old_rows || has_open_questions, ..*claim }
        };
        self.claims.iter().zip(&self.cases).map(claim).collect()
    }

    pub fn is_write(&self, index: usize) -> bool {
        self.claims[index].kind != Kind::Removal
    }

    pub fn writes(&self) -> impl Iterator<Item = usize> {
        (0..self.claims.len()).filter(|&index| self.is_write(index))
    }

    pub fn origin(&self, claims: impl Iterator<Item = usize>) -> Option<&'a str> {
        sole_origin(claims.map(|index| self.cases[index].run.provenance.site))
    }

    pub fn has_writes(&self) -> bool {
        self.writes().next().is_some()
    }

    pub fn has_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    pub fn skipped(&self) -> impl Iterator<Item = (u64, &str)> {
        self.skipped.iter().map(|(offset, event)| (*offset, &**event))
    }

    pub fn fit(&self, index: usize) -> &Fit {
        &self.fits[self.cases[index].fit]
    }

    /// The high site's table, if the claim's keys find its rows there.
    pub fn table(&self, index: usize) -> Option<&SiteTable> {
        self.fit(index).table.as_deref().filter(|_| self.fit(index).takes_keys)
    }

    /// The row that has the claim's key from before the change, on side 0, or from after it.
    pub fn row(&self, index: usize, side: usize) -> Row<'a> {
        self.cases[index].keyed_rows().take(side + 1).last().expect("a change has a row")
    }
}

impl Ascent<'_> {
    pub(super) async fn docket<'a>(
        &mut self,
        runs: &'a [Run<'a>],
        skipped: Vec<(u64, String)>,
    ) -> Result<Docket<'a>, Failure> {
        let mut docket = Docket { skipped, ..Docket::default() };
        for run in runs {
            let rows = match &run.body {
                Body::Answer(answer) => {
                    let fit = self.fit(&mut docket, run).await?;
                    Box::pin(self.add_answer(&mut docket, run, fit, &answer.0, answer.1)).await?;
                    continue;
                }
                Body::Writes(rows) | Body::Echo(rows) => *rows,
            };
            let is_echo = matches!(run.body, Body::Echo(_));
            if run.standing == Standing::Filling && !is_echo {
                Box::pin(self.wait_for_copy(run)).await?;
            }
            let fit = self.fit(&mut docket, run).await?;
            let whole_for = docket.fits[fit].table.clone().filter(|_| docket.fits[fit].takes_rows && !is_echo);
            for (offset, change) in (run.offset..).zip(rows.changes()) {
                let change = match change? {
                    change @ RowChange::Update { .. } if is_echo && !change.alters(&run.schema.key) => continue,
                    RowChange::Update { before, .. } if is_echo => RowChange::Delete { before },
                    change if self.skip.contains(&offset) => {
                        docket.skipped.push((offset, record(&run.schema, change)));
                        continue;
                    }
                    change => change,
                };
                let is_whole =
                    whole_for.as_ref().map_or(Ok(()), |table| check_whole(&table.target, change, &self.hop.sync));
                is_whole.map_err(|fault| Failure { offset: Some(offset), ..fault.into() })?;
                docket.cases.push(Case { run, change, offset, fit });
            }
        }
        self.make_claims(&mut docket).await?;
        Ok(docket)
    }

    async fn make_claims(&self, docket: &mut Docket<'_>) -> Result<(), Failure> {
        let rows = docket.cases.iter().flat_map(|case| case.keyed_rows().map(|row| (&*case.run.schema, row)));
        let mut ids = self.identify(&rows.collect::<Vec<_>>()).await?.into_iter();
        let (mut unit, mut transaction, mut deferring) = (0, None, HashSet::default());
        for case in &docket.cases {
            let (run, fit) = (case.run, &docket.fits[case.fit]);
            let before = ids.next().expect("each row has one");
            let after = if case.keyed_rows().count() == 2 { ids.next().expect("each row has one") } else { before };
            let is_joint = matches!(run.body, Body::Writes(_)) && self.hop.conflict_unit() == ConflictUnit::Transaction;
            let previous = std::mem::replace(&mut transaction, is_joint.then_some(run.transaction));
            unit += u64::from(!is_joint || previous != transaction);
            let kind = match run.body {
                Body::Echo(_) => Kind::Removal,
                _ if !fit.takes_keys || fit.events.replaced > run.seen || run.standing == Standing::Doomed => {
                    Kind::Void
                }
                _ if run.is_rejected => Kind::Rejected,
                _ if !fit.takes_rows || fit.events.altered > run.seen => Kind::Outdated,
                _ => Kind::Write,
            };
            if kind == Kind::Outdated {
                deferring.insert(&run.schema.name);
            }
            let may_meet_old_rows = !deferring.is_empty() && deferring.contains(&run.schema.name) && case.may_wait();
            docket.claims.push(Claim { rows: [before, after], seen: run.seen, unit, kind, may_meet_old_rows });
        }
        Ok(())
    }

    pub(super) async fn identify(&self, rows: &[(&TableSchema, Row<'_>)]) -> Result<Vec<RowId>, Failure> {
        if rows.is_empty() { Ok(Vec::new()) } else { self.heart.knowledge.identities.lock().await.of(rows).await }
    }

    /// One case for each row that was asked for.
    async fn add_answer<'a>(
        &self,
        docket: &mut Docket<'a>,
        run: &'a Run<'a>,
        fit: usize,
        question: &Question<'a>,
        versions: Versions<'a>,
    ) -> Result<(), Failure> {
        let identified = async |packed: &'a [u8]| {
            let rows: Vec<_> = rows_in(packed).map(|row| (&*run.schema, row)).collect();
            self.identify(&rows).await.map(|ids| ids.into_iter().zip(rows_in(packed)))
        };
        let absent: HashMap<_, _> = identified(versions.absent).await?.collect();
        let present: HashMap<_, _> = identified(versions.present).await?.collect();
        let mut asked = IndexMap::<_, (Row, Vec<u64>)>::new();
        for ((id, key), offset) in identified(question.keys).await?.zip(&question.offsets) {
            asked.entry(id).or_insert((key, Vec::new())).1.push(*offset);
        }
        for (id, (key, offsets)) in asked {
            let change = match (absent.get(&id), present.get(&id)) {
                (Some(&before), Some(&after)) => RowChange::Update { before, after },
                (Some(&before), None) => RowChange::Delete { before },
                (None, Some(&after)) if self.is_verbatim => RowChange::Insert { after },
                // With its old values unknown, it gives up its unique ones before any answer takes new ones.
                (None, Some(&after)) => RowChange::Update { before: key, after },
                (None, None) => continue,
            };
            docket.answers.insert(docket.cases.len(), offsets);
            docket.cases.push(Case { run, change, offset: run.offset, fit });
        }
        Ok(())
    }

    /// A chunk of a copy takes no locks, so it could be read before a write comes up and be published after the
    /// heartbeat. Hence writes to a table wait until all of its chunks are in the topic.
    async fn wait_for_copy(&self, run: &Run<'_>) -> Result<()> {
        let name = &run.schema.name;
        let is_over = |unseen: &Unseen| unseen.table(name).copied.max(unseen.table(name).replaced) > run.seen;
        let waiting = |_| Fault::retry(format!("writes to {name} wait until it is copied"), "see `otter status`");
        tokio::time::timeout(PATIENCE, self.heart.knowledge.until(is_over)).await.map_err(waiting)
    }

    #[inline]
    async fn fit(&mut self, docket: &mut Docket<'_>, run: &Run<'_>) -> Result<usize> {
        match docket.fits.get_index_of(&(Arc::as_ptr(&run.schema) as usize)) {
            Some(index) => Ok(index),
            None => Box::pin(self.fit_anew(docket, &run.schema)).await,
        }
    }

    async fn fit_anew(&mut self, docket: &mut Docket<'_>, schema: &Arc<TableSchema>) -> Result<usize> {
        let name = &schema.name;
        let events = self.heart.knowledge.unseen().table(name);
        let epoch = events.epoch();
        if self.tables.get(name).is_none_or(|(known, _)| *known != epoch) {
            let table = SiteTable::describe(&mut self.connection, name).await?;
            self.tables.insert(name.clone(), (epoch, table.map(Arc::new)));
        }
        let table = self.tables[name].1.clone();
        let takes_rows = table.as_ref().is_some_and(|table| table.takes_rows_of(schema));
        let takes_keys = table.as_ref().is_some_and(|table| table.takes_keys_of(schema));
        docket.epochs.push((name.clone(), epoch));
        let fit = Fit { table, takes_rows, takes_keys, events };
        Ok(docket.fits.insert_full(Arc::as_ptr(schema) as usize, fit).0)
    }

    /// The writes of claims that apply.
    pub(super) fn group<'a>(
        &self,
        docket: &'a Docket<'a>,
        winners: impl Iterator<Item = usize>,
    ) -> Result<Group<'a>, Failure> {
        let (mut group, mut transaction, mut written) = (Group::default(), None, IndexMap::new());
        let winners: Vec<_> = winners.collect();
        for &index in &winners {
            let (case, table) = (&docket.cases[index], &docket.table(index).expect("it applies").target);
            let manner = if case.question().is_some() { Manner::Snapshot } else { Manner::Live { cascades: false } };
            if written.last().is_none_or(|(_, last)| !std::ptr::eq(*last, table)) {
                written.insert(&table.name, table);
            }
            if self.is_verbatim && transaction.replace(case.run.transaction) != Some(case.run.transaction) {
                group.add_statement(Note::Begins(case.run.provenance).statement(&self.marks));
            }
            match self.is_verbatim {
                true => group.add_verbatim(table, case.change, manner)?,
                false => group.add(table, [Ok(case.change)].into_iter(), manner)?,
            }
        }
        written.into_keys().for_each(|name| group.add_check(check_no_trigger(name)));
        group.origin = docket.origin(winners.into_iter());
        Ok(group)
    }
}
