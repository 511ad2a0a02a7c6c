//! Queries made from a seed. Each has one right answer: its order is total, and it shows no value that is only one of
//! several that are equal under a collation.

use fastrand::Rng;
use integration::Shards;
use mysql_async::Params;

use super::{Reply, Twins};

const TEXTS: [&str; 6] = ["name", "exact", "old", "folded", "LEFT(name, 1)", "CONCAT(level, old)"];
/// `u.uid % 3` puts all equal values on one shard.
const OTHERS: [&str; 19] = [
    "n",
    "bytes",
    "price",
    "big",
    "ratio",
    "small",
    "level",
    "tags",
    "flags",
    "born",
    "seen",
    "stamp",
    "span",
    "y",
    "u.uid % 3",
    "(u.uid + 999) % 3 * 2000 + u.uid",
    "n * price",
    "IFNULL(n, 7)",
    "DATE(seen)",
];
const AGGREGATES: [&str; 22] = [
    "COUNT(*)",
    "COUNT(n)",
    "SUM(n)",
    "AVG(n)",
    "SUM(price)",
    "AVG(price)",
    "SUM(big)",
    "AVG(big)",
    "SUM(ratio)",
    "MIN(price)",
    "MAX(big)",
    "MIN(level)",
    "MAX(seen)",
    "MIN(span)",
    "MAX(small)",
    "RTRIM(MAX(exact))",
    "MIN(name) < 'a'",
    "COUNT(DISTINCT folded)",
    "COUNT(DISTINCT n, level)",
    "SUM(DISTINCT price)",
    "MAX(n) - MIN(n)",
    "ROUND(SUM(price) / COUNT(*), 2)",
];
const FILTERS: [&str; 12] = [
    "n > 2",
    "n IS NULL",
    "name = 'A'",
    "exact <> 'a'",
    "level IN ('low', 'aside')",
    "price BETWEEN 0 AND 2",
    "u.uid > 100",
    "u.uid % 3 = 1",
    "(u.uid % 3 = 0 OR u.uid > 560)",
    "born < '2021-01-01'",
    "u.uid IN (1, 2, 3, 50, 51, -7)",
    "EXISTS (SELECT 1 FROM post q WHERE q.uid = u.uid)",
];

struct Generator(Rng);

impl Generator {
    fn any(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.0.usize(..choices.len())]
    }

    fn some(&mut self, choices: &[&'static str], most: usize) -> Vec<&'static str> {
        let count = self.0.usize(1..=most);
        self.0.choose_multiple(choices.iter().copied(), count)
    }

    fn keys(&mut self, most: usize) -> Vec<&'static str> {
        let mut keys = self.some(&[&TEXTS[..], &OTHERS].concat(), most);
        self.0.shuffle(&mut keys);
        keys
    }

    fn order(&mut self, keys: &[&str]) -> String {
        keys.iter().map(|key| format!("{key}{}", self.any(&["", " DESC"]))).collect::<Vec<_>>().join(", ")
    }

    fn filter(&mut self) -> String {
        let (filters, word) = (self.some(&FILTERS, 2), self.any(&[" AND ", " OR "]));
        if self.0.bool() { String::new() } else { format!("WHERE {}", filters.join(word)) }
    }

    fn limit(&mut self, offset_max: u32) -> String {
        if self.0.u8(..4) == 0 {
            String::new()
        } else {
            format!("LIMIT {} OFFSET {}", self.0.u32(..12), self.0.u32(..offset_max))
        }
    }

    fn query(&mut self) -> String {
        let (join, id) = match self.any(&["", "", "JOIN", "LEFT JOIN"]) {
            "" => (String::new(), "u.uid"),
            join => (format!("{join} post p ON p.uid = u.uid"), "p.id"),
        };
        let (from, mut keys) = (format!("FROM user u {join} {}", self.filter()), self.keys(2));
        let shown: Vec<_> = keys.iter().copied().filter(|key| !TEXTS.contains(key) && *key != "flags").collect();
        match self.0.u8(..10) {
            0..3 => {
                keys.extend(["u.uid", id]);
                format!(
                    "SELECT u.uid, {} {from} ORDER BY {} {}",
                    self.keys(3).join(", "),
                    self.order(&keys),
                    self.limit(1600)
                )
            }
            3 if !shown.is_empty() => {
                format!("SELECT {} {from} ORDER BY {} {}", shown.join(", "), self.order(&shown), self.limit(1600))
            }
            4 if !shown.is_empty() => {
                format!("SELECT DISTINCT {} {from} ORDER BY {} {}", shown.join(", "), self.order(&shown), self.limit(9))
            }
            3..6 => format!("SELECT {} {from}", self.some(&AGGREGATES, 4).join(", ")),
            _ => {
                let items = [shown, self.some(&AGGREGATES, 3)].concat().join(", ");
                let having = self.any(&["", "", "HAVING c > 20", "HAVING AVG(price) > 20 OR MAX(n) IS NULL"]);
                let (groups, by_count) =
                    (keys.join(", "), self.any(&["", "c DESC, ", "SUM(price) / c2, "]).replace("c2", "COUNT(*)"));
                format!(
                    "SELECT COUNT(*) c, {items} {from} GROUP BY {groups} {having} ORDER BY {by_count}{} {}",
                    self.order(&keys),
                    self.limit(9)
                )
            }
        }
    }
}

pub async fn compare(twins: &mut Twins, seed: u64, count: usize) {
    let mut generator = Generator(Rng::with_seed(seed));
    for number in 0..count {
        let mut sql = generator.query();
        // MySQL 9.6 itself can take each NULL of a TIME for a group of its own.
        if twins.whole.server_version().0 == 9 && (sql.contains("GROUP BY") || sql.contains("DISTINCT")) {
            sql = sql.replace("span", "seen");
        }
        let reply = twins.compare(&sql, (number % 4 == 0).then_some(Params::Empty)).await;
        assert!(matches!(reply, Reply::Rows(..)), "{sql} gives {reply:?}");
    }
}

/// With even shards, skewed ones, short ones, and a page among ties.
pub async fn deep_pages_fetch_few_rows(lab: &Shards, twins: &mut Twins) {
    let sent = async || {
        lab.servers[0].sql("SHOW GLOBAL STATUS LIKE 'Bytes_sent'").await[0][1].parse::<usize>().expect("a count")
    };
    for (filter, order) in [
        ("TRUE", "uid"),
        ("TRUE", "(uid + 999) % 3, uid DESC"),
        ("uid % 3 <> 1 OR uid > 580", "name, uid"),
        ("TRUE", "n"),
    ] {
        let before = sent().await;
        twins
            .succeed(&format!(
                "SELECT n, REPEAT('x', 5000) FROM user WHERE {filter} ORDER BY {order} LIMIT 3 OFFSET 1100"
            ))
            .await;
        let rows = (sent().await - before) / 5000;
        assert!(rows < 450, "by {order}, two shards send {rows} of their 1000 rows");
    }
}
