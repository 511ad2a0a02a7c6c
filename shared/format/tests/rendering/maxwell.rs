use cdc_change::Cell;
use cdc_format::Format::Maxwell;

use crate::topic::{Topic, cell, life_of_a_row, pick, statements, truncate, update};

#[test]
fn the_last_row_change_has_commit_in_place_of_xoffset() {
    let expected = [
        r#"{"database":"shop","table":"item","type":"insert","ts":1798859045,"xid":310,"data":{"id":7,"note":"a"},"xoffset":40}"#,
        r#"{"database":"shop","table":"item","type":"update","ts":1798859045,"xid":310,"data":{"id":7,"note":null},"old":{"note":"a"},"xoffset":41}"#,
        r#"{"database":"shop","table":"item","type":"delete","ts":1798859045,"xid":310,"data":{"id":7,"note":null},"commit":true}"#,
    ];
    assert_eq!(life_of_a_row(Maxwell), expected);
}

#[test]
fn a_column_that_was_not_logged_appears_nowhere() {
    let picked = |after| pick(&update(Maxwell, [cell("7"), Cell::Absent], after), &["/data", "/old"]);
    assert_eq!(picked([cell("8"), Cell::Absent]), [r#"[{"id":8},{"id":7}]"#]);
    assert_eq!(picked([Cell::Absent, cell("b")]), [r#"[{"id":7,"note":"b"},{}]"#]);
}

#[test]
fn a_snapshot_is_a_bootstrap() {
    let expected = [
        r#"{"database":"shop","table":"item","type":"bootstrap-start","ts":1798859045,"data":{}}"#,
        r#"{"database":"shop","table":"item","type":"bootstrap-insert","ts":1798859045,"data":{"id":7,"note":"a"}}"#,
        r#"{"database":"shop","table":"item","type":"bootstrap-complete","ts":1798859045,"data":{}}"#,
    ];
    assert_eq!(Topic::new().snapshot().render(Maxwell), expected);
}

#[test]
fn ddl_has_a_message_for_each_table() {
    let whole =
        r#"{"database":"shop","table":"item","type":"table-truncate","ts":1798859045123,"sql":"TRUNCATE item"}"#;
    assert_eq!(truncate(Maxwell), [whole]);

    let events = statements(Maxwell);
    assert_eq!(
        events[0],
        r#"{"database":"shop","type":"database-create","ts":1798859045123,"sql":"CREATE DATABASE shop"}"#
    );
    let tables = [
        r#"["table-create","a"]"#,
        r#"["table-alter","a"]"#,
        r#"["table-alter","a"]"#,
        r#"["table-alter","a"]"#,
        r#"["table-alter","a"]"#,
        r#"["table-alter","b"]"#,
        r#"["table-alter","d"]"#,
        r#"["table-drop","c"]"#,
        r#"["table-drop","e"]"#,
    ];
    assert_eq!(pick(&events[1..10], &["/type", "/table"]), tables);
    assert_eq!(pick(&events[10..], &["/type"]), [r#"["database-alter"]"#, r#"["database-drop"]"#]);
}
