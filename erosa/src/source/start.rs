//! From a `start` setting to a place with its whole GTID set, so that a failover can come at any time.

use std::ops::ControlFlow;

use cdc_config::Start;
use cdc_mysql::quote_text;
use cdc_program::{Fault, Result};
use mysql_async::Row;

use super::{Place, Source, text};
use crate::binlog::{
    Position,
    bytes::Bytes,
    event::kind,
    gtid::{GtidSet, Opening},
    stream::Event,
};

const FIRST_EVENT: u64 = 4;

impl Source {
    pub async fn place(&mut self, start: &Start) -> Result<Place> {
        match start {
            Start::Now => self.place_at_end().await,
            Start::Earliest => {
                let oldest = self.oldest_place().await?;
                self.place_at(oldest.position).await
            }
            Start::Position { file, offset } => {
                let position = Position { file: file.clone(), offset: *offset };
                // A server sends from any offset, and a topic that has begun at a wrong one cannot be given another.
                let gap = self.gap_before(&position).await?;
                if gap != position {
                    return Err(Fault::reconfigure(
                        format!("{position} is inside a transaction in the binlog of {}", self.url()),
                        format!("give {gap}, where that transaction begins"),
                    ));
                }
                self.place_at(position).await
            }
            Start::Time(time) => self.place_at_time(*time).await,
            Start::After(_) if !self.has_gtids => Err(Fault::reconfigure(
                format!("{} has no GTIDs", self.url()),
                "start at a position or a time, or set `gtid_mode=ON` there",
            )),
            Start::After(gtids) => Ok(Place { gtids: self.parse_gtids(gtids)?, ..Place::default() }),
        }
    }

    /// The start of the oldest binlog, without its GTIDs.
    pub async fn oldest_place(&mut self) -> Result<Place> {
        let file = self.files().await?.into_iter().next().unwrap_or_default();
        Ok(self.start_of(file))
    }

    pub(super) fn start_of(&self, file: String) -> Place {
        Place { server: self.identity.clone(), position: Position { file, offset: FIRST_EVENT }, ..Place::default() }
    }

    async fn files(&mut self) -> Result<Vec<String>> {
        Ok(self.connection.rows::<Row>("SHOW BINARY LOGS").await?.iter().map(|row| text(row, 0)).collect())
    }

    pub(super) async fn place_at_end(&mut self) -> Result<Place> {
        let position = self.end().await?;
        if !self.is_mariadb() {
            let committing: String = self.connection.one("SELECT @@GLOBAL.gtid_owned").await?;
            let gtids = self.executed().await?;
            if !self.has_gtids || (committing.is_empty() && self.end().await? == position) {
                return Ok(Place { server: self.identity.clone(), position, file_created_s: None, gtids });
            }
        }
        self.place_at(position).await
    }

    fn no_such_place(&self, position: &Position) -> Fault {
        let fix = "give the start of a transaction in a file that SHOW BINARY LOGS lists";
        Fault::reconfigure(
            format!("{} has no place {position} between the transactions of its binlog", self.url()),
            fix,
        )
    }

    /// The position itself if it is between transactions, or else the start of the one that holds it.
    pub async fn gap_before(&mut self, position: &Position) -> Result<Position> {
        if !self.files().await?.contains(&position.file) {
            return Err(self.no_such_place(position));
        }
        let (mut gap, mut is_in_file) = (FIRST_EVENT, false);
        let find = |event: &Event<'_>| {
            let follows_a_gap = matches!(
                event.header.kind,
                kind::GTID
                    | kind::ANONYMOUS_GTID
                    | kind::TAGGED_GTID
                    | kind::MARIADB_GTID
                    | kind::PREVIOUS_GTIDS
                    | kind::MARIADB_GTID_LIST
                    | kind::MARIADB_CHECKPOINT
                    | kind::ROTATE
                    | kind::STOP
            );
            if event.file != position.file {
                return Ok(ControlFlow::Break(()));
            }
            if follows_a_gap && event.start <= position.offset {
                gap = gap.max(event.start);
            }
            is_in_file = event.start >= position.offset;
            Ok(if is_in_file { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        match self.scan(&self.start_of(position.file.clone()), find).await? {
            _ if is_in_file => Ok(Position { file: position.file.clone(), offset: gap }),
            end if end == *position => Ok(end),
            _ => Err(self.no_such_place(position)),
        }
    }

    async fn place_at(&mut self, position: Position) -> Result<Place> {
        let mut place = self.start_of(position.file.clone());
        if self.is_mariadb() {
            let ask = format!("SELECT BINLOG_GTID_POS({}, {})", quote_text(&position.file), position.offset);
            let gtids: Option<String> = self.connection.one(ask).await?;
            place.gtids = self.parse_gtids(&gtids.ok_or_else(|| self.no_such_place(&position))?)?;
        } else {
            let mut gtids = GtidSet::default();
            let gather = |event: &Event<'_>| {
                match event.header.kind {
                    kind::PREVIOUS_GTIDS if event.file == position.file => {
                        gtids = GtidSet::previous(Bytes(event.body))?
                    }
                    kind::FORMAT_DESCRIPTION | kind::ROTATE
                        if event.start <= FIRST_EVENT && event.file == position.file => {}
                    _ if event.start >= position.offset || event.file != position.file => {
                        return Ok(ControlFlow::Break(()));
                    }
                    kind::GTID | kind::TAGGED_GTID => {
                        Opening::read(event)?.gtid.iter().for_each(|gtid| gtids.add(gtid))
                    }
                    _ => {}
                }
                Ok(ControlFlow::Continue(()))
            };
            self.scan(&place, gather).await?;
            place.gtids = gtids;
        }
        Ok(Place { position, ..place })
    }

    async fn place_at_time(&mut self, time: jiff::Timestamp) -> Result<Place> {
        for (older_files, file) in self.files().await?.into_iter().enumerate().rev() {
            let mut is_early_enough = true;
            let find = |event: &Event<'_>| {
                let time_us = i64::from(event.header.time_s) * 1_000_000;
                let stops = match event.header.kind {
                    kind::FORMAT_DESCRIPTION if event.file == file => {
                        // The file before may hold transactions from the second in which this one was begun.
                        is_early_enough = time_us + if older_files > 0 { 999_999 } else { 0 } <= time.as_microsecond();
                        !is_early_enough
                    }
                    kind::GTID | kind::ANONYMOUS_GTID | kind::TAGGED_GTID | kind::MARIADB_GTID => {
                        // A time in whole seconds may stand for any moment of its second.
                        Opening::read(event)?.commit_time_us.unwrap_or(time_us + 999_999) >= time.as_microsecond()
                    }
                    _ => false,
                };
                Ok(if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            };
            let position = self.scan(&self.start_of(file.clone()), find).await?;
            if is_early_enough {
                return self.place_at(position).await;
            }
        }
        Err(Fault::reconfigure(
            format!("the binlog of {} begins after {time}", self.url()),
            "start at `earliest`, or at a later time",
        ))
    }
}
