use cdc_change::{Cell, Op, TableSchema};
use cdc_format::Format::Canal;

use crate::topic::{Topic, cell, life_of_a_row, pick, statements, table, truncate, update};

#[test]
fn each_row_change_is_a_flat_message() {
    let events = life_of_a_row(Canal);
    let update = concat!(
        r#"{"data":[{"id":"7","note":null}],"database":"shop","es":1798859045123,"gtid":"0-1-23","id":41,"#,
        r#""isDdl":false,"mysqlType":{"id":"int","note":"varchar(9)"},"old":[{"note":"a"}],"pkNames":["id"],"#,
        r#""sql":"","sqlType":{"id":4,"note":12},"table":"item","ts":1798859045123,"type":"UPDATE"}"#,
    );
    assert_eq!(events[1], update);
    let images = [
        r#"["INSERT",[{"id":"7","note":"a"}],null]"#,
        r#"["UPDATE",[{"id":"7","note":null}],[{"note":"a"}]]"#,
        r#"["DELETE",[{"id":"7","note":null}],null]"#,
    ];
    assert_eq!(pick(&events, &["/type", "/data", "/old"]), images);
}

#[test]
fn old_has_a_changed_key_and_a_replaced_null() {
    let events = update(Canal, [cell("7"), Cell::Null], [cell("8"), cell("b")]);
    assert_eq!(pick(&events, &["/data", "/old"]), [r#"[[{"id":"8","note":"b"}],[{"id":"7","note":null}]]"#]);
}

#[test]
fn a_column_that_was_not_logged_appears_nowhere() {
    let picked = |after| pick(&update(Canal, [cell("7"), Cell::Absent], after), &["/data", "/old", "/sqlType"]);
    assert_eq!(picked([cell("8"), Cell::Absent]), [r#"[[{"id":"8"}],[{"id":"7"}],{"id":4}]"#]);
    assert_eq!(picked([Cell::Absent, cell("b")]), [r#"[[{"id":"7","note":"b"}],[{}],{"id":4,"note":12}]"#]);
}

#[test]
fn a_table_without_a_key_has_no_key_names() {
    let log = TableSchema { key: Vec::new(), ..table("log") };
    let events = Topic::new().begin().rows(&log, Op::Insert, &[&[cell("7"), cell("a")]]).commit().render(Canal);
    assert_eq!(pick(&events, &["/pkNames"]), ["[null]"]);
}

#[test]
fn a_snapshot_is_inserts() {
    let events = Topic::new().snapshot().render(Canal);
    assert_eq!(pick(&events, &["/type", "/data", "/gtid"]), [r#"["INSERT",[{"id":"7","note":"a"}],""]"#]);
}

#[test]
fn ddl_has_a_type_for_each_kind_of_statement() {
    let whole = concat!(
        r#"{"data":null,"database":"shop","es":1798859045123,"gtid":"0-1-23","id":40,"isDdl":true,"mysqlType":null,"#,
        r#""old":null,"pkNames":null,"sql":"TRUNCATE item","sqlType":null,"table":"item","ts":1798859045123,"#,
        r#""type":"TRUNCATE"}"#,
    );
    assert_eq!(truncate(Canal), [whole]);
    let types = [
        r#"["QUERY",""]"#,
        r#"["CREATE","a"]"#,
        r#"["ALTER","a"]"#,
        r#"["CINDEX","a"]"#,
        r#"["DINDEX","a"]"#,
        r#"["RENAME","b"]"#,
        r#"["RENAME","c"]"#,
        r#"["ERASE","c"]"#,
        r#"["QUERY",""]"#,
        r#"["QUERY",""]"#,
    ];
    assert_eq!(pick(&statements(Canal), &["/type", "/table"]), types);
}
