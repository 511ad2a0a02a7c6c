//! Each column type has one documented JSON form, from the binlog and from a snapshot alike.

use integration::{Flavor, TOPIC};
use serde_json::{Value, json};

use crate::{captured_shop, flavors, has_id};

/// A column's type, a value in SQL, and that value in an event.
fn samples(flavor: Flavor) -> Vec<(&'static str, &'static str, Value)> {
    let document = if flavor.is_mariadb() { json!(r#"{"a": [2, null, "ü"]}"#) } else { json!({"a": [2, null, "ü"]}) };
    let mut samples = vec![
        ("TINYINT", "-128", json!(-128)),
        ("SMALLINT UNSIGNED", "65535", json!(65535)),
        ("MEDIUMINT", "-1", json!(-1)),
        ("INT UNSIGNED", "4294967295", json!(u32::MAX)),
        ("BIGINT", "-9223372036854775808", json!(i64::MIN)),
        ("BIGINT UNSIGNED", "18446744073709551615", json!(u64::MAX)),
        ("YEAR", "0", json!(0)),
        ("YEAR", "2155", json!(2155)),
        ("BIT(12)", "b'100000000011'", json!(2051)),
        ("FLOAT", "0.3", json!(0.3)),
        ("FLOAT", "1.2345678", json!(1.2345678)),
        ("DOUBLE", "2.5e-200", json!(2.5e-200)),
        ("DECIMAL(24,6)", "-123456789012.5", json!("-123456789012.500000")),
        ("DECIMAL(5,0)", "0", json!("0")),
        ("DATE", "'2024-02-29'", json!("2024-02-29")),
        ("DATE", "'0000-00-00'", json!("0000-00-00")),
        ("TIME", "'-838:59:59'", json!("-838:59:59")),
        ("TIME(1)", "'-00:00:01.5'", json!("-00:00:01.5")),
        ("DATETIME", "'0000-00-00 00:00:00'", json!("0000-00-00 00:00:00")),
        ("DATETIME(6)", "'9999-12-31 23:59:59.000010'", json!("9999-12-31 23:59:59.000010")),
        ("TIMESTAMP NULL", "'2030-06-01 05:30:00'", json!("2030-06-01T00:00:00Z")),
        ("TIMESTAMP(3) NULL", "'2030-01-01 00:00:00.12'", json!("2029-12-31T18:30:00.120Z")),
        ("VARCHAR(80) CHARSET utf8mb4", r#"'"\\\t🦦'"#, json!("\"\\\t🦦")),
        ("CHAR(5) CHARSET gbk", "'河流'", json!("河流")),
        ("TEXT CHARSET latin1", "'ß€'", json!("ß€")),
        ("VARCHAR(5) CHARSET utf16", "'é🦦'", json!("é🦦")),
        ("ENUM('small','large')", "'large'", json!("large")),
        ("SET('r','g','b')", "'b,r'", json!(["r", "b"])),
        ("SET('r')", "''", json!([])),
        ("BINARY(4)", "x'01'", json!("AQAAAA==")),
        ("VARBINARY(4)", "x'fffe00'", json!("//4A")),
        ("BLOB", "''", json!("")),
        ("JSON", r#"'{"a": [2, null, "ü"]}'"#, document),
        ("POINT", "POINT(2, 0)", json!({"srid": 0, "wkb": "AQEAAAAAAAAAAAAAQAAAAAAAAAAA"})),
        ("INT", "NULL", Value::Null),
    ];
    if flavor == Flavor::Mysql96 {
        samples.push(("VECTOR(2)", "STRING_TO_VECTOR('[0.5, -1.25]')", json!([0.5, -1.25])));
    }
    samples
}

#[tokio::test]
async fn the_binlog_and_a_snapshot_give_the_documented_json() {
    for flavor in flavors() {
        let (server, suite) = captured_shop(flavor).await;
        let samples = samples(flavor);
        let columns: String = samples.iter().enumerate().map(|(n, (kind, ..))| format!(", c{n} {kind}")).collect();
        let values: String = samples.iter().map(|(_, literal, _)| format!(", {literal}")).collect();
        let create = format!("CREATE TABLE shop.sample (id INT PRIMARY KEY{columns})");
        server
            .sql(&format!(
                "SET sql_mode = '', time_zone = '+05:30'; {create}; INSERT INTO shop.sample VALUES (1{values})"
            ))
            .await;

        for (op, from) in [("insert", "earliest"), ("snapshot", "latest")] {
            let settings =
                json!({"topic": TOPIC, "tables": ["shop.sample"], "from": from, "snapshot": op == "snapshot"});
            suite.broker.subscribe(op, settings).await;
            let event = suite.broker.consume_through(op, has_id(1)).await.into_iter().find(has_id(1)).unwrap();
            assert_eq!(event["op"], op);
            for (n, (kind, _, expected)) in samples.iter().enumerate() {
                assert_eq!(event["after"].get(format!("c{n}")), Some(expected), "{kind} in the {op} event");
            }
        }
    }
}
