//! The servers decide what each collation number and each sequence of bytes means.

use std::ops::RangeInclusive;

use cdc_change::Charset;
use integration::{Flavor, Server};
use mysql_async::{Conn, prelude::Queryable};

/// All sequences that take one byte from each range.
type Shape = &'static [RangeInclusive<u8>];

const ANY: RangeInclusive<u8> = 0..=0xFF;
const DIGIT: RangeInclusive<u8> = b'0'..=b'9';
const GB_LEAD: RangeInclusive<u8> = 0x81..=0xFE;

fn shapes(charset: Charset) -> &'static [Shape] {
    use Charset::*;
    match charset {
        Big5 | Cp932 | Euckr | Gb2312 | Gbk | Sjis => &[&[ANY], &[ANY, ANY]],
        Ujis | Eucjpms => &[&[ANY], &[ANY, ANY], &[0x8F..=0x8F, ANY, ANY]],
        // The four-byte codes of the basic plane are irregular. Of the other planes, the two ends are enough.
        Gb18030 => &[
            &[ANY],
            &[ANY, ANY],
            &[0x81..=0x85, DIGIT, GB_LEAD, DIGIT],
            &[0x8F..=0x90, DIGIT, GB_LEAD, DIGIT],
            &[0xE3..=0xE4, DIGIT, GB_LEAD, DIGIT],
            &[0x81..=0x81, b'0'..=b'0', ANY, 0x2F..=0x3A],
        ],
        Utf8mb3 | Utf8mb4 => {
            &[&[ANY], &[ANY, ANY], &[0xE0..=0xEF, ANY, 0xBE..=0xC0], &[0xF0..=0xF5, ANY, 0x7F..=0x80, 0xBF..=0xC0]]
        }
        Ucs2 | Utf16 => &[&[ANY, ANY], &[0xD7..=0xE0, 0..=1, 0xD7..=0xE0, ANY]],
        Utf16le => &[&[ANY, ANY], &[0..=1, 0xD7..=0xE0, ANY, 0xD7..=0xE0]],
        Utf32 => &[&[0..=0, 0..=0, ANY, ANY], &[0..=1, 1..=0x11, ANY, 0xFF..=0xFF]],
        _ => &[&[ANY]],
    }
}

/// Each sequence, with its text if the server converts it without loss.
async fn conversions(conn: &mut Conn, charset: Charset, shape: Shape) -> Vec<(Vec<u8>, Option<String>)> {
    let name = charset.name().replace("utf8mb3", "utf8");
    let encode = |text| format!("CAST(CONVERT('{text}' USING {name}) AS BINARY)");
    let question_mark: Vec<u8> = conn.query_first(format!("SELECT {}", encode("?"))).await.unwrap().unwrap();

    let places = || shape.iter().enumerate();
    let bytes: Vec<_> = places().map(|(place, _)| format!("b{place}.byte")).collect();
    let tables: Vec<_> = places()
        .map(|(place, range)| {
            format!("(SELECT byte FROM t.bytes WHERE n BETWEEN {} AND {}) b{place}", range.start(), range.end())
        })
        .collect();
    // MySQL drops a cut character at the very end without a trace, so a full stop follows each sequence.
    let query = format!(
        "SELECT CONCAT({bytes}), CAST(CONVERT(CONVERT(CONCAT({bytes}, {stop}) USING {name}) USING utf8mb4) AS BINARY) \
         FROM {tables}",
        bytes = bytes.join(", "),
        stop = encode("."),
        tables = tables.join(", "),
    );
    let judge = |(sequence, converted): (Vec<u8>, Option<Vec<u8>>)| {
        let question_marks = sequence.chunks(question_mark.len()).filter(|unit| *unit == question_mark).count();
        let text = converted
            .and_then(|converted| Some(String::from_utf8(converted).ok()?.strip_suffix('.')?.to_owned()))
            .filter(|text| text.matches('?').count() == question_marks)
            .filter(|text| !(matches!(charset, Charset::Big5 | Charset::Tis620) && text.contains('\u{fffd}')));
        (sequence, text)
    };
    conn.query_map(query, judge).await.unwrap()
}

async fn check_decoding(conn: &mut Conn, flavor: Flavor) {
    let bytes: Vec<_> = ANY.map(|byte| format!("({byte}, x'{byte:02x}')")).collect();
    conn.query_drop("CREATE DATABASE t; CREATE TABLE t.bytes (n INT PRIMARY KEY, byte BINARY(1))").await.unwrap();
    conn.query_drop(format!("INSERT INTO t.bytes VALUES {}", bytes.join(", "))).await.unwrap();

    let names: Vec<String> =
        conn.query("SELECT character_set_name FROM information_schema.character_sets").await.unwrap();
    assert!(names.len() >= 40, "{flavor:?} has only {names:?}");
    for name in names.iter().filter(|name| *name != "binary") {
        let charset = Charset::from_name(name).unwrap_or_else(|| panic!("{name} is unknown"));
        let (mut all_bytes, mut all_text) = (Vec::new(), String::new());
        for shape in shapes(charset) {
            let conversions = conversions(conn, charset, shape).await;
            assert_eq!(conversions.len(), shape.iter().map(|range| range.len()).product::<usize>());
            for (sequence, text) in conversions {
                assert_eq!(charset.decode(&sequence).as_deref(), text.as_deref(), "{flavor:?} {name} {sequence:02X?}");
                if let Some(text) = text {
                    all_bytes.extend(sequence);
                    all_text.push_str(&text);
                }
            }
        }
        assert!(charset.decode(&all_bytes).is_some_and(|text| text == all_text), "{flavor:?} {name} as one text");
    }
}

async fn check_collations(conn: &mut Conn, flavor: Flavor) {
    // MariaDB's COLLATIONS gives no numbers for those that serve several character sets.
    let table = if flavor.is_mariadb() { "collation_character_set_applicability" } else { "collations" };
    let collations: Vec<(u16, String)> =
        conn.query(format!("SELECT id, character_set_name FROM information_schema.{table}")).await.unwrap();
    assert!(collations.len() > 200, "{flavor:?} has only {collations:?}");
    for (id, name) in collations {
        assert_eq!(Charset::from_collation_id(id), Some(Charset::from_name(&name).unwrap()), "{flavor:?} {id}");
    }
}

#[tokio::test]
async fn collations_and_characters_mean_what_they_do_on_the_server() {
    for flavor in Flavor::under_test() {
        let server = Server::start(flavor, &[]).await;
        let mut conn = server.connect().await;
        check_collations(&mut conn, flavor).await;
        check_decoding(&mut conn, flavor).await;
    }
}

#[test]
fn a_number_that_no_server_uses_has_no_character_set() {
    assert_eq!([0, 17, 1000, 1024, 3328, u16::MAX].map(Charset::from_collation_id), [None; 6]);
}

#[test]
fn part_of_a_code_unit_is_not_text() {
    for charset in [Charset::Ucs2, Charset::Utf16, Charset::Utf16le, Charset::Utf32] {
        assert_eq!(charset.decode(b"\0A\0"), None, "{charset:?}");
    }
}

#[test]
fn bytes_without_a_character_set_are_text_if_they_are_utf8() {
    for charset in [Charset::Unknown, Charset::Binary] {
        assert_eq!(charset.decode("é😀".as_bytes()).as_deref(), Some("é😀"));
        assert_eq!(charset.decode(b"\xE9"), None);
    }
}

#[test]
fn ascii_is_not_copied() {
    for charset in [Charset::Utf8mb4, Charset::Utf8mb3, Charset::Latin1, Charset::Gbk, Charset::Koi8r] {
        assert!(matches!(charset.decode(b"plain"), Some(std::borrow::Cow::Borrowed("plain"))), "{charset:?}");
    }
}
