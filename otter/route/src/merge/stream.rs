//! Merges the shards' sorted rows. Of equal rows, the earlier shard's come first.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::kind::Kind;
use crate::{
    failure::{Result, refuse},
    protocol::{Column, cells},
    session::{Link, Session},
};

/// One of the cells that rows are sorted by.
#[derive(Clone)]
pub struct SortKey {
    pub cell: usize,
    pub kind: Kind,
    pub is_descending: bool,
}

pub struct Stream {
    links: Vec<usize>,
    pub keys: Vec<SortKey>,
    /// The key of each shard's next row, with that shard's position.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
    current: Option<(Vec<u8>, usize)>,
    spare: Vec<u8>,
}

pub fn encode(keys: &[SortKey], row: &[u8], out: &mut Vec<u8>) {
    for key in keys {
        key.kind.encode(cells(row).nth(key.cell).flatten(), key.is_descending, out);
    }
}

impl Stream {
    /// Sends each link its query, and returns the columns of the first.
    pub async fn open(session: &mut Session, queries: Vec<(usize, Vec<u8>)>) -> Result<(Self, Vec<Column>)> {
        for (link, query) in &queries {
            session.links[*link].backend.send(query).await?;
        }
        let (links, mut all): (Vec<_>, Vec<Vec<Column>>) =
            (queries.iter().map(|(link, _)| *link).collect(), Vec::new());
        for link in &links {
            all.push(session.links[*link].backend.columns().await?);
        }
        let is_alike =
            |other: &Vec<Column>| other.iter().map(|column| &column.name).eq(all[0].iter().map(|column| &column.name));
        if !all.iter().all(is_alike) {
            return Err(refuse("the shards have different columns", "complete the DDL that has run on only some"));
        }
        Ok((
            Self { links, keys: Vec::new(), heads: BinaryHeap::new(), current: None, spare: Vec::new() },
            all.swap_remove(0),
        ))
    }

    pub async fn start(&mut self, links: &mut [Link], keys: Vec<SortKey>) -> Result<()> {
        self.keys = keys;
        for (position, link) in self.links.iter().enumerate() {
            if links[*link].backend.advance().await? {
                let mut key = Vec::new();
                encode(&self.keys, links[*link].backend.row(), &mut key);
                self.heads.push(Reverse((key, position)));
            }
        }
        Ok(())
    }

    /// The link whose row is the next.
    pub async fn next(&mut self, links: &mut [Link]) -> Result<Option<usize>> {
        if let Some((last, position)) = self.current.take() {
            let backend = &mut links[self.links[position]].backend;
            if backend.advance().await? {
                let mut key = std::mem::replace(&mut self.spare, last);
                key.clear();
                encode(&self.keys, backend.row(), &mut key);
                // Whatever the cause, the merge would be wrong.
                if key < self.spare {
                    let fix = "sort by a prefix of a long string, or raise `max_sort_length`";
                    return Err(refuse("a shard has sorted its rows otherwise than their values compare", fix));
                }
                let head = (key, position);
                match self.heads.peek_mut() {
                    Some(mut least) if least.0 < head => self.current = Some(std::mem::replace(&mut least.0, head)),
                    _ => self.current = Some(head),
                }
            }
        }
        if self.current.is_none() {
            self.current = self.heads.pop().map(|Reverse(head)| head);
        }
        Ok(self.current.as_ref().map(|(_, position)| self.links[*position]))
    }

    /// Of the row that came last.
    pub fn key(&self) -> &[u8] {
        self.current.as_ref().map_or(&[], |(key, _)| key)
    }

    pub async fn close(self, session: &mut Session) -> Result<()> {
        for link in self.links {
            session.links[link].backend.drain().await?;
            session.keep_warnings(link).await?;
        }
        Ok(())
    }
}
