//! Works out from a statement's shape which rows it can touch.
//!
//! Each use of a sharded table is a *node*. A condition may *pin* a node to some keys, or make it *follow* another, whose
//! key it then has in every row that counts. A statement whose nodes are all pinned to one shard runs there unchanged.
//! Otherwise it may run on several, if every node follows one *anchor*: each shard then answers for the anchor's rows
//! that it owns, and no row of the result needs two shards. A condition that is not understood pins nothing, so
//! a gap in this analysis costs time or a refusal, and no row.
//!
//! A plan names tokens and holds no literal's value, so it serves every statement of its shape.

mod columns;
mod conditions;
mod key;
mod sources;
mod traits;
mod writes;

use std::sync::Arc;

pub use key::{Located, Purpose, Question, locate};
pub use traits::{Traits, session_value_at};
pub use writes::{Insert, InsertRow, Target, Write};

use self::sources::{Relation, Source};
use crate::{
    cluster::Table,
    failure::{Failure, refuse},
    sql::{Block, Span, Sql},
};

pub struct Plan {
    pub tables: Vec<Arc<Table>>,
    /// For each node, conditions of which every one holds.
    pub pins: Vec<Vec<Pin>>,
    /// Or why it cannot run on several shards.
    pub scatter: Result<Scatter, &'static str>,
    pub write: Option<Write>,
    pub traits: Traits,
    /// The tokens that name the cluster's database before a table.
    pub qualifiers: Vec<usize>,
    /// It uses a temporary table, and so the first shard.
    pub is_temporary: bool,
    /// It reads `information_schema`.
    pub is_descriptive: bool,
    /// The opening parentheses of the outermost subqueries that use sharded tables.
    pub standalone: Vec<usize>,
}

/// The key is one of these values.
#[derive(Clone)]
pub struct Pin {
    pub table: Arc<Table>,
    /// Each with the column that it is compared with.
    pub values: Vec<(usize, Span)>,
    /// If they are one IN list of the node's own: the inside of its parentheses, and its entries.
    pub list: Option<(Span, Vec<Span>)>,
}

pub struct Scatter {
    /// Several only under a UNION ALL.
    pub anchors: Vec<Anchor>,
    /// The outermost block, unless it is a union.
    pub top: Option<Top>,
}

#[derive(Clone)]
pub struct Anchor {
    pub node: usize,
    pub table: Arc<Table>,
    /// The token by which its block knows it.
    pub name: usize,
    /// Its block's WHERE.
    pub filter: Span,
}

pub struct Top {
    pub with: Span,
    pub block: Block,
    /// No group and no duplicate spans shards.
    pub is_local: bool,
    /// In lower case, of all that it selects from. `None` if some are not known.
    pub columns: Option<Vec<String>>,
    /// It selects from nothing but its anchor.
    pub is_simple: bool,
}

pub enum Unplanned {
    /// Look this table up, and try again.
    Needs(String),
    Failure(Failure),
}

impl From<Failure> for Unplanned {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

/// What names mean in a session.
pub struct Names<'a> {
    pub database: &'a str,
    /// The client may see whatever the shards' account does.
    pub is_owner: bool,
    pub tables: &'a [Arc<Table>],
    pub temporary: &'a [String],
}

/// A column that tells the shard of a node's row.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    node: usize,
    column: usize,
}

struct Planner<'a> {
    sql: &'a Sql<'a>,
    names: &'a Names<'a>,
    nodes: Vec<Arc<Table>>,
    pins: Vec<(usize, Pin)>,
    /// The first follows the second.
    ties: Vec<(Key, Key)>,
    /// The tables of each block that the analysis is in, from the outermost.
    scopes: Vec<Vec<Source>>,
    /// The names of WITH clauses that are in force, each with its body unless that is being read.
    common: Vec<(String, Option<usize>)>,
    blocks: usize,
    qualifiers: Vec<usize>,
    standalone: Vec<usize>,
    is_temporary: bool,
    is_descriptive: bool,
}

type Planned<T> = Result<T, Unplanned>;

const UNTIED: &str = "a row of it may need several shards, as its sharded tables are not joined on their shard keys, \
                      or all are in a subquery or on the optional side of a join";

impl Plan {
    pub fn new(sql: &Sql, names: &Names) -> Planned<Self> {
        let traits = Traits::of(sql, sql.all(), names.database)?;
        let (nodes, pins, ties, scopes, common, blocks, qualifiers, standalone, is_temporary, is_descriptive) =
            Default::default();
        let mut planner = Planner {
            sql,
            names,
            nodes,
            pins,
            ties,
            scopes,
            common,
            blocks,
            qualifiers,
            standalone,
            is_temporary,
            is_descriptive,
        };
        let (verb, _) = sql.common_tables(sql.all())?;
        let (relation, write) = match () {
            () if sql.is_any(verb, &["insert", "replace"]) => {
                planner.insert().map(|(from, write)| (from, Some(write)))?
            }
            () if sql.is_any(verb, &["update", "delete"]) => {
                planner.change(verb).map(|(from, write)| (from, Some(write)))?
            }
            () => (planner.query(sql.all())?, None),
        };
        if planner.is_descriptive && !names.tables.is_empty() {
            return Err(refuse("it mixes `information_schema` with the cluster's tables", "ask for them apart").into());
        }
        let scatter = planner.scatter(relation);
        let pins = (0..planner.nodes.len()).map(|node| planner.pins_of(node)).collect();
        let Planner { mut qualifiers, standalone, is_temporary, is_descriptive, .. } = planner;
        qualifiers
            .extend(sql.all().filter(|at| sql.is_name(*at) && sql.is(at + 3, ".") && sql.path_end(*at) >= at + 3));
        qualifiers.retain(|at| sql.table_name(*at) == names.database);
        let tables = names.tables.to_vec();
        Ok(Self { tables, pins, scatter, write, traits, qualifiers, is_temporary, is_descriptive, standalone })
    }
}

impl Planner<'_> {
    /// Its own, and those of the nodes that it follows.
    fn pins_of(&self, node: usize) -> Vec<Pin> {
        let own = self.pins.iter().filter(|(other, _)| *other == node).map(|(_, pin)| pin.clone());
        let mut pins: Vec<_> = own.collect();
        // Where equal keys need not share a shard, the same values are looked for in the follower's own table.
        let (mut seen, mut pending) = (vec![node], vec![(node, None)]);
        while let Some((follower, loose)) = pending.pop() {
            for (from, to) in self.ties.iter().filter(|(from, _)| from.node == follower) {
                if seen.contains(&to.node) {
                    continue;
                }
                let loose = loose.or((!self.is_exact(*from)).then_some(*from));
                seen.push(to.node);
                pending.push((to.node, loose));
                for (_, pin) in self.pins.iter().filter(|(other, _)| *other == to.node) {
                    let mut pin = Pin { list: None, ..pin.clone() };
                    if let Some(Key { node, column }) = loose {
                        pin.table = self.nodes[node].clone();
                        pin.values.iter_mut().for_each(|value| value.0 = column);
                    }
                    pins.push(pin);
                }
            }
        }
        pins
    }

    fn is_exact(&self, key: Key) -> bool {
        self.nodes[key.node].matching(key.column) != crate::cluster::Matching::Loose
    }

    fn leads_all(&self, anchors: &[Anchor]) -> bool {
        let mut reached: Vec<_> = anchors.iter().map(|anchor| anchor.node).collect();
        let follower = |reached: &[usize]| {
            let mut ties = self.ties.iter().filter(|(from, _)| self.is_exact(*from));
            ties.find(|(from, to)| reached.contains(&to.node) && !reached.contains(&from.node))
                .map(|(from, _)| from.node)
        };
        while let Some(node) = follower(&reached) {
            reached.push(node);
        }
        reached.len() == self.nodes.len()
    }

    fn scatter(&self, Relation { choices, mut top, .. }: Relation) -> Result<Scatter, &'static str> {
        if self.is_temporary {
            return Err("a temporary table is only on the first shard");
        }
        let fitting = choices.into_iter().filter(|choice| self.leads_all(&choice.anchors));
        let untied = match self.ties.iter().all(|(from, _)| self.is_exact(*from)) {
            true => UNTIED,
            false => "it joins on keys that are hashed by their bytes, which `hash = \"collation\"` would mend",
        };
        let choice = fitting.min_by_key(|choice| !choice.is_local).ok_or(untied)?;
        top.iter_mut().for_each(|top| top.is_local = choice.is_local);
        Ok(Scatter { anchors: choice.anchors, top })
    }
}
