//! Capture, apply and the first copy on tables of other shapes than sysbench's.

use std::fmt::Display;

use fastrand::Rng;
use integration::{Server, inserts};

use crate::{
    Bench,
    apply::{Race, race_first_copy},
    read::CaptureRace,
    workload::{run_each, run_packed},
};

const ROWS: usize = 100_000;
const TRANSACTIONS: usize = 10_000;
const TABLES: usize = 5_000;
const ID: &str = "id INT PRIMARY KEY";

/// A table that begins with the columns `k` and `c`. In its SQL, `#` stands for a row's number.
#[derive(Clone)]
struct Shape {
    name: &'static str,
    columns: String,
    values: String,
    finds_row: &'static str,
    rows: usize,
    transactions: usize,
    tables: usize,
    /// Each row has children, which a cascade deletes with it.
    has_children: bool,
    /// The least ratio for OLTP.
    goal: f64,
}

fn shapes(bench: Bench) -> [Shape; 9] {
    let [rows, transactions, tables] = [ROWS, TRANSACTIONS, TABLES].map(|size| bench.scaled(size));
    let (finds_row, has_children, goal) = ("id = #", false, 2.0);
    let shape = |name, columns: &str, values: &str| {
        let (columns, values) = (columns.to_owned(), values.to_owned());
        Shape { name, columns, values, finds_row, rows, transactions, tables: 1, has_children, goal }
    };
    let smaller = |by: usize, shape| Shape { rows: rows.div_ceil(by), ..shape };
    let wide: String = (3..200).map(|n| format!(", c{n} {}", ["INT", "VARCHAR(20)"][n % 2])).collect();
    let blob = "CONCAT(#, REPEAT(UNHEX(SHA2(#, 512)), 16384))";
    [
        Shape {
            finds_row: "id = LEFT(SHA2(#, 256), 32)",
            ..shape("text key", "id VARCHAR(40) PRIMARY KEY", "LEFT(SHA2(#, 256), 32)")
        },
        Shape {
            finds_row: "shop = # % 100 AND id = # DIV 100",
            ..shape("composite key", "shop INT, id INT, PRIMARY KEY (shop, id)", "# % 100, # DIV 100")
        },
        shape(
            "unique keys",
            &format!("{ID}, mail VARCHAR(60) UNIQUE, code BIGINT UNSIGNED UNIQUE"),
            "#, SHA2(UUID(), 224), UUID_SHORT()",
        ),
        Shape { has_children: true, ..smaller(3, shape("foreign keys", ID, "#")) },
        Shape { goal: 1.0, transactions: transactions.div_ceil(10), ..smaller(50, shape("no key", "id INT", "#")) },
        smaller(10, shape("200 columns", &format!("{ID}{wide}"), &format!("#{}", ", #".repeat(197)))),
        Shape {
            transactions: transactions.div_ceil(200),
            ..smaller(500, shape("1 MB rows", &format!("{ID}, body LONGBLOB"), &format!("#, {blob}")))
        },
        smaller(rows, shape("one hot row", ID, "#")),
        Shape { tables, ..smaller(tables, shape("many tables", ID, "#")) },
    ]
}

fn wanted_shapes(bench: Bench) -> impl Iterator<Item = Shape> {
    let wanted = std::env::var("CDC_SHAPES").unwrap_or_default();
    shapes(bench)
        .into_iter()
        .filter(move |shape| shape.name.contains(&wanted))
        .inspect(|shape| println!(" {}", shape.name))
}

pub async fn apply(bench: Bench) {
    let mut race = Race::start(bench).await;
    for shape in wanted_shapes(bench) {
        race.prepare(async |source| shape.create(source).await).await;
        race.run("bulk", &shape.table(0), Some(1.0), async |source| shape.fill(source).await).await;
        race.run("OLTP", &shape.table(0), Some(shape.goal), async |source| shape.change(source).await).await;
    }
}

pub async fn capture(bench: Bench) {
    let mut race = CaptureRace::start(bench).await;
    for shape in wanted_shapes(bench) {
        shape.create(&race.source).await;
        race.run("bulk", &shape.table("*"), None, async |source| shape.fill(source).await).await;
        race.run("OLTP", &shape.table("*"), None, async |source| shape.change(source).await).await;
    }
}

pub async fn copy(bench: Bench) {
    for shape in wanted_shapes(bench) {
        let fill = async |source: &Server| {
            shape.create(source).await;
            shape.fill(source).await
        };
        race_first_copy(bench, "first copy", &shape.table(0), None, fill).await;
    }
}

impl Shape {
    fn table(&self, ending: impl Display) -> String {
        format!("shop.t_{}_{ending}", self.name.replace(' ', "_"))
    }

    async fn create(&self, source: &Server) {
        let create =
            |n| format!("CREATE TABLE {} (k INT NOT NULL, c CHAR(64) NOT NULL, {})", self.table(n), self.columns);
        let child = format!(
            "CREATE TABLE {} (parent INT, line INT, c CHAR(64), PRIMARY KEY (parent, line),
                 FOREIGN KEY (parent) REFERENCES {} (id) ON DELETE CASCADE)",
            self.table("child"),
            self.table(0)
        );
        run_each(source, (0..self.tables).map(create).chain(self.has_children.then_some(child))).await;
    }

    /// Both return the number of row changes.
    async fn fill(&self, source: &Server) -> usize {
        let values = format!("0, SHA2(n, 256), {}", self.values.replace('#', "n"));
        let parents = (0..self.tables).map(|table| inserts(&self.table(table), self.rows, &values));
        let children = if self.has_children { 2 * self.rows } else { 0 };
        let all =
            Vec::from_iter(parents.chain([inserts(&self.table("child"), children, "n DIV 2, n % 2, SHA2(n, 256)")]));
        run_each(source, all.iter().flat_map(|inserts| inserts.split_terminator(';')).map(String::from)).await;
        self.tables * self.rows + children
    }

    async fn change(&self, source: &Server) -> usize {
        let mut dice = Rng::with_seed(1);
        let transaction = |turn| {
            let table = self.table(dice.usize(..self.tables));
            let (row, values) = (self.finds_row, &self.values);
            let children = if self.has_children {
                format!("; INSERT INTO {} VALUES (#, 0, ''), (#, 1, '')", self.table("child"))
            } else {
                String::new()
            };
            let statements = [
                format!("UPDATE {table} SET k = k + 1 WHERE {row}"),
                format!("UPDATE {table} SET c = SHA2('turn {turn}', 256) WHERE {row}"),
                format!(
                    "DELETE FROM {table} WHERE {row}; INSERT INTO {table} VALUES (0, '{turn}', {values}){children}"
                ),
            ];
            format!(
                "BEGIN; {}; COMMIT",
                statements.map(|sql| sql.replace('#', &dice.usize(..self.rows).to_string())).join("; ")
            )
        };
        run_packed(source, (0..self.transactions).map(transaction)).await;
        self.transactions * if self.has_children { 6 } else { 4 }
    }
}
