//! Runs DDL on a real server and on a catalog, and compares the two after every statement.
//!
//! `DDL_SEEDS=100..900` runs those seeds instead of the usual few. One or two in a hundred fail by the server's
//! own fault: a refused RENAME INDEX still makes a foreign key's index permanent, and MariaDB can forget a foreign
//! key during a statement that it refuses, or one about another table.

mod facts;
mod pair;
mod random;

use std::{env, ops::Range};

use cdc_change::Charset;
use cdc_ddl::defer_indexes;
use integration::{Flavor, Server};
use pair::Pair;
use random::Generator;

const STATEMENTS_PER_SEED: usize = 80;
const FAST_DDL: &[&str] = &["--skip-log-bin", "--innodb-flush-log-at-trx-commit=0"];

#[tokio::test]
async fn the_catalog_holds_what_the_server_holds() {
    let mut failures = Vec::new();
    for flavor in Flavor::under_test() {
        let server = Server::start(flavor, FAST_DDL).await;
        let mut pair = Pair::new(&server).await;
        let mut found = hard_statements(&mut pair, flavor).await;
        found.extend(statements_in_double_byte_charsets(&mut pair).await);
        found.extend(deferred_indexes(&mut pair, flavor).await);
        found.extend(random_statements(&mut pair, flavor).await);
        failures.extend(found.into_iter().map(|failure| format!("{flavor}: {failure}")));
    }
    assert!(failures.is_empty(), "{} differences:\n\n{}", failures.len(), failures.join("\n\n"));
}

async fn hard_statements(pair: &mut Pair, flavor: Flavor) -> Vec<String> {
    let mut failures = Vec::new();
    for script in include_str!("hard.sql").split("\n\n") {
        pair.reset().await;
        for line in script.lines().filter(|line| !line.starts_with("--")) {
            let (flavors, sql) = line.strip_prefix('[').and_then(|line| line.split_once("] ")).unwrap_or(("", line));
            let is_named = |name| name == flavor.name() || name == "8+" && flavor.is_mysql_8_or_later();
            if (flavors.is_empty() || flavors.split(' ').any(is_named))
                && let Err(failure) = pair.must_run(sql.as_bytes()).await
            {
                failures.push(failure);
                break;
            }
        }
    }
    failures
}

/// Each of these characters ends in a backslash or a backtick.
async fn statements_in_double_byte_charsets(pair: &mut Pair) -> Vec<String> {
    let mut failures = Vec::new();
    for (charset, lead) in [(Charset::Gbk, 0x81), (Charset::Big5, 0xB3), (Charset::Sjis, 0x95), (Charset::Cp932, 0x95)]
    {
        pair.reset().await;
        pair.set_names(charset).await;
        let sql = b"CREATE TABLE t (a?` INT COMMENT '?\\', b?\\ ENUM('?\\','?`\\''), `c?\\` INT) CHARSET utf8mb4";
        failures.extend(pair.must_run(&sql.map(|byte| if byte == b'?' { lead } else { byte })).await.err());
    }
    failures
}

async fn deferred_indexes(pair: &mut Pair, flavor: Flavor) -> Vec<String> {
    let mut cases = vec![
        ("(id INT PRIMARY KEY, a INT, `b,)` TEXT, KEY (a) COMMENT 'x,\\n)', UNIQUE (a, id), KEY k (`b,)`(3), a))", 2),
        ("(id INT AUTO_INCREMENT PRIMARY KEY, a INT CHECK (a > 0), KEY (a DESC), CHECK (a < 9))", 1),
        ("(id INT PRIMARY KEY, a INT, KEY USING BTREE (a)) PARTITION BY HASH (id) PARTITIONS 2", 1),
        ("(id INT PRIMARY KEY, a INT AUTO_INCREMENT, b INT, KEY (a), KEY (b))", 0),
        ("(id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES t (id))", 0),
        ("(id INT PRIMARY KEY, a INT, KEY (a)) ENGINE=MyISAM", 0),
        ("(id INT, a INT, KEY (a))", 0),
    ];
    if flavor.is_mysql_8_or_later() {
        cases.push(("(id INT PRIMARY KEY, a INT, KEY (a) INVISIBLE, KEY ((a + 1)), KEY (id, a) INVISIBLE)", 3));
    }
    let mut failures = Vec::new();
    for (definition, deferred) in cases {
        pair.reset().await;
        failures.extend(pair.must_run(format!("CREATE TABLE t {definition}").as_bytes()).await.err());
        // MySQL 8 prints collations differently for a table that was made from its own output.
        let first = pair.show_create("`d`.`t`").await;
        for sql in ["DROP TABLE t", &first] {
            failures.extend(pair.must_run(sql.as_bytes()).await.err());
        }
        let printed = pair.show_create("`d`.`t`").await;
        let (create, indexes) = defer_indexes(&printed, &pair.session());
        let additions = indexes.iter().map(|index| format!("ADD {index}")).collect::<Vec<_>>().join(", ");
        for sql in ["DROP TABLE t", &create, &format!("ALTER TABLE t {additions}")] {
            failures.extend(pair.must_run(sql.as_bytes()).await.err());
        }
        if indexes.len() != deferred || pair.show_create("`d`.`t`").await != printed {
            failures.push(format!("{printed}\nwas split into\n{create}\n{indexes:?}"));
        }
    }
    failures
}

async fn random_statements(pair: &mut Pair, flavor: Flavor) -> Vec<String> {
    let mut failures = Vec::new();
    let mut accepted = 0;
    for seed in seeds() {
        pair.reset().await;
        let mut generator = Generator::new(seed, flavor);

        for _ in 0..STATEMENTS_PER_SEED {
            let sql = generator.statement(&pair.catalog);
            match pair.run(sql.as_bytes()).await {
                Ok(outcome) => {
                    accepted += usize::from(outcome.is_ok());
                    println!("{flavor}, seed {seed}, {}: {sql}", if outcome.is_ok() { "ran" } else { "refused" });
                }
                Err(difference) => {
                    failures.push(format!("DDL_SEEDS={seed}..{}: {difference}", seed + 1));
                    break;
                }
            }
        }
    }
    let tried = seeds().count() * STATEMENTS_PER_SEED;
    println!("{flavor} accepted {accepted} of {tried} random statements");
    if accepted < tried / 5 {
        failures.push(format!("the server accepted only {accepted} of {tried} random statements"));
    }
    failures
}

fn seeds() -> Range<u64> {
    let text = env::var("DDL_SEEDS").unwrap_or_else(|_| "0..8".to_owned());
    let (first, end) = text.split_once("..").expect("DDL_SEEDS is a range");
    first.parse().unwrap()..end.parse().unwrap()
}
