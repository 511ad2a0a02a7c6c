//! Damaged and hostile SQL gives an answer: no panic, no stack overflow, no runaway work.

use cdc_change::{Charset, TableName};
use cdc_ddl::{Catalog, Session, Statement, defer_indexes, parse};
use fastrand::Rng;

const SPLINTERS: &[&str] = &[
    "'",
    "\"",
    "`",
    "\\",
    "(",
    ")",
    ",",
    ".",
    ";",
    "/*",
    "/*!",
    "/*M!",
    "*/",
    "-- ",
    "0x",
    "x'",
    "1e",
    "\0",
    " CASE ",
    " END ",
    "18446744073709551615",
    " SET STATEMENT sql_mode=1 FOR ",
    " UPDATE ",
    " XA START ",
];

fn session(rng: &mut Rng) -> Session<'static> {
    let mariadb = rng.bool();
    Session {
        database: "d",
        sql_mode: if rng.bool() { 0 } else { rng.u64(..) },
        charset: if rng.bool() { Charset::Utf8mb4 } else { *rng.choice(Charset::ALL).unwrap() },
        server_charset: Charset::Latin1,
        mariadb,
        server_version: if mariadb { 101106 } else { rng.u32(50500..100000) },
        lower_case_names: rng.bool(),
        explicit_defaults_for_timestamp: rng.bool(),
    }
}

fn damage(sql: &mut Vec<u8>, statements: &[&str], rng: &mut Rng) {
    let at = rng.usize(..=sql.len());
    let end = sql.len().min(at + rng.usize(..8));
    let splinter = match rng.u8(..5) {
        0 => return sql.truncate(at),
        1 => Vec::new(),
        2 => vec![rng.u8(..)],
        3 => rng.choice(SPLINTERS).unwrap().as_bytes().to_vec(),
        _ => {
            let other = rng.choice(statements).unwrap().as_bytes();
            other[rng.usize(..other.len())..].to_vec()
        }
    };
    sql.splice(at..end, splinter);
}

#[test]
fn damaged_statements_leave_a_catalog_that_can_be_used() {
    let lines = include_str!("differential/hard.sql").lines().filter(|line| !line.is_empty());
    let statements = Vec::from_iter(lines.map(|line| line.split_once("] ").map_or(line, |(_, sql)| sql)));
    let mut tables_seen = 0;
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut catalog = Catalog::default();
        for statement in &statements {
            let (mut sql, session) = (statement.as_bytes().to_vec(), session(&mut rng));
            (0..rng.u8(..3)).for_each(|_| damage(&mut sql, &statements, &mut rng));
            let text = String::from_utf8_lossy(&sql);
            let (create, indexes) = defer_indexes(&text, &session);
            assert!(!indexes.is_empty() || create == text, "seed {seed}: {text}");
            let Statement::Ddl(ddl) = parse(&sql, &session) else { continue };
            assert!(ddl.names.iter().all(|(range, _)| sql.get(range.clone()).is_some()), "seed {seed}: {text}");
            let applied = catalog.apply(&ddl);
            assert!(applied.lost.iter().all(|(name, _)| !catalog.tables.contains_key(name)), "seed {seed}: {text}");
            for table in applied.tables.iter().filter_map(|name| catalog.tables.get(name)) {
                let schema = table.schema(&TableName::default());
                assert!(schema.key.iter().all(|&column| column < schema.columns.len()), "seed {seed}: {text}");
                tables_seen += 1;
            }
        }
    }
    assert!(tables_seen > 1000, "only {tables_seen} tables came through");
}

/// Recursion would overflow the stack on these, and quadratic work would take hours.
#[test]
fn deep_and_long_statements_are_read_in_one_pass() {
    let session = Session { sql_mode: 0, mariadb: true, ..session(&mut Rng::with_seed(0)) };
    for (start, repeated) in [
        ("CREATE TABLE t ", "("),
        ("CREATE TABLE t (a INT DEFAULT ", "CASE "),
        ("CREATE TABLE t (", "a INT,"),
        ("CREATE TABLE t (", ","),
        ("ALTER TABLE t ", "ADD ("),
        ("ALTER TABLE t ", "DROP a,"),
        ("ALTER TABLE t ", "x) "),
        ("ALTER TABLE t ADD a INT ", "/*!50000 "),
    ] {
        let sql = format!("{start}{}", repeated.repeat(50_000));
        let Statement::Ddl(ddl) = parse(sql.as_bytes(), &session) else { panic!("{start}{repeated} is DDL") };
        assert_eq!(Catalog::default().apply(&ddl).lost.len(), 1, "{start}{repeated}");
    }
}
