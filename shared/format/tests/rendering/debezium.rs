use cdc_change::Cell;
use cdc_format::Format::Debezium;

use crate::topic::{Topic, cell, life_of_a_row, pick, statements, truncate, update};

const IMAGES: &[&str] = &["/op", "/before", "/after"];

#[test]
fn row_changes_come_in_the_envelope() {
    let events = life_of_a_row(Debezium);
    let update = concat!(
        r#"{"before":{"id":7,"note":"a"},"after":{"id":7,"note":null},"source":{"version":""#,
        env!("CARGO_PKG_VERSION"),
        r#"","connector":"mysql","name":"hz","ts_ms":1798859045123,"ts_us":1798859045123456,"#,
        r#""ts_ns":1798859045123456000,"snapshot":"false","server_id":1,"gtid":"0-1-23","file":"binlog.000002","#,
        r#""pos":877,"thread":95,"query":null,"db":"shop","table":"item","row":41,"sequence":"41"},"#,
        r#""transaction":null,"op":"u","ts_ms":1798859045123,"ts_us":1798859045123456,"ts_ns":1798859045123456000}"#,
    );
    assert_eq!(events[1], update);
    let images = [
        r#"["c",null,{"id":7,"note":"a"}]"#,
        r#"["u",{"id":7,"note":"a"},{"id":7,"note":null}]"#,
        r#"["d",{"id":7,"note":null},null]"#,
    ];
    assert_eq!(pick(&events, IMAGES), images);
}

#[test]
fn a_key_change_is_a_delete_and_a_create() {
    let events = update(Debezium, [cell("7"), cell("a")], [cell("8"), cell("a")]);
    assert_eq!(pick(&events, IMAGES), [r#"["d",{"id":7,"note":"a"},null]"#, r#"["c",null,{"id":8,"note":"a"}]"#]);
}

#[test]
fn a_key_change_of_a_partly_logged_row_stays_an_update() {
    let events = update(Debezium, [cell("7"), Cell::Absent], [cell("8"), Cell::Absent]);
    assert_eq!(pick(&events, IMAGES), [r#"["u",{"id":7},{"id":8}]"#]);
}

#[test]
fn a_minimal_update_has_its_key_in_both_images() {
    let events = update(Debezium, [cell("7"), Cell::Absent], [Cell::Absent, cell("b")]);
    assert_eq!(pick(&events, IMAGES), [r#"["u",{"id":7},{"id":7,"note":"b"}]"#]);
}

#[test]
fn a_snapshot_is_only_its_rows() {
    let events = Topic::new().snapshot().render(Debezium);
    let members =
        ["/op", "/before", "/after", "/source/snapshot", "/source/gtid", "/source/thread", "/source/server_id"];
    assert_eq!(pick(&events, &members), [r#"["r",null,{"id":7,"note":"a"},"true",null,null,0]"#]);
}

#[test]
fn truncate_is_an_envelope_without_images() {
    assert_eq!(
        pick(&truncate(Debezium), &["/op", "/before", "/after", "/source/table"]),
        [r#"["t",null,null,"item"]"#]
    );
}

#[test]
fn other_ddl_is_a_schema_change_message() {
    let events = statements(Debezium);
    let tables = ["", "a", "a", "a", "a", "b", "c,e", "c,e", "", ""].map(|tables| format!(r#"["{tables}"]"#));
    assert_eq!(pick(&events, &["/source/table"]), tables);
    let members = ["/databaseName", "/schemaName", "/ts_ms", "/ddl", "/tableChanges"];
    assert_eq!(pick(&events, &members)[1], r#"["shop",null,1798859045123,"CREATE TABLE a (n INT)",[]]"#);
    let drops = r#""tableChanges":[{"type":"DROP","id":"\"shop\".\"c\"","table":null},{"type":"DROP","id":"\"shop\".\"e\"","table":null}]}"#;
    assert!(events[7].ends_with(drops), "{}", events[7]);
}
