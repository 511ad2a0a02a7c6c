//! One connection to the broker and one to the source, for as long as both last.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::atomic::Ordering,
};

use cdc_config::{MysqlUrl, Server};
use cdc_link::{BrokerClient, FromPublisher, ToPublisher};
use cdc_monitor::{Task, TaskState};
use cdc_program::{Recovery, Result};
use futures_util::future::BoxFuture;

use super::{
    Outlet, Stream, checkpoint,
    choice::{await_successor, choose_source, open_fit},
};
use crate::{
    binlog::Position,
    follow::{Follower, Step},
    schema::History,
    snapshot::Snapshots,
    source::{Dump, Source, Until},
    transaction::{Assembler, Piece, Resume},
};

/// Why a session gives way to the next at once.
#[derive(PartialEq)]
pub enum Ending {
    /// The transaction that was published in part is whole, so the new `capture` setting can take over.
    CaptureChanged,
    NeedsPrepare,
    Switchover,
}

struct Session {
    stream: Stream,
    dump: Dump,
    snapshots: Snapshots,
    /// Each barrier's number, and the binlog's end when it was asked for.
    barriers: VecDeque<(u64, Position)>,
    successor: BoxFuture<'static, MysqlUrl>,
    /// The successor, and where the binlog ended when it was found. All before that is read first.
    leaving: Option<(MysqlUrl, Position)>,
    has_old_capture: bool,
    searches_for_prepare: bool,
}

pub async fn run(
    topic: &str,
    server: &Server,
    broker: &BrokerClient,
    task: &Task,
    searches_for_prepare: bool,
) -> Result<Ending> {
    let (mut outlet, state) = match Outlet::open(broker).await {
        Ok(opened) => opened,
        Err(fault) => {
            // What is wrong with the source is worth knowing before the broker is up.
            let unfit =
                choose_source(server, None, topic).await.err().filter(|fault| fault.recovery != Recovery::Retry);
            return Err(unfit.unwrap_or(fault));
        }
    };
    let (outlet, fault) = match connect(topic, server, &mut outlet, &state, searches_for_prepare).await {
        Ok((source, follower, dump, has_old_capture)) => {
            task.set(TaskState::Running);
            let snapshots = Snapshots::new(source.url(), &state);
            let successor = Box::pin(await_successor(server.urls.clone(), source.url().clone()));
            let stream = Stream { source, follower, outlet, transactions: Default::default() };
            let mut session = Session {
                stream,
                dump,
                snapshots,
                barriers: VecDeque::new(),
                successor,
                leaving: None,
                has_old_capture,
                searches_for_prepare,
            };
            match session.follow(server, topic).await {
                Ok(ending) => return Ok(ending),
                Err(fault) => (session.stream.outlet, fault),
            }
        }
        Err(fault) => (outlet, fault),
    };
    outlet.close(&fault).await;
    Err(fault)
}

async fn connect(
    topic: &str,
    server: &Server,
    outlet: &mut Outlet,
    state: &BTreeMap<String, String>,
    searches_for_prepare: bool,
) -> Result<(Source, Follower, Dump, bool)> {
    let stored = checkpoint::decode(state)?;
    let mut source = choose_source(server, stored.as_ref().map(|(resume, _)| &resume.place), topic).await?;
    // A transaction that is published in part must be read again as it was read then.
    let old_capture =
        stored.as_ref().filter(|(resume, capture)| resume.partial.is_some() && *capture != server.capture);
    let has_old_capture = old_capture.is_some();
    let scope = checkpoint::scope(server, &source, old_capture.map_or(&server.capture, |(_, capture)| capture));
    let mut history = History::restore(scope, state).map_err(checkpoint::unreadable_state)?;

    let mut resume = match stored {
        Some((resume, capture)) if capture == server.capture || has_old_capture => resume,
        Some((resume, _)) => {
            history.load(&mut source, &resume.place).await?;
            outlet.announce(&server.capture);
            // These may have rows in the tables that are captured now.
            Resume { prepared_without_rows: Default::default(), ..resume }
        }
        None => {
            let resume = checkpoint::begin_at(&server.start, &mut source, &mut history).await?;
            source.require_history(&resume.place, "correct `start`").await?;
            outlet.announce(&server.capture);
            resume
        }
    };
    history.warn_of_idle_patterns(topic);
    // Only a warning, since the column may be yet to come.
    history.idle_exclusions().for_each(|fault| tracing::warn!("server `{topic}`: {}", fault.error));
    outlet.save(history.take_changes());
    outlet.flush(resume.clone()).await;
    if searches_for_prepare {
        resume.replay_from = Some(source.oldest_place().await?);
    }

    let end = source.end().await?;
    let (dump, events) = source.dump(resume.replay_from.as_ref().unwrap_or(&resume.place), Until::Forever).await?;
    tracing::info!("server `{topic}`: capturing {} from {}", source.url(), resume.place);
    outlet.send(&FromPublisher::Health(None));
    outlet.send(&FromPublisher::Setting(server.capture.clone()));
    let assembler = Assembler::new(history, resume, source.identity.clone(), end);
    Ok((source, Follower { events, assembler, topic: Some(topic.to_owned()) }, dump, has_old_capture))
}

impl Session {
    async fn follow(&mut self, server: &Server, topic: &str) -> Result<Ending> {
        // The snapshots under way must see every change, so their list comes first.
        while !self.take_message().await? {}
        loop {
            let step = match self.stream.follower.step() {
                Ok(step) => step,
                Err(fault) => return self.publish_all().await.and(Err(fault)),
            };
            match step {
                Step::Committed => {
                    self.publish_transaction().await?;
                    if self.has_old_capture && self.stream.follower.assembler.is_whole() {
                        return self.publish_all().await.map(|()| Ending::CaptureChanged);
                    }
                    if self.is_at_barrier() || self.snapshots.awaits_position() {
                        Box::pin(self.serve_requests()).await?;
                    }
                }
                Step::NeedsBytes => match self.leaving.take_if(|(_, end)| self.stream.has_reached(end)) {
                    None => self.wait().await?,
                    Some((successor, _)) => {
                        self.publish_all().await?;
                        // To stay would look healthy, and miss every write from now on.
                        Box::pin(open_fit(&successor, server, Some(&self.stream.follower.place()), topic)).await?;
                        tracing::info!("server `{topic}`: {successor} has taken over the writes");
                        return Ok(Ending::Switchover);
                    }
                },
                Step::NeedsTable(table) => {
                    let Stream { source, follower, .. } = &mut self.stream;
                    Box::pin(follower.look_up(&table, source)).await?;
                }
                Step::NeedsPrepare(fault) => {
                    self.publish_all().await?;
                    return if self.searches_for_prepare { Err(fault) } else { Ok(Ending::NeedsPrepare) };
                }
                Step::Ended(packet) => self.dump.ending(&packet, &self.stream.follower.way_on())?,
            }
        }
    }

    fn is_at_barrier(&self) -> bool {
        self.barriers.front().is_some_and(|(_, end)| self.stream.has_reached(end))
    }

    async fn publish_all(&mut self) -> Result<()> {
        self.stream.flush().await;
        self.stream.outlet.wait_until_durable().await
    }

    async fn publish_transaction(&mut self) -> Result<()> {
        let stream = &mut self.stream;
        for ddl in &mut stream.follower.assembler.current.spool.ddls {
            if ddl.settings.time_zone.as_deref() == Some("SYSTEM") {
                ddl.settings.system_zone =
                    Some(Box::pin(stream.source.system_zone(ddl.settings.time_us / 1_000_000)).await?);
            }
        }
        loop {
            let Follower { events, assembler, topic } = &mut stream.follower;
            let (origin, file) = (topic.as_deref().unwrap_or_default(), &events.position().file);
            let observe = |piece: &Piece<'_>| self.snapshots.observe(piece, &assembler.history.catalog);
            match assembler.current.pack(&mut stream.outlet.batch, origin, file, observe) {
                Ok(true) => break,
                Ok(false) => stream.flush().await,
                Err(obstacle) => return Err(stream.follower.fault(obstacle)),
            }
            stream.outlet.check_link()?;
        }
        // State that the transaction changed belongs only with a place after it.
        stream.follower.close_transaction();
        stream.outlet.save(stream.follower.assembler.history.take_changes());
        self.snapshots.save(&mut stream.outlet);
        stream.transactions.fetch_add(1, Ordering::Release);
        stream.flush_if_full().await;
        Ok(())
    }

    async fn serve_requests(&mut self) -> Result<()> {
        if !self.stream.follower.assembler.is_settled() {
            return Ok(());
        }
        self.snapshots.advance(&mut self.stream).await?;
        while let Some((number, _)) = self.barriers.pop_front_if(|(_, end)| self.stream.has_reached(end)) {
            self.stream.flush().await;
            self.stream.outlet.send(&FromPublisher::Reached(number));
        }
        Ok(())
    }

    /// Reads more of the binlog, and meanwhile does whatever else is due.
    async fn wait(&mut self) -> Result<()> {
        if self.is_at_barrier() || !self.snapshots.is_idle() {
            Box::pin(self.serve_requests()).await?;
        }
        let Stream { follower, outlet, .. } = &mut self.stream;
        let (is_worth_flushing, idle_deadline) = (outlet.is_worth_flushing(), outlet.idle_deadline());
        tokio::select! {
            biased;
            message = outlet.receive() => Box::pin(self.handle(message?)).await.map(drop)?,
            successor = &mut self.successor, if self.leaving.is_none() => {
                self.leaving = Some((successor, self.stream.source.end().await?))
            }
            arrived = self.snapshots.arrival() => arrived?,
            () = tokio::time::sleep_until(idle_deadline) => self.stream.flush().await,
            filled = self.dump.fill(&mut follower.events) => filled?,
            () = std::future::ready(()), if is_worth_flushing => self.stream.flush().await,
        }
        Ok(())
    }

    async fn take_message(&mut self) -> Result<bool> {
        let message = self.stream.outlet.receive().await?;
        self.handle(message).await
    }

    /// True if it was the list of snapshots.
    async fn handle(&mut self, message: Option<ToPublisher>) -> Result<bool> {
        match message {
            Some(ToPublisher::Snapshots(jobs)) => {
                return self.snapshots.set_jobs(jobs, &mut self.stream.outlet).map(|()| true);
            }
            Some(ToPublisher::Barrier(number)) => self.barriers.push_back((number, self.stream.source.end().await?)),
            _ => {}
        }
        Ok(false)
    }
}
