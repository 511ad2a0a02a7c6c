//! Sums up every table in chunks, on several pairs of connections.

use std::{collections::BTreeMap, rc::Rc, time::Instant};

use cdc_change::TableName;
use cdc_config::Config;
use cdc_program::{Fault, Result};
use futures_util::future::join_all;
use tokio::sync::Mutex;

use super::{
    Pairing,
    tables::{Names, Subject},
};
use crate::{
    job::{Chunk, Chunks},
    verify::{Key, Pair, Scope},
};

/// The scan pauses until so many have been looked at again.
const SUSPECTS_MAX: usize = 50_000;

pub struct Scan<'a> {
    config: &'a Config,
    pairing: &'a Pairing,
    waiting: std::vec::IntoIter<Names>,
    current: Option<(Rc<Subject>, Chunks)>,
    /// By the target's name, as are the others.
    pub suspects: BTreeMap<TableName, (Rc<Subject>, Vec<Key>)>,
    /// The tables that could not be compared in full.
    pub faults: BTreeMap<TableName, Fault>,
    pub rows: BTreeMap<TableName, u64>,
}

impl<'a> Scan<'a> {
    pub fn new(config: &'a Config, pairing: &'a Pairing, tables: Vec<Names>) -> Self {
        let (suspects, faults, rows) = Default::default();
        Self { config, pairing, waiting: tables.into_iter(), current: None, suspects, faults, rows }
    }

    pub fn is_done(&self) -> bool {
        self.current.is_none() && self.waiting.len() == 0
    }

    /// Goes on to the end, or until there are many suspects.
    pub async fn advance(&mut self, pairs: &mut [Pair]) {
        let scan = Mutex::new(self);
        join_all(pairs.iter_mut().map(|pair| Self::work(&scan, pair))).await;
    }

    async fn work(scan: &Mutex<&mut Self>, pair: &mut Pair) {
        loop {
            let Some((subject, chunk)) = scan.lock().await.next(pair).await else { return };
            let (began, comparison) = (Instant::now(), &subject.comparison);
            let compare = async {
                let sums = pair.sums(comparison, Scope::range(&chunk.range)).await?;
                Ok((sums[0].rows, began.elapsed(), pair.suspects(comparison, &chunk.range, sums, &[]).await?))
            };
            let outcome: Result<_> = compare.await;
            let (mut scan, name) = (scan.lock().await, subject.target.name.clone());
            let (rows, time, suspects) = match outcome {
                Ok(compared) => compared,
                Err(fault) => {
                    scan.faults.insert(name, fault);
                    continue;
                }
            };
            if let Some((_, chunks)) = scan.current.as_mut().filter(|(current, _)| Rc::ptr_eq(current, &subject)) {
                chunks.took(&chunk, time);
            }
            *scan.rows.entry(name.clone()).or_default() += rows;
            if !suspects.is_whole {
                let fix = format!("check again, or copy it again with `otter recopy {}`", scan.pairing.hop.sync);
                scan.faults.insert(name.clone(), Fault::stop("more rows differ than one check lists", fix));
            }
            if !suspects.keys.is_empty() {
                scan.suspects.entry(name).or_insert((subject, Vec::new())).1.extend(suspects.keys);
            }
        }
    }

    async fn next(&mut self, pair: &mut Pair) -> Option<(Rc<Subject>, Chunk)> {
        while self.suspects.values().map(|(_, keys)| keys.len()).sum::<usize>() < SUSPECTS_MAX {
            let Some((subject, chunks)) = &mut self.current else {
                let names = self.waiting.next()?;
                match Subject::read(pair, self.config, self.pairing, &names).await {
                    Ok(Some(subject)) => {
                        let chunks = Chunks::whole(subject.comparison.is_ordered);
                        self.current = Some((Rc::new(subject), chunks));
                    }
                    Ok(None) => {}
                    Err(fault) => drop(self.faults.insert(names.0, fault)),
                }
                continue;
            };
            let cut = match &subject.comparison.sources[..] {
                [source] => chunks.next(&mut pair.source, source).await,
                _ => chunks.next(pair.target(), &subject.comparison.target).await,
            };
            match cut {
                Ok(Some(chunk)) => return Some((subject.clone(), chunk)),
                Ok(None) => {}
                Err(fault) => drop(self.faults.insert(subject.target.name.clone(), fault)),
            }
            self.current = None;
        }
        None
    }
}
