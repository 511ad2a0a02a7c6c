use cdc_change::{Cell, ColumnKind, Entry, Op, Row, RowWriter, TableSchema, Transaction};
use cdc_format::{Format::Native, Style, describe_row};

use crate::topic::{TRANSACTION, Topic, cell, column, life_of_a_row, pick, table, truncate, update};

#[test]
fn row_changes_have_the_key_and_both_images() {
    let expected = [
        r#"{"offset":40,"op":"insert","db":"shop","table":"item","key":{"id":7},"before":null,"after":{"id":7,"note":"a"},"ts":"2027-01-02T03:04:05.123456Z","origin":"hz","txn":"0-1-23","commit":false}"#,
        r#"{"offset":41,"op":"update","db":"shop","table":"item","key":{"id":7},"before":{"id":7,"note":"a"},"after":{"id":7,"note":null},"ts":"2027-01-02T03:04:05.123456Z","origin":"hz","txn":"0-1-23","commit":false}"#,
        r#"{"offset":42,"op":"delete","db":"shop","table":"item","key":{"id":7},"before":{"id":7,"note":null},"after":null,"ts":"2027-01-02T03:04:05.123456Z","origin":"hz","txn":"0-1-23","commit":true}"#,
    ];
    assert_eq!(life_of_a_row(Native), expected);
}

#[test]
fn the_key_comes_from_the_newest_image_that_has_it() {
    let images = |after| pick(&update(Native, [cell("7"), Cell::Absent], after), &["/key", "/before", "/after"]);
    assert_eq!(images([Cell::Absent, cell("b")]), [r#"[{"id":7},{"id":7},{"note":"b"}]"#]);
    assert_eq!(images([cell("8"), Cell::Absent]), [r#"[{"id":8},{"id":7},{"id":8}]"#]);
}

#[test]
fn a_transaction_without_a_gtid_is_named_by_its_position() {
    let begin = Entry::Begin(Transaction { gtid: "", ..TRANSACTION });
    assert_eq!(
        pick(&Topic::new().push(begin).insert("item", 1).commit().render(Native), &["/txn"]),
        [r#"["binlog.000002:877"]"#]
    );
}

#[test]
fn ddl_has_its_statement() {
    let expected = r#"{"offset":40,"op":"ddl","db":"shop","table":"item","sql":"TRUNCATE item","ts":"2027-01-02T03:04:05.123456Z","origin":"hz","txn":"0-1-23","commit":true}"#;
    assert_eq!(truncate(Native), [expected]);
}

#[test]
fn a_snapshot_stands_between_marks() {
    let expected = [
        r#"["snapshot_table_begin","item",null]"#,
        r#"["snapshot","item",null]"#,
        r#"["snapshot_table_end","item",null]"#,
        r#"["snapshot_end",null,null]"#,
    ];
    assert_eq!(pick(&Topic::new().snapshot().render(Native), &["/op", "/table", "/txn"]), expected);
}

#[test]
fn only_wide_integers_become_strings_on_request() {
    let columns = vec![
        column("a", "bigint", ColumnKind::Integer { bytes: 8, unsigned: false }),
        column("b", "int", ColumnKind::Integer { bytes: 4, unsigned: false }),
        column("c", "bit(54)", ColumnKind::Bit { bits: 54 }),
    ];
    let mut topic = Topic::new();
    topic.begin().rows(&TableSchema { columns, ..table("item") }, Op::Insert, &[&[cell("1"); 3]]).commit();
    let events = topic.render_as(Style { bigint_as_string: true, ..Style::default() });
    assert_eq!(pick(&events, &["/key", "/after"]), [r#"[{"a":"1"},{"a":"1","b":1,"c":"1"}]"#]);
}

#[test]
fn a_row_is_described_by_its_key_if_it_has_one() {
    let mut bytes = Vec::new();
    let mut writer = RowWriter::new(&mut bytes);
    [cell("7"), Cell::Null].into_iter().for_each(|cell| writer.cell(cell));
    drop(writer);
    let row = Row::take(&mut &bytes[..]).unwrap();
    assert_eq!(describe_row(&table("item"), row, true), r#"{"id":7}"#);
    assert_eq!(describe_row(&table("item"), row, false), r#"{"id":7,"note":null}"#);
    assert_eq!(describe_row(&TableSchema { key: Vec::new(), ..table("item") }, row, true), r#"{"id":7,"note":null}"#);
}
