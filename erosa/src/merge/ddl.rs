//! Each shard runs the same DDL, and the stream has it once.
//!
//! A statement that keeps every row under its name is published where it first comes, as each row carries its own
//! columns. One that discards or moves rows is published where every shard has reached it, since it would otherwise take
//! rows that other shards wrote before or after their own.

use std::collections::{BTreeSet, VecDeque};

use cdc_change::{Ddl, DdlEffect, TableName};
use cdc_config::Cluster;
use cdc_ddl::Statement;
use cdc_mysql::{logged_session, quote, quote_table};
use cdc_shard::{Shard, Spread};
use serde::{Deserialize, Serialize};

/// Statements that some shard never runs are forgotten after so many others.
const REPEATS_MAX: usize = 1000;

pub enum Timing {
    /// It is about tables that are everywhere, and comes with their rows.
    WithCopies,
    /// The number tells it from other statements.
    First(u32),
    /// The text is the same for each shard's, however it is spelt there.
    Last(String),
}

/// The statement under the cluster's database, or `None` if it is not about the cluster's tables.
pub fn adopt(ddl: &Ddl, cluster: &Cluster, database: &str) -> Option<(Ddl, Timing)> {
    if !ddl.effect.is_covered_by(&cluster.layout.patterns(database)) {
        return None;
    }
    let parse = |sql: &[u8], default: &str| match cdc_ddl::parse(sql, &logged_session(default, &ddl.settings)) {
        Statement::Ddl(parsed) => Some(parsed),
        _ => None,
    };
    // A server empties a MEMORY table with a DELETE.
    let truncate = |table: &&TableName| format!("TRUNCATE TABLE {}", quote_table(table)).into_bytes();
    let sql = parse(&ddl.sql, &ddl.database).map(|_| ddl.sql.clone()).or(ddl.effect.tables().first().map(truncate))?;
    let home = |name: &str| if name == database { cluster.database.clone() } else { name.to_owned() };
    let renamed = parse(&sql, &ddl.database)?.respell(&sql, |name| match name.table.as_str() {
        "" => quote(&home(&name.database)),
        table => quote_table(&TableName::new(home(&name.database), table)),
    });
    let parsed = parse(&renamed, &home(&ddl.database))?;

    let is_sharded = |name: &&TableName| {
        name.database == cluster.database && matches!(cluster.layout.spread(&name.table), Some(Spread::ByKey(_)))
    };
    let names = parsed.effect.tables();
    let sharded: BTreeSet<_> = names.iter().copied().filter(is_sharded).map(TableName::to_string).collect();
    let listed = Vec::from_iter(sharded).join(", ");
    let timing = match &parsed.effect {
        DdlEffect::DropDatabase(name) => Timing::Last(format!("DROP DATABASE {name}")),
        effect if effect.database().is_none() && listed.is_empty() => Timing::WithCopies,
        DdlEffect::DropTables(_) => Timing::Last(format!("DROP TABLE {listed}")),
        DdlEffect::TruncateTable(_) => Timing::Last(format!("TRUNCATE TABLE {listed}")),
        _ if names.len() > 1 => Timing::Last(format!("a RENAME or EXCHANGE of {listed}")),
        _ if parsed.discards_rows => Timing::Last(format!("a statement that discards rows of {listed}")),
        DdlEffect::CreateTable { .. } | DdlEffect::CreateDatabase(_) => {
            Timing::First(crc32fast::hash(listed.as_bytes()))
        }
        _ => Timing::First(crc32fast::hash(
            &renamed.to_ascii_lowercase().split(u8::is_ascii_whitespace).collect::<Vec<_>>().concat(),
        )),
    };
    let sql = if database == cluster.database { sql } else { renamed };
    Some((Ddl { sql, database: home(&ddl.database), effect: parsed.effect, ..ddl.clone() }, timing))
}

/// The statements that are published, each with the shards that are yet to run it.
#[derive(Default, Serialize, Deserialize)]
pub struct Repeats(VecDeque<(u32, Vec<Shard>)>);

impl Repeats {
    /// Notes that a shard has run a statement. True if it is the first to.
    pub fn is_first<'a>(&mut self, statement: u32, shard: &Shard, all: impl Iterator<Item = &'a Shard>) -> bool {
        let known = self.0.iter_mut().find(|(other, awaited)| *other == statement && awaited.contains(shard));
        let is_first = known.map(|(_, awaited)| awaited.retain(|other| other != shard)).is_none();
        if is_first {
            self.0.push_back((statement, all.filter(|other| *other != shard).cloned().collect()));
        }
        self.0.retain(|(_, awaited)| !awaited.is_empty());
        self.0.drain(..self.0.len().saturating_sub(REPEATS_MAX));
        is_first
    }
}
