//! Drives the judge and its index through seeded delays, crashes and batch boundaries.
//!
//! A site is one table with a unique column, and a log. What a server does is modelled: a downward batch overwrites,
//! and logs nothing for a row that it leaves as it was. A round is atomic, as its locks and heartbeat make it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::{
    judge::{Claim, Kind, Round, Verdict},
    unseen::{RowId, Unseen},
};

type Key = u64;
/// Numbers the users' writes.
type WriteId = usize;
const SHARED_KEYS: Key = 4;
const UNIQUE_VALUES: u64 = 5;

#[derive(Debug, Clone, Copy, PartialEq)]
struct Version {
    unique: u64,
    by: WriteId,
}

/// Deletes one row, writes one, or moves one to another key.
#[derive(Debug, Clone, Copy)]
struct Change {
    id: WriteId,
    from: Option<Key>,
    to: Option<(Key, Version)>,
}

impl Change {
    fn keys(&self) -> [Key; 2] {
        let to = self.to.map(|(key, _)| key);
        [self.from.or(to), to.or(self.from)].map(Option::unwrap)
    }
}

#[derive(Default, Clone)]
struct Transaction {
    /// The neighbour that it was applied from.
    via: Option<usize>,
    /// Each is one transaction of a user's.
    units: Vec<Vec<Change>>,
    mark: usize,
    realigns: Vec<(Key, Option<Version>)>,
    touches: Vec<Key>,
    /// The writes that a site has heard of once it has applied this.
    news: BTreeSet<WriteId>,
}

#[derive(Default, Clone)]
struct Site {
    rows: BTreeMap<Key, Version>,
    log: Vec<Transaction>,
    heard: BTreeSet<WriteId>,
}

/// False if a key or a unique value is taken.
fn apply(rows: &mut BTreeMap<Key, Version>, change: &Change) -> bool {
    change.from.map(|key| rows.remove(&key));
    change
        .to
        .is_none_or(|(key, new)| rows.values().all(|row| row.unique != new.unique) && rows.insert(key, new).is_none())
}

fn id_of(key: Key) -> RowId {
    RowId([key, key.wrapping_mul(0x9e37_79b9_7f4a_7c15)])
}

/// Both hops between site `high` and the next.
struct Link {
    high: usize,
    down_at: usize,
    up_at: usize,
    seen: usize,
    /// These two are lost in a crash.
    unseen: Unseen,
    watched: usize,
}

struct Write {
    site: usize,
    keys: [Key; 2],
    had_heard: BTreeSet<WriteId>,
    transaction: WriteId,
}

struct World {
    rng: Rng,
    sites: Vec<Site>,
    links: Vec<Link>,
    writes: Vec<Write>,
    lost: BTreeSet<WriteId>,
    by_transaction: bool,
}

impl World {
    fn new(seed: u64, sites: usize, by_transaction: bool) -> Self {
        let link = |high| Link { high, down_at: 0, up_at: 0, seen: 0, unseen: Unseen::new(0, usize::MAX), watched: 0 };
        let (links, sites) = ((0..sites - 1).map(link).collect(), vec![Site::default(); sites]);
        Self { rng: Rng::with_seed(seed), sites, links, writes: Vec::new(), lost: BTreeSet::new(), by_transaction }
    }

    /// A user's transaction, on shared rows or on the site's own one.
    fn write(&mut self, at: usize) {
        let (site, rng, first) = (&mut self.sites[at], &mut self.rng, self.writes.len());
        let (is_own, mut rows, mut unit) = (rng.u8(..4) == 0, site.rows.clone(), Vec::new());
        for id in first..=first + rng.usize(..3) {
            let own = SHARED_KEYS + UNIQUE_VALUES + at as u64;
            let mut pick = |most| if is_own { own } else { rng.u64(..most) };
            let (key, other, unique) = (pick(SHARED_KEYS), pick(SHARED_KEYS), pick(UNIQUE_VALUES));
            let from = rows.contains_key(&key).then_some(key);
            let to = match rng.u8(..5) {
                0 if from.is_some() => None,
                1 => Some(other),
                _ => Some(key),
            };
            unit.push(Change { id, from, to: to.map(|key| (key, Version { unique, by: id })) });
            if !apply(&mut rows, &unit[id - first]) {
                return;
            }
        }
        let write = |change: &Change| Write {
            site: at,
            keys: change.keys(),
            had_heard: site.heard.clone(),
            transaction: first,
        };
        self.writes.extend(unit.iter().map(write));
        let news: BTreeSet<_> = unit.iter().map(|change| change.id).collect();
        site.heard.extend(&news);
        site.rows = rows;
        site.log.push(Transaction { units: vec![unit], news, ..Transaction::default() });
    }

    fn descend(&mut self, link: usize, count: usize) -> bool {
        let link = &mut self.links[link];
        let [high, low] = self.sites.get_disjoint_mut([link.high, link.high + 1]).unwrap();
        let batch: Vec<_> = high.log[link.down_at..].iter().take(count).collect();
        link.down_at += batch.len();
        let (mut nets, mut out) =
            (BTreeMap::new(), Transaction { via: Some(link.high), mark: link.down_at, ..Default::default() });
        for transaction in &batch {
            if transaction.via == Some(link.high + 1) {
                nets.extend(transaction.realigns.iter().copied());
                continue;
            }
            for change in transaction.units.iter().flatten() {
                nets.extend(
                    change.from.map(|key| (key, None)).into_iter().chain(change.to.map(|(key, row)| (key, Some(row)))),
                );
            }
            out.news.extend(&transaction.news);
            out.touches.extend(&transaction.touches);
        }
        let old = low.rows.clone();
        low.rows
            .retain(|key, row| !nets.contains_key(key) && nets.values().flatten().all(|new| new.unique != row.unique));
        low.rows.extend(nets.iter().filter_map(|(key, row)| Some((*key, (*row)?))));
        let gone = old.iter().filter(|(key, row)| low.rows.get(key) != Some(row));
        let come = low.rows.iter().filter(|(key, row)| old.get(key) != Some(row));
        let changes = gone.map(|(key, _)| (Some(*key), None)).chain(come.map(|(key, row)| (None, Some((*key, *row)))));
        out.units = vec![changes.map(|(from, to)| Change { id: 0, from, to }).collect()];
        out.touches.extend(nets.into_keys());
        if !out.touches.is_empty() {
            low.heard.extend(&out.news);
            low.log.push(out);
        }
        !batch.is_empty()
    }

    /// With `crashes`, the round is judged and never committed.
    fn ascend(&mut self, link: usize, count: usize, crashes: bool) -> bool {
        let link = &mut self.links[link];
        let [high, low] = self.sites.get_disjoint_mut([link.high, link.high + 1]).unwrap();
        for (offset, transaction) in (0..).zip(&high.log).skip(link.watched) {
            let changed: Vec<_> = match transaction.via == Some(link.high + 1) {
                true => transaction.realigns.iter().map(|(key, _)| *key).collect(),
                false => transaction.units.iter().flatten().flat_map(Change::keys).collect(),
            };
            changed.into_iter().for_each(|key| link.unseen.note_change(id_of(key), offset).unwrap());
            transaction.touches.iter().for_each(|key| link.unseen.note_touch(id_of(*key), offset).unwrap());
        }
        link.watched = high.log.len();

        let batch: Vec<_> = low.log[link.up_at..].iter().take(count).collect();
        let (mut seen, mut claims, mut cases) = (link.seen, Vec::new(), Vec::new());
        for (number, (transaction, unit)) in
            batch.iter().flat_map(|t| t.units.iter().map(move |unit| (t, unit))).enumerate()
        {
            let is_echo = transaction.via == Some(link.high);
            for change in unit.iter().filter(|change| !is_echo || change.from.is_some()) {
                let unit = if self.by_transaction && !is_echo { number } else { usize::MAX - claims.len() } as u64;
                let kind = if is_echo { Kind::Removal } else { Kind::Write };
                claims.push(Claim {
                    rows: change.keys().map(id_of),
                    seen: seen as u64,
                    unit,
                    kind,
                    may_meet_old_rows: false,
                });
                cases.push((number, *change));
            }
            seen = if is_echo { transaction.mark } else { seen };
        }
        let (mut round, mut rows) = (Round::new(&claims), high.rows.clone());
        while let Some(offered) = round.offer(&link.unseen).unwrap() {
            let mut tried = rows.clone();
            if offered
                .filter(|&index| round.verdicts[index] == Verdict::Applies)
                .all(|index| apply(&mut tried, &cases[index].1))
            {
                rows = tried;
                round.accept();
            } else {
                round.refuse(&link.unseen, String::new()).unwrap();
            }
        }
        if crashes {
            (link.unseen, link.watched) = (Unseen::new(link.seen as u64, usize::MAX), link.seen);
            return true;
        }

        let judged = || cases.iter().zip(&round.verdicts);
        self.lost.extend(
            judged().filter(|(_, verdict)| matches!(verdict, Verdict::Loses(_))).map(|((_, change), _)| change.id),
        );
        let winners: Vec<_> =
            judged().filter(|(_, verdict)| **verdict == Verdict::Applies).map(|(case, _)| *case).collect();
        let realigned = round.realigned.values().map(|&(index, side)| cases[index].1.keys()[side]);
        let out = Transaction {
            via: Some(link.high + 1),
            units: winners
                .chunk_by(|a, b| a.0 == b.0)
                .map(|unit| unit.iter().map(|(_, change)| *change).collect())
                .collect(),
            realigns: realigned.map(|key| (key, rows.get(&key).copied())).collect(),
            ..Transaction::default()
        };
        high.heard.extend(winners.iter().map(|(_, change)| change.id));
        high.log.extend((!out.units.is_empty() || !out.realigns.is_empty()).then_some(out));
        (high.rows, link.seen) = (rows, seen);
        link.up_at += batch.len();
        link.unseen.forget_before(seen as u64).unwrap();
        !batch.is_empty()
    }

    fn run(&mut self, writers: &[usize]) {
        for _ in 0..self.rng.usize(4..80) {
            let (link, count) = (self.rng.usize(..self.links.len()), self.rng.usize(1..5));
            match self.rng.u8(..10) {
                0..5 => {
                    let at = writers[self.rng.usize(..writers.len())];
                    self.write(at)
                }
                5..7 => drop(self.descend(link, count)),
                dice => drop(self.ascend(link, count, dice == 9)),
            }
        }
        let is_busy = |world: &mut Self, link| world.ascend(link, 3, false) | world.descend(link, 3);
        let rests = (0..1000).any(|_| !(0..self.links.len()).fold(false, |busy, link| is_busy(self, link) | busy));
        assert!(rests, "the sites answer each other for ever");
    }

    fn check(&self) -> Result<(), String> {
        if self.sites.iter().any(|site| site.rows != self.sites[0].rows) {
            return Err("the sites differ".into());
        }
        for (id, write) in self.writes.iter().enumerate() {
            let is_lost = self.lost.contains(&id);
            if is_lost == self.sites[0].heard.contains(&id) {
                return Err(format!("write {id} is not either at the first site or in a conflict log"));
            }
            if is_lost && write.keys[0] >= SHARED_KEYS {
                return Err(format!("write {id} has lost, though its row has one writer"));
            }
            if self.by_transaction && is_lost != self.lost.contains(&write.transaction) {
                return Err(format!("the transaction of write {id} has lost in part"));
            }
            // A write that was still on its way up when the first site wrote its row must lose.
            let beats = |(other_id, other): &(usize, &Write)| {
                let is_concurrent = !write.had_heard.contains(other_id) && !other.had_heard.contains(&id);
                let shares_row = other.keys.iter().any(|key| write.keys.contains(key));
                other.site == 0 && write.site > 0 && shares_row && is_concurrent
            };
            if let Some((other, _)) = self.writes.iter().enumerate().find(beats).filter(|_| !is_lost) {
                return Err(format!("write {id} has won over write {other} of a higher site"));
            }
        }
        Ok(())
    }
}

fn worlds() -> impl Iterator<Item = (u64, usize, bool)> {
    (0..1500).flat_map(|seed| [(seed, 2, false), (seed, 2, true), (seed, 3, false), (seed, 3, true), (seed, 4, false)])
}

#[test]
fn sites_converge_the_higher_one_wins_and_each_loser_is_kept() {
    let mut losses = 0;
    for (seed, sites, by_transaction) in worlds() {
        let mut world = World::new(seed, sites, by_transaction);
        world.run(&(0..sites).collect::<Vec<_>>());
        assert_eq!(world.check(), Ok(()), "seed {seed}, {sites} sites, by transaction: {by_transaction}");
        losses += world.lost.len();
    }
    assert!(losses > 10_000, "the runs have conflicts");
}

#[test]
fn a_lone_writer_at_the_lowest_site_loses_nothing() {
    for (seed, sites, by_transaction) in worlds() {
        let mut world = World::new(seed, sites, by_transaction);
        world.run(&[sites - 1]);
        assert_eq!((world.check(), world.lost.len()), (Ok(()), 0), "seed {seed}, {sites} sites");
    }
}
