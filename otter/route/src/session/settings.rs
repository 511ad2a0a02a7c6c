//! Variables, which must be the same on every connection of a session.
//!
//! A SET runs on one shard, which checks it. The values that it gave are then written down as literals, so that replaying
//! them on another shard gives the same, whatever they were computed from.

use cdc_change::Charset;

use super::{
    Session,
    statement::{DONE, not_served},
};
use crate::{
    Router,
    failure::{Code, Failure, Result, refuse},
    plan::Traits,
    protocol::{Outcome, Visitor},
    sql::{Dialect, Kind, Mode, Span, Sql, fill, floating_literal, list, text, text_literal},
};

const SPREAD_WRITES: &str = "@otter_cross_shard_writes";
const FLOAT_SUMS: &str = "@otter_float_sums";
const MODES: [(&str, Mode); 5] = [
    ("PIPES_AS_CONCAT", Mode::PipesAsConcat),
    ("ANSI_QUOTES", Mode::AnsiQuotes),
    ("MSSQL", Mode::MsSql),
    ("NO_AUTO_VALUE_ON_ZERO", Mode::NoAutoValueOnZero),
    ("NO_BACKSLASH_ESCAPES", Mode::NoBackslashEscapes),
];
/// Beginnings of the names of variables that would hide changes from erosa, or change what the router relies on.
const GUARDED: [&str; 13] = [
    "sql_log_bin",
    "binlog_",
    "gtid_",
    "pseudo_",
    "server_id",
    "insert_id",
    "last_insert_id",
    "identity",
    "auto_increment_",
    "completion_type",
    "resultset_metadata",
    "rand_seed",
    "skip_replication",
];
/// Beginnings of the names of those that the router must know.
const WATCHED: [&str; 5] = ["names", "character_set_", "sql_mode", "autocommit", "sql_select_limit"];
const WIDE_CHARSETS: [&str; 4] = ["ucs2", "utf16", "utf16le", "utf32"];
const CHARACTERISTICS: [&str; 11] = [
    "isolation",
    "level",
    "read",
    "write",
    "only",
    "committed",
    "uncommitted",
    "repeatable",
    "serializable",
    ",",
    "transaction",
];

pub struct Settings {
    pub dialect: Dialect,
    pub autocommits: bool,
    pub select_limit: Option<u64>,
    pub spreads_writes: bool,
    pub sums_floats: bool,
    /// The last statement for each name, with rising numbers.
    log: Vec<(u64, String, Vec<u8>)>,
}

/// A value that a server has computed.
pub struct Value {
    pub literal: Vec<u8>,
    /// As a number or in quotes, without a character set. It is not SQL.
    pub shown: Vec<u8>,
    is_true: bool,
}

fn wide_results() -> Failure {
    refuse("results in that character set cannot be merged", "use utf8mb4")
}

fn mode_bits(names: &str) -> u64 {
    MODES.iter().filter(|(name, _)| names.split(',').any(|other| other == *name)).map(|(_, mode)| mode.bit()).sum()
}

impl Settings {
    pub async fn new(router: &Router, visitor: &Visitor) -> Result<Self> {
        let (facts, cluster) = (&router.facts, &router.cluster);
        let mut sql_mode = cluster.catalog.defaults(&cluster.view()).await?.sql_mode.clone();
        if visitor.capabilities.contains(mysql_common::constants::CapabilityFlags::CLIENT_IGNORE_SPACE) {
            sql_mode += ",IGNORE_SPACE";
        }
        let (charset, collation) = facts.collations.get(&visitor.collation).unwrap_or(&facts.collations[&0]);
        let spreads_writes = cluster.settings.router.cross_shard_writes;
        // A merge may leave one shard's rows unread for as long as another's take.
        let first = format!(
            "SET NAMES '{charset}' COLLATE '{collation}', sql_mode = '{sql_mode}', autocommit = 1, \
             completion_type = 'NO_CHAIN', net_write_timeout = 3600, {SPREAD_WRITES} = {}",
            if spreads_writes { "1" } else { "NULL" }
        );
        let charset = Charset::from_name(charset).unwrap_or(Charset::Utf8mb4);
        let dialect = Dialect { sql_mode: mode_bits(&sql_mode), charset, ..facts.server.session("") };
        let log = vec![(1, String::new(), first.into())];
        Ok(Self { dialect, autocommits: true, select_limit: None, spreads_writes, sums_floats: false, log })
    }

    pub(super) fn newest(&self) -> u64 {
        self.log.last().map_or(0, |(number, ..)| *number)
    }

    pub(super) fn since(&self, known: u64) -> impl Iterator<Item = (u64, &[u8])> {
        self.log
            .iter()
            .filter(move |(number, ..)| *number > known)
            .map(|(number, _, statement)| (*number, &statement[..]))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.log.iter().any(|(_, other, _)| other == name)
    }

    fn record(&mut self, name: String, statement: Vec<u8>) {
        let number = self.newest() + 1;
        self.log.retain(|(_, other, _)| *other != name);
        self.log.push((number, name, statement));
    }
}

/// One part of a SET.
struct Assignment {
    /// In lower case. A user variable's has its `@`.
    name: String,
    span: Span,
    value: Span,
}

impl Assignment {
    fn read(sql: &Sql, span: Span) -> Result<Self> {
        if sql.is_any(span.start, &["names", "character", "charset", "char"]) {
            return Ok(Self { name: "names".to_owned(), span, value: 0..0 });
        }
        let at = span.start + usize::from(sql.is_any(span.start, &["session", "local"]));
        let name = if sql.kind(at) == Kind::Variable { sql.variable(at) } else { sql.lower_name(at) };
        let name = ["@@session.", "@@local.", "@@"].iter().find_map(|scope| name.strip_prefix(scope)).unwrap_or(&name);
        let is_plain = name.starts_with('@') || name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !sql.is_any(at + 1, &["=", ":="])
            || !is_plain
            || name == "password"
            || sql.find(span.clone(), &["for"]).is_some()
        {
            return Err(not_served(sql));
        }
        if GUARDED.iter().any(|start| name.starts_with(start)) {
            return Err(refuse(format_args!("`{name}` must stay as it is on the shards"), "leave it out"));
        }
        if name == "character_set_results" && WIDE_CHARSETS.contains(&&*sql.lower_name(at + 2)) {
            return Err(wide_results());
        }
        Ok(Self { name: name.to_owned(), value: at + 2..span.end, span })
    }

    fn is_users(&self) -> bool {
        self.name.starts_with('@')
    }
}

impl Session {
    pub(super) async fn set(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        let is_characteristic =
            |from: usize| sql.is(from, "transaction") && (from..sql.len()).all(|at| sql.is_any(at, &CHARACTERISTICS));
        let is_for_next =
            |name: &str| sql.len() == 4 && ["@@tx_", "@@transaction_"].iter().any(|start| name.starts_with(start));
        if is_characteristic(1) || is_for_next(&sql.variable(1)) && sql.is_any(2, &["=", ":="]) {
            if self.is_in_transaction() {
                return Err(Code::IN_TRANSACTION
                    .failure("Transaction characteristics can't be changed while a transaction is in progress"));
            }
            self.transaction.characteristics.push(sql.copy(sql.all()));
            return DONE;
        }
        if sql.is_any(1, &["session", "local"]) && is_characteristic(2) {
            let outcome = self.run_anywhere(sql.bytes).await?;
            self.settings.record(sql.show(2..sql.len()).to_lowercase(), sql.copy(sql.all()));
            return Ok(outcome);
        }
        let parts =
            sql.split(1..sql.len()).into_iter().map(|span| Assignment::read(sql, span)).collect::<Result<Vec<_>>>()?;
        let traits = Traits::of(sql, sql.all(), self.database())?;
        let is_computed = sql.has(sql.all(), &["("]) || traits.asks_session || traits.uses_insert_id;
        if is_computed && parts.iter().all(Assignment::is_users) {
            let values = list(parts.iter().map(|part| sql.copy(part.value.clone())), ", ");
            let names = list(parts.iter().map(|part| sql.token(part.span.start)), ", ");
            let outcome = self.run_instead(&text!("SELECT ", values, " INTO ", names)).await;
            return outcome.and(DONE);
        }
        self.check_functions(&traits).await?;
        if sql.has(sql.all(), &["from", "table"])
            || traits.asks_session
            || traits.uses_insert_id
            || traits.uses_named_locks
        {
            return Err(refuse(
                "it sets a system variable beside a value that the router must work out",
                "set them apart",
            ));
        }
        let link = self.any_link().await?;
        self.links[link].backend.run(sql.bytes).await?;
        let done = self.keep_warnings(link).await?;
        // If its new state cannot be learnt, the connection goes, and that state with it.
        let had_autocommit = self.settings.autocommits;
        self.learn(link, sql, &parts, &traits).await.inspect_err(|why| drop(self.links[link].backend.lose(why)))?;
        if self.settings.autocommits && !had_autocommit {
            self.end_transaction(true).await?;
        }
        Ok(Outcome::Done(done))
    }

    async fn learn(&mut self, link: usize, sql: &Sql<'_>, parts: &[Assignment], traits: &Traits) -> Result<()> {
        if parts.iter().any(|part| WATCHED.iter().any(|start| part.name.starts_with(start))) {
            let question = "SELECT @@character_set_client, @@sql_mode, @@autocommit + 0, @@sql_select_limit LIMIT 1";
            let answer = self.links[link].backend.query(question).await?;
            let settings = &mut self.settings;
            settings.dialect.charset =
                answer.parse::<String>(0).and_then(|name| Charset::from_name(&name)).ok_or_else(wide_results)?;
            settings.dialect.sql_mode = mode_bits(&answer.parse::<String>(1).unwrap_or_default());
            settings.autocommits = answer.parse::<u8>(2) != Some(0);
            settings.select_limit = answer.parse(3).filter(|limit| *limit != u64::MAX);
        }
        for Assignment { name, span, value } in parts {
            if name.starts_with('@') {
                self.learn_variables(link, sql, &[span.start]).await?;
                continue;
            }
            // A word such as DEFAULT may stand for more than a value.
            let assignment = match value.is_empty() || value.len() == 1 && sql.kind(value.start) != Kind::Variable {
                true => sql.copy(span.clone()),
                false => text!(name, " = ", self.value_of(link, format!("@@session.{name}").as_bytes()).await?.literal),
            };
            self.settings.record(name.clone(), text!("SET ", assignment));
        }
        self.learn_variables(link, sql, &traits.assigned).await
    }

    /// After a statement has set these user variables on one link.
    pub(super) async fn learn_variables(&mut self, link: usize, sql: &Sql<'_>, tokens: &[usize]) -> Result<()> {
        for at in tokens {
            let (name, value) = (sql.variable(*at), self.value_of(link, sql.token(*at)).await?);
            match &*name {
                SPREAD_WRITES => self.settings.spreads_writes = value.is_true,
                FLOAT_SUMS => self.settings.sums_floats = value.is_true,
                _ => {}
            }
            self.settings.record(name, text!("SET ", sql.token(*at), " = ", value.literal));
        }
        self.links[link].state.synced = self.settings.newest();
        Ok(())
    }

    pub(super) async fn value_of(&mut self, link: usize, variable: &[u8]) -> Result<Value> {
        let question = fill("SELECT ?, CAST(? AS BINARY), CHARSET(?), COLLATION(?) LIMIT 1", variable);
        let answer = self.links[link].backend.query(question).await?;
        let [charset, collation] = [2, 3].map(|column| answer.parse::<String>(column).unwrap_or_default());
        let literal = match (answer.cell(0), &answer.columns[0]) {
            (None, _) => b"NULL".to_vec(),
            (Some(digits), column) if column.is_floating() => floating_literal(digits),
            (Some(digits), column) if column.is_integer() || column.is_decimal() => digits.to_vec(),
            _ => text_literal(&charset, &collation, answer.cell(1).unwrap_or_default()),
        };
        let is_true = answer
            .cell(0)
            .is_some_and(|text| [&b"1"[..], b"on", b"true"].iter().any(|word| text.eq_ignore_ascii_case(word)));
        let shown = if literal.starts_with(b"_") {
            text!("'", answer.cell(0).unwrap_or_default(), "'")
        } else {
            literal.clone()
        };
        Ok(Value { literal, shown, is_true })
    }
}
