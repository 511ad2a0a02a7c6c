//! Each column type in each format. Debezium's values are what version 3.6.3 wrote, unless a test says otherwise.

use cdc_change::{Cell, Charset, Column, ColumnKind as Kind, JsonDocument, Op, TableSchema};
use cdc_format::Format::{self, Canal, Debezium, Maxwell, Native};

use crate::topic::{Topic, column, pick, table};

fn insert(format: Format, column: &Column, cell: Cell) -> Vec<String> {
    let schema = TableSchema { columns: vec![column.clone()], key: Vec::new(), ..table("item") };
    Topic::new().begin().rows(&schema, Op::Insert, &[&[cell]]).commit().render(format)
}

/// The value's own text, which a JSON parser would round.
fn written(format: Format, column: &Column, cell: impl AsRef<[u8]>) -> String {
    let end = match format {
        Native => r#"},"ts":"#,
        Debezium => r#"},"source":"#,
        Canal => r#"}],"database":"#,
        Maxwell => r#"},"commit":"#,
    };
    let event = insert(format, column, Cell::Value(cell.as_ref())).remove(0);
    event.split_once(r#"{"v":"#).unwrap().1.split_once(end).unwrap().0.into()
}

fn of(kind: Kind) -> Column {
    column("v", "", kind)
}

/// `expected` is in the order native, Debezium, Canal, Maxwell.
#[track_caller]
fn check(column: &Column, cell: impl AsRef<[u8]>, expected: [&str; 4]) {
    assert_eq!([Native, Debezium, Canal, Maxwell].map(|format| written(format, column, &cell)), expected);
}

/// For a value that only Debezium does not write as its text.
#[track_caller]
fn check_temporal(column: &Column, cell: &str, debezium: &str) {
    let quoted = format!("\"{cell}\"");
    check(column, cell, [&quoted, debezium, &quoted, &quoted]);
}

#[test]
fn integers_and_decimals_keep_every_digit() {
    let min = "-9223372036854775808";
    check(&of(Kind::Integer { bytes: 8, unsigned: false }), min, [min, min, r#""-9223372036854775808""#, min]);
    check(&of(Kind::Year), "2027", ["2027", "2027", r#""2027""#, "2027"]);
    let price = r#""-12.50""#;
    check(&of(Kind::Decimal { precision: 10, scale: 2 }), "-12.50", [price, price, price, "-12.50"]);
}

#[test]
fn values_that_debezium_spoils_are_right() {
    let max = "18446744073709551615";
    check(&of(Kind::Integer { bytes: 8, unsigned: true }), max, [max, max, r#""18446744073709551615""#, max]);
    check(&of(Kind::Year), "0", ["0", "0", r#""0000""#, "0"]);
    check_temporal(&of(Kind::Date), "0001-01-01", "-719162");
    check_temporal(&of(Kind::Date), "2027-02-31", "null");
    check(&of(Kind::Enum { labels: vec!["b,c".into()] }), [1], [r#""b,c""#, r#""b,c""#, r#""1""#, r#""b,c""#]);
}

#[test]
fn floats_have_their_shortest_form() {
    check(&of(Kind::Float), 1.1_f32.to_le_bytes(), ["1.1", "1.1", r#""1.1""#, "1.1"]);
    check(&of(Kind::Double), 100_f64.to_le_bytes(), ["100.0", "100.0", r#""100.0""#, "100.0"]);
    let java = |number: f64| written(Canal, &of(Kind::Double), number.to_le_bytes()).replace('"', "");
    assert_eq!(
        [0.0, 0.001, 0.0001, 9_999_999.0, 1e7, -1.25e100].map(java),
        ["0.0", "0.001", "1.0E-4", "9999999.0", "1.0E7", "-1.25E100"]
    );
}

#[test]
fn debezium_has_bits_as_a_boolean_or_little_endian_bytes() {
    check(&of(Kind::Bit { bits: 1 }), "1", ["1", "true", r#""1""#, "1"]);
    check(&of(Kind::Bit { bits: 1 }), "0", ["0", "false", r#""0""#, "0"]);
    check(&of(Kind::Bit { bits: 10 }), "513", ["513", r#""AQI=""#, r#""513""#, "513"]);
    check(&of(Kind::Bit { bits: 64 }), "258", ["258", r#""AgEAAAAAAAA=""#, r#""258""#, "258"]);
}

#[test]
fn debezium_counts_dates_and_times_from_the_epoch() {
    check_temporal(&of(Kind::Date), "2027-01-02", "20820");
    check_temporal(&of(Kind::Date), "1582-10-10", "-141432");
    check_temporal(&of(Kind::Time { fraction: 0 }), "-838:59:59", "-3020399000000");
    check_temporal(&of(Kind::Time { fraction: 3 }), "-00:00:00.500", "-500000");
    check_temporal(&of(Kind::Time { fraction: 6 }), "01:02:03.456789", "3723456789");
    check_temporal(&of(Kind::DateTime { fraction: 0 }), "1000-01-01 00:00:00", "-30610224000000");
    check_temporal(&of(Kind::DateTime { fraction: 3 }), "1969-12-31 23:59:59.999", "-1");
    check_temporal(&of(Kind::DateTime { fraction: 4 }), "2027-01-02 03:04:05.1234", "1798859045123400");
    check_temporal(&of(Kind::DateTime { fraction: 6 }), "9999-12-31 23:59:59.999999", "253402300799999999");
}

#[test]
fn timestamps_keep_the_columns_digits() {
    let (zoned, plain) = (r#""2027-01-02T03:04:05.100Z""#, r#""2027-01-02 03:04:05.100""#);
    check(&of(Kind::Timestamp { fraction: 3 }), "2027-01-02 03:04:05.100", [zoned, zoned, plain, plain]);
}

#[test]
fn debezium_has_zero_dates_as_null_or_the_epoch() {
    let required = |kind| Column { nullable: false, ..of(kind) };
    check_temporal(&of(Kind::Date), "0000-00-00", "null");
    check_temporal(&required(Kind::Date), "2027-01-00", "0");
    check_temporal(&of(Kind::DateTime { fraction: 3 }), "2027-00-00 01:00:00.000", "null");
    check_temporal(&required(Kind::DateTime { fraction: 0 }), "0000-00-00 00:00:00", "0");
    let (timestamp, zero) = (Kind::Timestamp { fraction: 3 }, "0000-00-00 00:00:00.000");
    let plain = r#""0000-00-00 00:00:00.000""#;
    check(&of(timestamp.clone()), zero, [r#""0000-00-00T00:00:00.000Z""#, "null", plain, plain]);
    assert_eq!(written(Debezium, &required(timestamp), zero), r#""1970-01-01T00:00:00.000Z""#);
}

#[test]
fn text_is_decoded_in_its_own_character_set() {
    let text = |charset| of(Kind::Text { charset });
    check(&text(Charset::Gbk), b"\xD6\xD0\xCE\xC4", [r#""中文""#; 4]);
    check(&text(Charset::Latin1), b"\xE9\x80", [r#""é€""#; 4]);
    check(&text(Charset::Utf16), b"\0a", [r#""a""#; 4]);
    check(&text(Charset::Utf8mb4), "a\"\\\n\r\t\0\x1f😀", [r#""a\"\\\n\r\t\u0000\u001f😀""#; 4]);
    check(&of(Kind::Inet6), "::1", [r#""::1""#; 4]);
}

#[test]
fn bytes_that_are_not_text_are_kept() {
    check(&of(Kind::Text { charset: Charset::Gbk }), b"a\xFF", [r#"{"base64":"Yf8="}"#; 4]);
}

#[test]
fn canal_has_a_character_for_each_byte() {
    let base64 = r#""AP8i""#;
    check(&of(Kind::Binary { padded_to: 0 }), b"\0\xFF\"", [base64, base64, r#""\u0000ÿ\"""#, base64]);
}

#[test]
fn canal_has_members_by_number() {
    let labels = || vec!["a".to_owned(), "b".into(), "c\"".into()];
    check(&of(Kind::Enum { labels: labels() }), [2], [r#""b""#, r#""b""#, r#""2""#, r#""b""#]);
    check(&of(Kind::Enum { labels: labels() }), [], [r#""""#, r#""""#, r#""0""#, r#""""#]);
    check(&of(Kind::Set { labels: labels() }), [5], [r#"["a","c\""]"#, r#""a,c\"""#, r#""5""#, r#"["a","c\""]"#]);
    check(&of(Kind::Set { labels: labels() }), [], ["[]", r#""""#, r#""0""#, "[]"]);
    check(&of(Kind::Set { labels: Vec::new() }), [5], ["5", "5", r#""5""#, "5"]);
}

#[test]
fn json_is_nested_or_a_string() {
    let (nested, string) = (r#"{"d":1.50,"s":"x\"é"}"#, r#""{\"d\":1.50,\"s\":\"x\\\"é\"}""#);
    let mut cell = Vec::new();
    JsonDocument { text: nested.as_bytes(), typed: Vec::new() }.write(&mut cell);
    check(&of(Kind::Json), cell, [nested, string, string, nested]);
}

#[test]
fn a_vector_is_an_array() {
    let cell = [1.5_f32, -2.0].map(f32::to_le_bytes).concat();
    check(&of(Kind::Vector), cell, ["[1.5,-2.0]", "[1.5,-2.0]", r#""[1.5,-2.0]""#, "[1.5,-2.0]"]);
}

fn pair(x: f64, y: f64) -> Vec<u8> {
    [x, y].map(f64::to_le_bytes).concat()
}

fn list(items: &[Vec<u8>]) -> Vec<u8> {
    [&(items.len() as u32).to_le_bytes()[..], &items.concat()].concat()
}

fn shape(code: u8, body: Vec<u8>) -> Vec<u8> {
    [vec![1, code, 0, 0, 0], body].concat()
}

fn stored(srid: u32, wkb: Vec<u8>) -> Vec<u8> {
    [srid.to_le_bytes().to_vec(), wkb].concat()
}

#[test]
fn debezium_adds_coordinates_only_in_a_point_column() {
    let point = |srid| stored(srid, shape(1, pair(2.0, 1.0)));
    let as_declared = |declared, srid| written(Debezium, &column("v", declared, Kind::Geometry), point(srid));
    assert_eq!(as_declared("point", 4326), r#"{"x":2.0,"y":1.0,"wkb":"AQEAAAAAAAAAAAAAQAAAAAAAAPA/","srid":4326}"#);
    assert_eq!(as_declared("geometry", 0), r#"{"wkb":"AQEAAAAAAAAAAAAAQAAAAAAAAPA/","srid":null}"#);
    let geometry = of(Kind::Geometry);
    assert_eq!(written(Native, &geometry, point(4326)), r#"{"srid":4326,"wkb":"AQEAAAAAAAAAAAAAQAAAAAAAAPA/"}"#);
    assert!(written(Canal, &geometry, point(4326)).starts_with(r#""æ\u0010\u0000\u0000\u0001\u0001"#));
}

#[test]
fn maxwell_has_geometry_as_well_known_text() {
    let (point, ring) = (shape(1, pair(1.5, -2.0)), list(&[pair(0.0, 0.0), pair(1.0, 1.0), pair(0.0, 0.0)]));
    let (line, polygon) = (shape(2, ring.clone()), shape(3, list(&[ring.clone(), ring])));
    let cases = [
        (point.clone(), "POINT (1.5 -2)"),
        (line.clone(), "LINESTRING (0 0, 1 1, 0 0)"),
        (polygon.clone(), "POLYGON ((0 0, 1 1, 0 0), (0 0, 1 1, 0 0))"),
        (shape(4, list(&[point.clone(), point.clone()])), "MULTIPOINT ((1.5 -2), (1.5 -2))"),
        (shape(5, list(&[line])), "MULTILINESTRING ((0 0, 1 1, 0 0))"),
        (shape(6, list(&[polygon])), "MULTIPOLYGON (((0 0, 1 1, 0 0), (0 0, 1 1, 0 0)))"),
        (
            shape(7, list(&[point, shape(7, list(&[]))])),
            "GEOMETRYCOLLECTION (POINT (1.5 -2), GEOMETRYCOLLECTION EMPTY)",
        ),
    ];
    for (wkb, text) in cases {
        assert_eq!(written(Maxwell, &of(Kind::Geometry), stored(4326, wkb)), format!("\"{text}\""));
    }
}

#[test]
fn maxwell_keeps_the_bytes_of_a_shape_that_it_cannot_print() {
    let deep = (0..100).fold(shape(1, pair(0.0, 0.0)), |inner, _| shape(7, list(&[inner])));
    for cell in [Vec::new(), stored(0, shape(2, vec![0xFF; 4])), stored(0, deep)] {
        assert_eq!(written(Maxwell, &of(Kind::Geometry), &cell), written(Native, &of(Kind::Geometry), &cell));
    }
}

#[test]
fn canal_widens_an_unsigned_type_only_for_a_value_that_needs_it() {
    let sql_type =
        |bytes, cell| pick(&insert(Canal, &of(Kind::Integer { bytes, unsigned: true }), cell), &["/sqlType/v"]);
    let cases = [
        (1, "127", "[-6]"),
        (1, "128", "[5]"),
        (2, "32767", "[5]"),
        (2, "32768", "[4]"),
        (3, "16777215", "[4]"),
        (4, "2147483648", "[-5]"),
        (8, "9223372036854775807", "[-5]"),
        (8, "9223372036854775808", "[3]"),
    ];
    for (bytes, digits, expected) in cases {
        assert_eq!(sql_type(bytes, Cell::Value(digits.as_bytes())), [expected], "{digits}");
    }
    assert_eq!(sql_type(8, Cell::Null), ["[-5]"]);
}

#[test]
fn canal_names_a_jdbc_type_for_each_column() {
    let text = || Kind::Text { charset: Charset::Utf8mb4 };
    let cases = [
        ("decimal(5,2)", Kind::Decimal { precision: 5, scale: 2 }, 3),
        ("float", Kind::Float, 7),
        ("double", Kind::Double, 8),
        ("bit(3)", Kind::Bit { bits: 3 }, -7),
        ("date", Kind::Date, 91),
        ("time", Kind::Time { fraction: 0 }, 92),
        ("datetime", Kind::DateTime { fraction: 0 }, 93),
        ("timestamp", Kind::Timestamp { fraction: 0 }, 93),
        ("year", Kind::Year, 12),
        ("char(3)", text(), 1),
        ("varchar(3)", text(), 12),
        ("longtext", text(), 2005),
        ("varbinary(3)", Kind::Binary { padded_to: 0 }, 2004),
        ("enum('a')", Kind::Enum { labels: vec!["a".into()] }, 4),
        ("set('a')", Kind::Set { labels: vec!["a".into()] }, -7),
        ("json", Kind::Json, 12),
        ("point", Kind::Geometry, 2004),
    ];
    for (declared, kind, code) in cases {
        let event = insert(Canal, &column("v", declared, kind), Cell::Null);
        assert_eq!(
            pick(&event, &["/mysqlType/v", "/sqlType/v", "/data/0/v"]),
            [format!(r#"["{declared}",{code},null]"#)]
        );
    }
}
