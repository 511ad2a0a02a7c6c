//! Global transaction ids of MySQL and MariaDB, and sets of them.

use std::{collections::BTreeMap, fmt, str::FromStr};

use mysql_common::{
    binlog::{
        BinlogCtx,
        consts::BinlogVersion,
        events::{FormatDescriptionEvent, GtidEvent},
    },
    io::ParseBuf,
    packets::{GnoInterval, Sid, Tag},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Parsed, Unreadable, bytes::Bytes, event::kind, stream::Event};

/// A server's UUID, and a tag that is mostly empty.
type Origin = (Uuid, String);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Gtid {
    Mysql { origin: Origin, number: u64 },
    Mariadb { domain: u32, server: u32, number: u64 },
}

/// The event that opens a transaction.
#[derive(Debug, Default)]
pub struct Opening {
    pub gtid: Option<Gtid>,
    pub commit_time_us: Option<i64>,
    /// On MariaDB it also stands for BEGIN, or for XA START.
    pub begins: bool,
    pub prepares_xa: bool,
}

impl Opening {
    #[inline]
    pub fn read(event: &Event<'_>) -> Parsed<Self> {
        let mut body = Bytes(event.body);
        match event.header.kind {
            kind::MARIADB_GTID => {
                const STANDALONE: u8 = 1;
                const PREPARED_XA: u8 = 64;
                let (number, domain, flags) = (body.little_endian(8)?, body.u32()?, body.u8()?);
                let gtid = Some(Gtid::Mariadb { domain, server: event.header.server_id, number });
                Ok(Self {
                    gtid,
                    commit_time_us: None,
                    begins: flags & STANDALONE == 0,
                    prepares_xa: flags & PREPARED_XA != 0,
                })
            }
            kind::TAGGED_GTID => {
                let format = FormatDescriptionEvent::new(BinlogVersion::Version4);
                let context = BinlogCtx::new(event.header.size as usize, &format, kind::TAGGED_GTID);
                let tagged: GtidEvent =
                    ParseBuf(event.body).parse(context).map_err(|_| Unreadable::Malformed("GTID"))?;
                let origin =
                    (Uuid::from_bytes(tagged.sid()), tagged.tag().map(|tag| tag.to_string()).unwrap_or_default());
                let commit_time_us = i64::try_from(tagged.immediate_commit_timestamp()).ok();
                Ok(Self { gtid: Some(Gtid::Mysql { origin, number: tagged.gno() }), commit_time_us, ..Self::default() })
            }
            _ => {
                const HAS_ORIGINAL_TIME: u64 = 1 << 55;
                let (_, uuid, number) = (body.u8()?, body.array()?, body.little_endian(8)?);
                let origin = (Uuid::from_bytes(uuid), String::new());
                // Before 8.0 the event ends with the logical clock, or before it.
                let time = body.take(17).and_then(|_| body.little_endian(7)).ok();
                Ok(Self {
                    gtid: (event.header.kind == kind::GTID).then_some(Gtid::Mysql { origin, number }),
                    commit_time_us: time.map(|time| (time & !HAS_ORIGINAL_TIME) as i64),
                    ..Self::default()
                })
            }
        }
    }
}

impl Gtid {
    #[inline]
    pub fn write(&self, text: &mut String) {
        let mut digits = itoa::Buffer::new();
        let number = match self {
            Self::Mysql { origin: (uuid, tag), number } => {
                text.push_str(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()));
                text.push(':');
                if !tag.is_empty() {
                    text.extend([tag, ":"]);
                }
                number
            }
            Self::Mariadb { domain, server, number } => {
                for part in [domain, server] {
                    text.extend([digits.format(*part), "-"]);
                }
                number
            }
        };
        text.push_str(digits.format(*number));
    }
}

/// A server has only one of the two kinds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GtidSet {
    /// Inclusive ranges that rise and do not touch.
    mysql: BTreeMap<Origin, Vec<(u64, u64)>>,
    /// The last server and number of each domain.
    mariadb: BTreeMap<u32, (u32, u64)>,
}

impl GtidSet {
    /// What a MySQL file's Previous_gtids event holds.
    pub fn previous(mut body: Bytes<'_>) -> Parsed<Self> {
        let head = body.little_endian(8)?;
        let has_tags = head >> 56 == 1;
        let mut set = Self::default();
        for _ in 0..if has_tags { head >> 8 & 0xffff_ffff_ffff } else { head } {
            let uuid = Uuid::from_bytes(body.array()?);
            // A tag's length is a variable-length number, whose lowest bit says that it has one byte.
            let tag_length = if has_tags { body.u8()? >> 1 } else { 0 };
            let origin = (uuid, super::bytes::name(body.take(tag_length.into())?)?.to_owned());
            for _ in 0..body.little_endian(8)? {
                set.add_range(&origin, body.little_endian(8)?, body.little_endian(8)?.saturating_sub(1));
            }
        }
        Ok(set)
    }

    pub fn is_empty(&self) -> bool {
        self.mysql.is_empty() && self.mariadb.is_empty()
    }

    #[inline]
    pub fn add(&mut self, gtid: &Gtid) {
        match gtid {
            Gtid::Mysql { origin, number } => self.add_range(origin, *number, *number),
            Gtid::Mariadb { domain, server, number } => drop(self.mariadb.insert(*domain, (*server, *number))),
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for (origin, ranges) in &other.mysql {
            ranges.iter().for_each(|&(first, last)| self.add_range(origin, first, last));
        }
    }

    #[inline]
    fn add_range(&mut self, origin: &Origin, mut first: u64, mut last: u64) {
        let ranges = self.mysql.entry(origin.clone()).or_default();
        if let Some(top) = ranges.last_mut().filter(|top| top.1.checked_add(1) == Some(first) && last >= first) {
            top.1 = last;
            return;
        }
        ranges.retain(|&(start, end)| {
            let is_apart = end.saturating_add(1) < first || last.saturating_add(1) < start;
            if !is_apart {
                (first, last) = (first.min(start), last.max(end));
            }
            is_apart
        });
        ranges.insert(ranges.partition_point(|range| range.0 < first), (first, last));
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        match gtid {
            Gtid::Mysql { origin, number } => self.has_range(origin, *number, *number),
            Gtid::Mariadb { domain, number, .. } => self.mariadb.get(domain).is_some_and(|last| last.1 >= *number),
        }
    }

    fn has_range(&self, origin: &Origin, first: u64, last: u64) -> bool {
        self.mysql.get(origin).is_some_and(|ranges| ranges.iter().any(|range| range.0 <= first && last <= range.1))
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.mysql.iter().all(|(origin, ranges)| ranges.iter().all(|range| self.has_range(origin, range.0, range.1)))
            && other
                .mariadb
                .iter()
                .all(|(&domain, &(server, number))| self.contains(&Gtid::Mariadb { domain, server, number }))
    }

    /// Whether a MariaDB server has all of this set, given the last transaction that it has from each server.
    pub fn is_in_mariadb_history(&self, lasts: &[Self]) -> bool {
        self.mysql.is_empty()
            && self.mariadb.iter().all(|(domain, &(server, number))| {
                lasts
                    .iter()
                    .filter_map(|last| last.mariadb.get(domain))
                    .any(|last| last.0 == server && last.1 >= number)
            })
    }

    /// The set as MySQL's dump command takes it.
    pub fn sids(&self) -> Vec<Sid<'static>> {
        let sid = |((uuid, tag), ranges): (&Origin, &Vec<(u64, u64)>)| {
            let intervals = ranges.iter().map(|range| GnoInterval::new(range.0, range.1 + 1)).collect();
            let sid = Sid::new(uuid.into_bytes()).with_intervals(intervals);
            Tag::new(tag.clone()).map_or(sid.clone(), |tag| sid.with_tag(tag))
        };
        self.mysql.iter().map(sid).collect()
    }
}

impl FromStr for GtidSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut set = Self::default();
        let mut add = |entry: &str| {
            let Some((uuid, parts)) = entry.split_once(':') else {
                let mut parts = entry.splitn(3, '-');
                let (domain, server) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
                set.add(&Gtid::Mariadb { domain, server, number: parts.next()?.parse().ok()? });
                return Some(());
            };
            let mut origin = (uuid.parse().ok()?, String::new());
            for part in parts.split(':') {
                if part.starts_with(|first: char| first.is_ascii_digit()) {
                    let (first, last) = part.split_once('-').unwrap_or((part, part));
                    let (first, last) = (first.parse::<u64>().ok()?, last.parse::<i64>().ok()? as u64);
                    (1..=last).contains(&first).then(|| set.add_range(&origin, first, last))?;
                } else {
                    origin.1 = Tag::new(part.to_lowercase()).ok()?.to_string();
                }
            }
            Some(())
        };
        let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        entries.into_iter().try_for_each(|entry| add(entry).ok_or(format!("`{entry}` is not part of a GTID set")))?;
        Ok(set)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mysql = self.mysql.iter().map(|((uuid, tag), ranges)| {
            let ranges: String = ranges.iter().map(|(first, last)| format!(":{first}-{last}")).collect();
            format!("{uuid}{}{tag}{ranges}", if tag.is_empty() { "" } else { ":" })
        });
        let mariadb = self.mariadb.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        f.write_str(&mysql.chain(mariadb).collect::<Vec<_>>().join(","))
    }
}

impl TryFrom<String> for GtidSet {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn set(text: &str) -> GtidSet {
        text.replace('A', A).parse().unwrap()
    }

    #[test]
    fn ranges_join_and_tags_stay_apart() {
        assert_eq!(set("A:7:1-3:5:red:2,\nA:4").to_string(), format!("{A}:1-5:7-7,{A}:red:2-2"));
    }

    #[test]
    fn sets_are_only_partly_ordered() {
        assert!(set("A:1-9").covers(&set("A:1-3:5")));
        assert!(!set("A:1-3:5-9").covers(&set("A:1-5")) && !set("A:1-5").covers(&set("A:1-3:5-9")));
        assert!(set("0-2-9,1-1-4").covers(&set("0-1-8")) && !set("0-2-9").covers(&set("1-1-4")));
    }
}
