//! One run of a sink from its cursor on: gather a page, write it, store what was learnt, acknowledge.

use std::{convert::Infallible, time::Duration};

use cdc_change::{Cursor, Patterns};
use cdc_config::SinkKind;
use cdc_link::{Controls, Report};
use cdc_program::{Fault, Result};
use tokio::time::{Instant, sleep_until};

use super::{
    Destination, Halt, Needs, Sink,
    book::{Book, Freshness, Known, Saved},
    cache,
    intake::{Intake, Moment},
    letters::Letters,
    page::{Cause, Page},
    restore::{Carried, cut_off, exclusions, restore, start, store},
    search, warehouse,
};
use crate::{backend::Durability, log::Reader, schema};

/// A book of many tables is large, and a snapshot changes it with each. The cursor waits for it.
const SAVE_EVERY: Duration = Duration::from_millis(200);
/// How long a page grows while the topic has more, if its linger is shorter.
const SCAN_MAX: Duration = Duration::from_millis(200);
const IDLE_WAIT: Duration = Duration::from_hours(1);

struct Session<'a> {
    sink: &'a Sink,
    needs: Needs,
    carried: &'a mut Carried,
    /// As it is in the records.
    saved: Saved,
    saved_at: Instant,
    book: Book,
    /// The end of the last page that was written.
    at: Cursor,
    intake: Intake<'a>,
    letters: Letters<'a>,
    destination: Box<dyn Destination>,
}

pub async fn run(sink: &Sink, controls: &Controls, carried: &mut Carried) -> Result<Infallible, Halt> {
    // An earlier session may have left letters and a cursor that are only noted.
    sink.subscription.keep_cursor().await?;
    let mut letters = Letters::load(sink)?;
    let saved = restore(sink, controls, carried, &mut letters).await?;
    let (settings, mut book, at) = (sink.settings(), saved.book.clone(), start(sink, &saved));
    let order = controls.recopy.as_ref().filter(|order| Some(order.id) != book.recopy);
    let is_anew = book.memory.may_take_over && book.memory.written_to.is_none();
    let rebuilds = is_anew || order.is_some_and(|order| order.tables.is_none());
    sink.broker.roster.records.assure().await;
    let (needs, destination) = match settings.kind {
        SinkKind::Search => search::open(sink).await?,
        SinkKind::Warehouse => warehouse::open(sink, &mut book, saved.pending, rebuilds).await?,
        SinkKind::Cache => cache::open(sink).await?,
    };
    let (intake, saved_at) = (Intake::new(sink, needs, &controls.skip), Instant::now());
    let mut session = Session { sink, needs, carried, saved, saved_at, book, at, intake, letters, destination };
    if let Some(end) = session.saved.pending {
        session.intake.repeats_to = Some(end.offset);
        let page = session.gather(&mut session.reader()).await?;
        session.deliver(page).await?;
        session.intake = Intake::new(sink, needs, &controls.skip);
    }
    session.intake.known_to = session.saved.at.offset;
    session.book.select(settings.tables(), exclusions(sink));
    if let Some(order) = order {
        session.obey(order.tables.as_ref());
        session.book.recopy = Some(order.id);
    }
    session.follow().await
}

impl Session<'_> {
    fn reader(&self) -> Reader {
        Reader::new(&self.sink.subscription.topic.log, self.at)
    }

    /// Takes an order to read some tables again, or to rebuild.
    fn obey(&mut self, tables: Option<&Patterns>) {
        let Some(tables) = tables else {
            let written_to = self.book.memory.written_to;
            self.book.rebuild();
            (self.book.memory.written_to, self.book.memory.may_take_over) = (written_to, true);
            self.letters.remove(|_, _| true);
            return;
        };
        self.book.abandon_snapshot();
        self.book.spoil(|name| tables.covers(name));
        self.letters.remove(|_, name| tables.covers(name));
    }

    async fn follow(&mut self) -> Result<Infallible, Halt> {
        self.save().await?;
        if !self.carried.is_retrying {
            self.acknowledge();
        }
        let mut reader = self.reader();
        loop {
            self.mend_stale_tables().await?;
            let asked = self.sink.subscription.stored().snapshot.as_ref().map(|asked| asked.request.id);
            if let Some(reading) = self.book.reading.as_ref().filter(|reading| Some(reading.request.id) != asked) {
                self.sink.subscription.request_snapshot(reading.request.clone()).await?;
            }
            let page = self.gather(&mut reader).await?;
            self.deliver(page).await?;
        }
    }

    /// There is one snapshot at a time.
    fn can_mend(&self) -> bool {
        self.book.reading.is_none() || !self.needs.stores_rows
    }

    /// When tables that have drifted are to be read, if any waits for that.
    fn reread_due(&self) -> Option<Instant> {
        let due = self.carried.reread_at.map_or_else(Instant::now, |at| at + self.sink.settings().reread_every());
        (self.can_mend() && self.book.has(Freshness::Drifted)).then_some(due)
    }

    /// Plans a snapshot if one is called for. It is stored before it is asked for, so that no restart misses its rows.
    async fn mend_stale_tables(&mut self) -> Result<(), Halt> {
        if self.reread_due().is_some_and(|due| due <= Instant::now()) {
            let drifted = self.book.tables.values_mut().filter(|known| known.freshness == Freshness::Drifted);
            drifted.for_each(|known| known.spoil(Freshness::Stale));
            self.carried.reread_at = Some(Instant::now());
        }
        if !self.needs.stores_rows {
            self.sweep_stale_tables().await?;
        }
        if self.book.reading.is_none() && (self.book.discovers || self.book.has(Freshness::Stale)) {
            self.book.begin_snapshot();
            self.save().await?;
        }
        self.book.memory.may_take_over &= self.book.reading.is_some();
        if self.needs.same_pages {
            self.save().await?;
        }
        Ok(())
    }

    /// A destination that stores no rows has only to forget what it knows of a stale table.
    async fn sweep_stale_tables(&mut self) -> Result<(), Halt> {
        let (sink, book, mut page) = (self.sink, &mut self.book, Page::at(self.at));
        if book.discovers && !sink.settings().takes_snapshot() {
            for table in schema::tables(&sink.broker, &sink.subscription.topic, Some(&book.selection))? {
                book.tables.entry(table.name).or_default();
            }
            book.discovers = false;
        }
        let swept_to = sink.subscription.topic.log.end().offset;
        for (name, known) in book.tables.iter_mut().filter(|(_, known)| known.freshness == Freshness::Stale) {
            *known = Known { swept_to, ..Known::default() };
            page.clear(name.clone(), Cause::Truncate, swept_to, Moment { offset: self.at.offset, time_us: 0 });
        }
        if page.items.is_empty() { Ok(()) } else { self.deliver(page).await }
    }

    async fn gather(&mut self, reader: &mut Reader) -> Result<Page> {
        let (mut page, began, topic) = (Page::at(self.at), Instant::now(), &self.sink.subscription.topic);
        let save_due = (self.carried.is_retrying || self.book != self.saved.book).then(|| self.saved_at + SAVE_EVERY);
        let due = [save_due, self.reread_due(), self.destination.due()].into_iter().flatten().min();
        let mut filled_at = None;
        loop {
            let deadline = match filled_at {
                // Retention may be waiting for this very page.
                Some(_) if topic.hold().is_some() => began,
                Some(filled_at) => filled_at + self.needs.linger,
                None if page.end != page.start => began,
                None => due.unwrap_or(began + IDLE_WAIT),
            };
            let is_due = Instant::now() >= if reader.is_at_end() { deadline } else { deadline.max(began + SCAN_MAX) };
            let is_ready = match self.intake.repeats_to {
                Some(end) => page.end.offset >= end,
                None => is_due || page.is_full || page.is_urgent,
            };
            if is_ready || page.halt.is_some() {
                return Ok(page);
            }
            let wake_at = if filled_at.is_some() { deadline.min(Instant::now() + SCAN_MAX) } else { deadline };
            let waits = reader.is_at_end();
            let batch = tokio::select! {
                biased;
                batch = reader.next() => batch,
                () = sleep_until(wake_at), if waits => continue,
            };
            let taken = batch.and_then(|batch| self.intake.take(&batch, &mut page, &mut self.book));
            taken.map_err(|fault| cut_off(self.sink, self.carried, fault))?;
            self.sink.subscription.note_read(page.end.offset);
            filled_at = filled_at.or((!page.items.is_empty() || !page.rejected.is_empty()).then(Instant::now));
            tokio::task::yield_now().await;
        }
    }

    async fn deliver(&mut self, mut page: Page) -> Result<(), Halt> {
        self.intake.cascades.check(self.sink, &self.book)?;
        let is_fixed = self.needs.same_pages && !page.items.is_empty();
        if is_fixed {
            let (at, pending) = (page.start, Some(page.end));
            self.replace(Saved { at, finished: at, pending, ..self.saved.clone() }).await?;
        }
        self.sink.broker.roster.records.assure().await;
        let mut rejected = self.destination.write(&page, &mut self.book).await?;
        rejected.append(&mut page.rejected);
        rejected.sort_by_key(|letter| letter.offset);
        let is_void =
            |offset, table: &_| page.cleared().any(|cleared| offset < cleared.since && cleared.table == *table);
        rejected.retain(|letter| !is_void(letter.offset, &letter.table_name()));
        for letter in &rejected {
            if !self.intake.lets_pass(letter.offset) {
                return Err(letter.halt(self.sink));
            }
            self.letters.add(letter)?;
        }
        self.destination.conclude(&page, &mut self.book).await?;
        let has_fewer_letters = page.cleared().next().is_some() && self.letters.remove(is_void);
        if has_fewer_letters || !rejected.is_empty() {
            self.sink.broker.roster.records.flush(Durability::Written).await.map_err(Fault::from)?;
        }
        self.at = page.end;
        let is_refilling = self.book.memory.generation != self.saved.book.memory.generation;
        let must_save = self.needs.same_pages || is_refilling || page.is_urgent || page.halt.is_some();
        if must_save || self.saved_at.elapsed() >= SAVE_EVERY || self.book == self.saved.book {
            self.save().await?;
            self.acknowledge();
        }
        page.halt.map_or(Ok(()), Err)
    }

    fn finished(&self) -> Cursor {
        self.destination.unfinished().unwrap_or(self.at)
    }

    async fn save(&mut self) -> Result<()> {
        if self.book != self.saved.book || self.saved.pending.is_some() {
            let at = std::cmp::max_by_key(self.at, self.saved.at, |cursor| cursor.offset);
            self.replace(Saved { at, finished: self.finished(), pending: None, book: self.book.clone(), ..self.saved })
                .await?;
        }
        Ok(())
    }

    async fn replace(&mut self, new: Saved) -> Result<()> {
        store(self.sink, Some(self.saved.clone()), &new).await?;
        (self.saved, self.saved_at) = (new, Instant::now());
        Ok(())
    }

    /// The book must be as it is stored.
    fn acknowledge(&mut self) {
        self.carried.is_retrying = false;
        let report = match self.book.tables.values().filter(|known| known.is_unfinished()).count() {
            0 if !self.book.discovers => Report::Following,
            tables_left => Report::Copying { tables_left },
        };
        self.sink.subscription.note_progress(Some(self.finished()), report);
    }
}
