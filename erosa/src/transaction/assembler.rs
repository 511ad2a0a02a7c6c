//! Gathers the events of each transaction.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Current, Obstacle, Spool};
use crate::{
    binlog::{
        Position,
        bytes::Bytes,
        event::kind,
        gtid::{GtidSet, Opening},
        query::read_xa_prepare,
        stream::Event,
    },
    schema::History,
    source::Place,
    value::Scratch,
};

/// All that is needed to go on reading, apart from the tables' definitions.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    /// Everything before it is published.
    pub place: Place,
    /// The GTID of the transaction at `place` and how many of its events are published, if any are.
    pub partial: Option<(String, u64)>,
    /// Where the oldest prepared XA transaction with captured rows starts.
    pub replay_from: Option<Place>,
    /// The other prepared ones. Nothing of them has to be read again, so their binlog may be purged.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub prepared_without_rows: BTreeSet<String>,
}

struct Prepared {
    from: Place,
    spool: Result<Spool, Obstacle>,
    order: u64,
}

pub struct Assembler {
    pub history: History,
    pub current: Current,
    pub(super) is_open: bool,
    prepared: BTreeMap<String, Prepared>,
    prepared_without_rows: BTreeSet<String>,
    gtids: GtidSet,
    server: String,
    /// The file being read, and when it was begun.
    file: (String, u32),
    /// Where this run began. It is the answer to `resume` until reading has passed it.
    began: Resume,
    /// If `began` is known only by its GTIDs: a position after all of them.
    settles_at: Option<Position>,
    is_past_beginning: bool,
    pub(super) scratch: Scratch,
}

impl Assembler {
    /// `end` is the binlog's end on `server`, read after the server was seen to have all that is published.
    pub fn new(history: History, began: Resume, server: String, end: Position) -> Self {
        Self {
            history,
            current: Current::default(),
            is_open: false,
            prepared: BTreeMap::new(),
            prepared_without_rows: began.prepared_without_rows.clone(),
            gtids: began.place.gtids.clone(),
            file: Default::default(),
            settles_at: (began.place.server != server).then_some(end),
            is_past_beginning: false,
            began,
            server,
            scratch: Scratch::default(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Whether the topic ends between transactions.
    pub fn is_whole(&self) -> bool {
        self.began.partial.is_none()
    }

    /// Whether it does so at the place where reading is.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.is_past_beginning && self.is_whole()
    }

    /// Whether every transaction before `target` has been handed over. `read` is the end of the events fed.
    pub fn has_reached(&self, read: &Position, target: &Position) -> bool {
        self.is_settled() && self.boundary(read).has_reached(target)
    }

    fn boundary(&self, read: &Position) -> Position {
        Position { file: read.file.clone(), offset: if self.is_open { self.current.start } else { read.offset } }
    }

    /// Notes how far reading has come. Replaying can end without another transaction.
    #[inline]
    pub fn note_position(&mut self, read: &Position) {
        if !self.is_past_beginning && !self.is_open {
            self.is_past_beginning = read.has_reached(self.settles_at.as_ref().unwrap_or(&self.began.place.position));
        }
    }

    pub fn place(&self, read: &Position) -> Place {
        let position = self.boundary(read);
        if !self.is_past_beginning && self.settles_at.is_none() {
            return self.began.place.clone();
        }
        // On a new server, published transactions may lie ahead for a while, and only their GTIDs tell.
        let server = if self.is_past_beginning { self.server.clone() } else { String::new() };
        let file_created_s = (self.file.0 == position.file).then_some(self.file.1);
        Place { server, position, file_created_s, gtids: self.gtids.clone() }
    }

    pub fn resume(&self, read: &Position) -> Resume {
        let current = &self.current;
        let is_partial = self.is_open && current.packed > 0;
        let partial =
            is_partial.then(|| (current.gtid_text.clone(), current.events_packed())).or(self.began.partial.clone());
        // An XA transaction that is being published has left `prepared`, so its start is noted in `current`.
        let committing = current.prepared_at.as_ref().filter(|_| self.is_open).map(|(order, from)| (*order, from));
        let held = self.prepared.values().map(|prepared| (prepared.order, &prepared.from)).chain(committing);
        let oldest = held.min_by_key(|(order, _)| *order).map(|(_, from)| from.clone());
        let replay_from = self.began.replay_from.clone().filter(|_| !self.is_past_beginning).or(oldest);
        let mut prepared_without_rows = self.prepared_without_rows.clone();
        if !self.is_past_beginning {
            prepared_without_rows.extend(self.began.prepared_without_rows.iter().cloned());
        }
        Resume { place: self.place(read), partial, replay_from, prepared_without_rows }
    }

    /// Takes one event. True if it ends a transaction: pack `current`, then call [`Self::close`]. After an obstacle
    /// the same event can be fed again.
    #[inline]
    pub fn feed(&mut self, event: &Event<'_>) -> Result<bool, Obstacle> {
        let ends = match event.header.kind {
            kind::GTID | kind::ANONYMOUS_GTID | kind::TAGGED_GTID | kind::MARIADB_GTID => {
                self.open(event, Opening::read(event)?).map(|()| false)
            }
            kind::QUERY | kind::MARIADB_COMPRESSED_QUERY | kind::EXECUTE_LOAD_QUERY => self.statement(event),
            kind::XID if self.is_open => {
                Bytes(event.body).little_endian(8).map(|xid| self.current.xid = xid).map(|()| true).map_err(Into::into)
            }
            kind::XA_PREPARE if self.is_open => self.prepare(event),
            kind::FORMAT_DESCRIPTION => self.begin_file(event).map(|()| false),
            kind::PREVIOUS_GTIDS => Ok(GtidSet::previous(Bytes(event.body))
                .map(|previous| self.gtids.add_all(&previous))
                .map(|()| false)?),
            kind::INCIDENT if self.is_past_beginning || self.settles_at.is_some() => Err(Obstacle::Incident),
            kind::ROTATE
            | kind::STOP
            | kind::HEARTBEAT
            | kind::INCIDENT
            | kind::IGNORABLE
            | kind::ROWS_QUERY
            | kind::TRANSACTION_CONTEXT
            | kind::VIEW_CHANGE
            | kind::MARIADB_ANNOTATE_ROWS
            | kind::MARIADB_CHECKPOINT
            | kind::MARIADB_GTID_LIST => Ok(false),
            // These prepare a statement, which is judged when it comes.
            kind::INTVAR
            | kind::RAND
            | kind::USER_VAR
            | kind::BEGIN_LOAD_QUERY
            | kind::APPEND_BLOCK
            | kind::DELETE_FILE => Ok(false),
            _ => self.rows(event).or_else(|obstacle| self.excuse(obstacle)).map(|()| false),
        }?;
        if ends {
            self.current.commit_time_us.get_or_insert(i64::from(event.header.time_s) * 1_000_000);
        }
        Ok(ends)
    }

    #[inline]
    pub fn close(&mut self) {
        self.is_open = false;
        if !self.current.is_replayed {
            self.began.partial = None;
            self.current.gtid.iter().for_each(|gtid| self.gtids.add(gtid));
        }
    }

    #[inline]
    pub(super) fn open(&mut self, event: &Event<'_>, opening: Opening) -> Result<(), Obstacle> {
        if self.is_open {
            return Err(Obstacle::malformed("place: it starts a transaction inside another"));
        }
        let is_replayed = !self.is_past_beginning
            && match &self.settles_at {
                Some(_) => opening.gtid.as_ref().is_none_or(|gtid| self.began.place.gtids.contains(gtid)),
                None => !Position { file: event.file.to_owned(), offset: event.start }
                    .has_reached(&self.began.place.position),
            };
        self.is_past_beginning |= !is_replayed && self.settles_at.is_none();

        let current = &mut self.current;
        current.gtid_text.clear();
        opening.gtid.iter().for_each(|gtid| gtid.write(&mut current.gtid_text));
        current.published = match &self.began.partial {
            Some((gtid, _)) if !is_replayed && *gtid != current.gtid_text => return Err(Obstacle::OtherBinlog),
            Some((_, published)) if !is_replayed => *published,
            _ => 0,
        };
        current.spool.clear();
        current.savepoints.clear();
        current.maps.clear();
        current.author.clear();
        (current.gtid, current.commit_time_us) = (opening.gtid, opening.commit_time_us);
        (current.is_block, current.is_xa, current.is_replayed) = (opening.begins, opening.prepares_xa, is_replayed);
        (current.start, current.server_id) = (event.start, event.header.server_id);
        (current.thread_id, current.xid, current.packed, current.obstacle, current.prepared_at) = (0, 0, 0, None, None);
        self.is_open = true;
        Ok(())
    }

    fn begin_file(&mut self, event: &Event<'_>) -> Result<(), Obstacle> {
        let (began, created_s) = (&self.began.place, event.format.created_s);
        let is_same_name = began.server == self.server && began.position.file == event.file;
        if is_same_name && began.file_created_s.is_some_and(|known| known != created_s) {
            return Err(Obstacle::OtherBinlog);
        }
        // A transaction that a crash cut off at the end of a file was rolled back.
        self.is_open = false;
        self.file = (event.file.to_owned(), created_s);
        Ok(())
    }

    /// An old XA transaction may not fit today's definitions, and is most likely long finished.
    pub(super) fn excuse(&mut self, obstacle: Obstacle) -> Result<(), Obstacle> {
        let can_be_asked = matches!(obstacle, Obstacle::Unbound(crate::schema::Unbound::Ask(_)));
        if !self.is_open || !self.current.is_replayed || can_be_asked {
            return Err(obstacle);
        }
        self.current.obstacle = Some(obstacle);
        Ok(())
    }

    fn prepare(&mut self, event: &Event<'_>) -> Result<bool, Obstacle> {
        let (xid, one_phase) = read_xa_prepare(Bytes(event.body))?;
        if !one_phase && self.current.obstacle.is_none() && self.current.spool.length() == 0 {
            self.prepared_without_rows.insert(xid);
        } else if !one_phase {
            let here = self.place(&Position { file: event.file.to_owned(), offset: event.start });
            let from = self.began.replay_from.clone().filter(|_| self.current.is_replayed).unwrap_or(here);
            let spool = self.current.obstacle.take().map_or(Ok(std::mem::take(&mut self.current.spool)), Err);
            let order = self.prepared.values().map(|prepared| prepared.order + 1).max().unwrap_or(0);
            self.prepared.insert(xid, Prepared { from, spool, order });
        }
        if self.current.is_replayed {
            self.current.spool.clear();
        }
        Ok(true)
    }

    pub(super) fn roll_back_prepared(&mut self, xid: &str) {
        self.prepared.remove(xid);
        self.prepared_without_rows.remove(xid);
    }

    /// Makes a prepared transaction's rows those of the current one, which is its XA COMMIT.
    pub(super) fn commit_prepared(&mut self, xid: String) -> Result<(), Obstacle> {
        let prepared = self.prepared.remove(&xid);
        let has_no_rows = self.prepared_without_rows.remove(&xid) && prepared.is_none();
        if !self.current.is_replayed && !has_no_rows {
            let Prepared { from, spool, order } = prepared.ok_or(Obstacle::MissingPrepare(xid))?;
            (self.current.spool, self.current.prepared_at) = (spool?, Some((order, from)));
        }
        Ok(())
    }
}
