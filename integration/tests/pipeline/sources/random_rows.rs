//! Random rows of every type are the same in the binlog's events, in a snapshot, on the source and on the target.
//! `CDC_SEED` draws others.

use std::env;

use fastrand::Rng;
use integration::{Pipeline, Program, SYNC, Server};
use serde_json::{Value, json};

use super::{
    published,
    random_columns::{Column, Form, random_columns},
    rows, snapshot,
};
use crate::flavors;

const ROWS: u64 = 30;

/// An expression that prints the column as text, and loses nothing.
fn printing(form: Form, name: &str) -> String {
    let base64 = |bytes: &str| format!(r"REPLACE(TO_BASE64({bytes}), '\n', '')");
    match form {
        Form::Integer => format!("CAST({name} + 0 AS DECIMAL(30))"),
        Form::Float | Form::Double => format!("{name} * 1e0"),
        Form::Bytes => base64(name),
        Form::Geometry => format!("CONCAT(ST_SRID({name}), ' ', {})", base64(&format!("ST_AsBinary({name})"))),
        Form::Vector => format!("VECTOR_TO_STRING({name})"),
        Form::Decimal | Form::Text | Form::Timestamp | Form::Set | Form::Json => name.to_owned(),
    }
}

fn agrees(form: Form, value: &Value, printed: &str) -> bool {
    // MySQL 5.7 fails to escape this character.
    let escaped = printed.replace('\x1f', r"\u001f");
    let parsed = || serde_json::from_str::<Value>(&escaped).unwrap_or_else(|error| panic!("{error}: {printed}"));
    match form {
        _ if printed == "NULL" => value.is_null(),
        Form::Integer | Form::Json | Form::Vector => *value == parsed(),
        Form::Float => value.as_f64().map(|number| number as f32) == printed.parse::<f64>().ok().map(|n| n as f32),
        Form::Double => value.as_f64() == printed.parse().ok(),
        Form::Decimal => {
            let unpadded = printed.trim_start_matches('0');
            *value
                == if unpadded.is_empty() || unpadded.starts_with('.') {
                    format!("0{unpadded}")
                } else {
                    unpadded.into()
                }
        }
        Form::Text | Form::Bytes => value == printed,
        Form::Timestamp => *value == printed.replace(' ', "T") + "Z",
        Form::Set => *value == json!(printed.split_terminator(',').collect::<Vec<_>>()),
        Form::Geometry => format!("{} {}", value["srid"], value["wkb"].as_str().unwrap_or_default()) == printed,
    }
}

async fn create_and_fill(server: &Server, table: &str, columns: &[Column], rng: &mut Rng) {
    let declared: String =
        columns.iter().enumerate().map(|(n, column)| format!(", c{n} {}", column.declared)).collect();
    let row = |id| {
        let value = |column: &Column| if rng.u8(..10) == 0 { "NULL".to_owned() } else { (column.value)(rng) };
        format!("({id}, {})", columns.iter().map(value).collect::<Vec<_>>().join(", "))
    };
    let rows = (1..=ROWS).map(row).collect::<Vec<_>>().join(", ");
    let settings = "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '-03:30'";
    let create = format!("CREATE TABLE {table} (id INT PRIMARY KEY{declared})");
    eprintln!("{create}");
    server.sql(&format!("{settings}; {create}; INSERT INTO {table} VALUES {rows}")).await;
}

#[tokio::test]
async fn the_binlog_a_snapshot_the_source_and_the_target_agree_on_random_rows() {
    let seed = env::var("CDC_SEED").map_or(1, |seed| seed.parse().expect("CDC_SEED is a number"));
    for flavor in flavors() {
        let (mut pipeline, mut rng) = (Pipeline::new(flavor, &[]).await, Rng::with_seed(seed));
        pipeline.start().await;
        for fraction in 0..=6 {
            let (table, columns) = (format!("shop.t{fraction}"), random_columns(&mut rng, flavor, fraction));
            create_and_fill(&pipeline.source, &table, &columns, &mut rng).await;
            let logged = rows(&published(&mut pipeline.suite, &table, ROWS).await);
            let read = rows(&snapshot(&mut pipeline.suite, &table).await);
            let list: Vec<_> =
                columns.iter().enumerate().map(|(n, column)| printing(column.form, &format!("c{n}"))).collect();
            let select = format!("SET time_zone = '+00:00'; SELECT {} FROM {table} ORDER BY id", list.join(", "));
            let printed = pipeline.source.sql(&select).await;
            assert_eq!([logged.len(), read.len(), printed.len()], [ROWS as usize; 3]);

            for ((logged, read), printed) in logged.iter().zip(&read).zip(&printed) {
                for (n, (column, printed)) in columns.iter().zip(printed).enumerate() {
                    let (logged, read) = (&logged[format!("c{n}")], &read[format!("c{n}")]);
                    assert!(
                        logged == read && agrees(column.form, logged, printed),
                        "seed {seed}, {table}.c{n} {:.60}\nbinlog: {logged}\nsnapshot: {read}\nserver: {printed:?}",
                        column.declared
                    );
                }
            }
            // These put every value in a before image too.
            let changes = format!("UPDATE {table} SET id = -id WHERE id % 2; DELETE FROM {table} WHERE id % 10 = 0");
            pipeline.source.sql(&format!("SET sql_mode = 'ALLOW_INVALID_DATES'; {changes}")).await;
        }
        pipeline.assert_converges().await;
        pipeline.suite.run(Program::Otter, &["recopy", SYNC]).await.success();
        pipeline.assert_converges().await;
    }
}
