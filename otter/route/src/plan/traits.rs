//! What a statement does besides reading and writing rows, as its words tell.

use crate::{
    failure::{Code, Result, refuse},
    sql::{Kind, Span, Sql},
};

/// Otter's connections set it to pass the guards.
const BYPASS: &str = "@otter_apply";
/// The router answers these, as no one shard knows.
const SESSION_FUNCTIONS: [&str; 9] = [
    "row_count",
    "found_rows",
    "connection_id",
    "database",
    "schema",
    "user",
    "current_user",
    "session_user",
    "system_user",
];
const LOCK_FUNCTIONS: [&str; 5] = ["get_lock", "release_lock", "release_all_locks", "is_free_lock", "is_used_lock"];
const CLOCK_FUNCTIONS: [&str; 12] = [
    "now",
    "curdate",
    "curtime",
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "unix_timestamp",
    "utc_date",
    "utc_time",
    "utc_timestamp",
];
const RANDOM_FUNCTIONS: [&str; 7] = ["rand", "uuid", "uuid_short", "sys_guid", "random_bytes", "sysdate", "uuid_v7"];

#[derive(Default)]
pub struct Traits {
    /// The tokens of the user variables that it sets.
    pub assigned: Vec<usize>,
    /// In lower case.
    pub calls: Vec<String>,
    pub asks_session: bool,
    pub uses_insert_id: bool,
    pub uses_named_locks: bool,
    pub is_random: bool,
    pub reads_clock: bool,
    pub locks_rows: bool,
    pub counts_found_rows: bool,
}

/// The name and the end of a function or variable whose value the router has.
pub fn session_value_at(sql: &Sql, at: usize) -> Option<(String, usize)> {
    if sql.kind(at) == Kind::Variable {
        let name = sql.variable(at).replace("session.", "").replace("global.", "");
        return ["@@warning_count", "@@error_count", "@@socket"].contains(&&*name).then_some((name, at + 1));
    }
    let is_call =
        sql.is(at + 1, "(") && sql.is(at + 2, ")") && !sql.follows(at, &["into", "insert", "replace", "ignore"]);
    let is_one = sql.is_any(at, &SESSION_FUNCTIONS) && (is_call || sql.is(at, "current_user"));
    is_one.then(|| (sql.lower_name(at), if is_call { at + 3 } else { at + 1 }))
}

impl Traits {
    /// Refuses what would reach past the cluster's tables.
    pub fn of(sql: &Sql, span: Span, database: &str) -> Result<Self> {
        let (mut traits, mut is_in_into) = (Self::default(), false);
        for at in span.filter(|at| matches!(sql.kind(*at), Kind::Word | Kind::Name | Kind::Variable)) {
            traits.asks_session |= session_value_at(sql, at).is_some();
            is_in_into = sql.follows(at, &["into"]) || is_in_into && sql.follows(at, &[","]);
            if sql.kind(at) == Kind::Variable {
                let name = sql.variable(at);
                if name == BYPASS {
                    return Err(refuse(
                        format_args!("{BYPASS} would pass the guards of a reshard"),
                        "use another name",
                    ));
                }
                traits.uses_insert_id |=
                    name.starts_with("@@") && (name.ends_with("identity") || name.ends_with("last_insert_id"));
                traits.assigned.extend((is_in_into || sql.is(at + 1, ":=")).then_some(at));
                continue;
            }
            let is_file = is_in_into && sql.is_any(at, &["outfile", "dumpfile"]);
            let is_sequence = sql.is_any(at, &["next", "previous"]) && sql.is(at + 1, "value") && sql.is(at + 2, "for");
            let call = if sql.is(at + 1, "(") { sql.lower_name(at) } else { String::new() };
            if is_file || is_sequence || ["load_file", "nextval", "lastval", "setval"].contains(&&*call) {
                return Err(refuse("files and sequences belong to one shard's server", "use that server directly"));
            }
            traits.locks_rows |= sql.is(at, "for") && sql.is_any(at + 1, &["update", "share"]) || sql.is(at, "lock");
            traits.reads_clock |= sql.is_any(at, &CLOCK_FUNCTIONS);
            traits.counts_found_rows |= sql.is(at, "sql_calc_found_rows");
            if call.is_empty() {
                continue;
            }
            if at > 1 && sql.is(at - 1, ".") && sql.table_name(at - 2) != database {
                return Err(Code::COMMAND_DENIED.failure(format_args!("This router serves only '{database}'")));
            }
            traits.uses_insert_id |= call == "last_insert_id";
            traits.uses_named_locks |= LOCK_FUNCTIONS.contains(&&*call);
            traits.is_random |= RANDOM_FUNCTIONS.contains(&&*call);
            if !traits.calls.contains(&call) && !sql.is_any(at, &["in", "values", "and", "or"]) {
                traits.calls.push(call);
            }
        }
        Ok(traits)
    }
}
