//! How the values of an expression compare.
//!
//! A shard is asked for a value's *key*: its weights under its collation, its number in an ENUM, or the like. That is
//! encoded so that plain bytes compare as the server does, and so that no encoding begins with another.

use mysql_common::constants::{ColumnFlags, ColumnType};

use crate::{
    failure::{Result, refuse},
    protocol::{Backend, Cell, Column},
    sql::{fill, floating_literal, is_real_date, list, text, text_literal, write_bytes},
};

/// Of a string that is NULL: its collation, the weight of a space, whether spaces at the end count, and whether a
/// string's weights are its characters' one after another.
const QUESTIONS: &str = "?, CHARSET(?), COLLATION(?), WEIGHT_STRING(COALESCE(CONCAT(?), ' ')), \
    COALESCE(CONCAT(?), ' ') = COALESCE(CONCAT(?), ''), \
    WEIGHT_STRING(COALESCE(CONCAT(?), 'aa')) = REPEAT(WEIGHT_STRING(COALESCE(CONCAT(?), 'a')), 2)";
const ANSWERS: usize = 6;
const KINDS_PER_QUESTION: usize = 200;
/// A server sorts by only the beginning of a long string, and compares all of it.
const BOUND_BYTES_MAX: usize = 200;
const UUID_CHARS: u32 = 36;

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// An integer or a DECIMAL.
    Exact,
    Floating,
    /// An ENUM or a SET, which sorts by its number.
    Labels,
    Bits,
    /// Or a DATETIME.
    Date,
    /// Its text is in the session's zone, where an hour may come twice.
    Timestamp,
    Time,
    Bytes,
    Text,
    /// MariaDB's UUID, and its INET4 and INET6.
    Uuid,
    Address,
    Unordered,
}

#[derive(Clone)]
pub struct Kind {
    pub class: Class,
    pub column: Column,
    charset: String,
    collation: String,
    /// The weight of a space, if a shorter string compares as if it were filled up with spaces.
    padding: Vec<u8>,
    /// Whether weights compare byte by byte.
    has_plain_weights: bool,
}

/// `rows` is a query whose first `count` columns are named `otter_0` and so on. None of its rows is read.
pub async fn learn(backend: &mut Backend, rows: &[u8], count: usize, is_mariadb: bool) -> Result<Vec<Kind>> {
    let mut kinds = Vec::new();
    for chunk in Vec::from_iter(0..count).chunks(KINDS_PER_QUESTION) {
        let questions = list(chunk.iter().map(|index| fill(QUESTIONS, format!("otter_{index}").as_bytes())), ", ");
        let answer = backend
            .query(text!("SELECT ", questions, " FROM (SELECT 1) o LEFT JOIN (", rows, " LIMIT 0) d ON TRUE LIMIT 1"))
            .await?;
        for at in (0..answer.columns.len()).step_by(ANSWERS) {
            let [charset, collation, pads, is_single_level] =
                [1, 2, 4, 5].map(|cell| answer.parse::<String>(at + cell).unwrap_or_default());
            let padding = answer.cell(at + 3).filter(|_| pads == "1").unwrap_or_default().to_vec();
            // MySQL puts zeros between the levels of its newer collations.
            let has_plain_weights = is_single_level == "1" || !is_mariadb && padding.is_empty();
            let column = answer.columns[at].clone();
            kinds.push(Kind {
                class: classify(&column, &charset),
                column,
                charset,
                collation,
                padding,
                has_plain_weights,
            });
        }
    }
    Ok(kinds)
}

fn classify(column: &Column, charset: &str) -> Class {
    use ColumnType::*;
    match column.kind {
        _ if column.is_integer() || column.is_decimal() => Class::Exact,
        _ if column.is_floating() => Class::Floating,
        _ if column.flags.intersects(ColumnFlags::ENUM_FLAG | ColumnFlags::SET_FLAG) => Class::Labels,
        MYSQL_TYPE_BIT => Class::Bits,
        MYSQL_TYPE_DATE | MYSQL_TYPE_DATETIME => Class::Date,
        MYSQL_TYPE_TIMESTAMP => Class::Timestamp,
        MYSQL_TYPE_TIME => Class::Time,
        MYSQL_TYPE_NULL => Class::Bytes,
        MYSQL_TYPE_STRING if column.is_unsigned() && column.length.is_multiple_of(UUID_CHARS) => Class::Uuid,
        MYSQL_TYPE_STRING if column.is_unsigned() => Class::Address,
        _ if column.is_string() && charset == "binary" => Class::Bytes,
        _ if column.is_string() => Class::Text,
        _ => Class::Unordered,
    }
}

impl Kind {
    pub fn integer() -> Self {
        let (charset, collation, padding) = Default::default();
        Self {
            class: Class::Exact,
            column: Column::new("", true),
            charset,
            collation,
            padding,
            has_plain_weights: true,
        }
    }

    /// MIN and MAX take an ENUM for its label, and a TIMESTAMP for its local time.
    pub fn in_extremes(self) -> Self {
        let class = match self.class {
            Class::Labels if self.charset == "binary" => Class::Bytes,
            Class::Labels => Class::Text,
            Class::Timestamp => Class::Date,
            // The servers disagree on what comes of it.
            Class::Bits | Class::Uuid => Class::Unordered,
            other => other,
        };
        Self { class, ..self }
    }

    /// `what` names the expression in a refusal.
    pub fn key_sql(&self, value: &[u8], what: &[u8]) -> Result<Vec<u8>> {
        let template = match self.class {
            Class::Floating if self.column.is_rounded_in_text() => "(?) + 0e0",
            Class::Exact | Class::Floating | Class::Date | Class::Time | Class::Bytes => "?",
            Class::Labels | Class::Bits => "CAST(? AS UNSIGNED)",
            Class::Timestamp => "IFNULL(UNIX_TIMESTAMP(?), 0 * LENGTH(?))",
            Class::Uuid | Class::Address => "CAST(? AS BINARY)",
            // MySQL weighs an ENUM by its number.
            Class::Text if self.has_plain_weights && self.padding.is_empty() => "WEIGHT_STRING(CONCAT(?))",
            Class::Text if self.has_plain_weights => "WEIGHT_STRING(RTRIM(?))",
            Class::Text | Class::Unordered => {
                let what = String::from_utf8_lossy(what);
                let fix = "CAST it to a number or a string, or give it another collation";
                return Err(refuse(
                    format_args!("values of `{what}` from several shards cannot be compared exactly"),
                    fix,
                ));
            }
        };
        Ok(fill(template, value))
    }

    /// What a literal is made of, if that is not the key.
    pub fn raw_sql(&self, value: &[u8]) -> Option<Vec<u8>> {
        match self.class {
            Class::Text | Class::Labels => Some(fill("CAST(CONCAT(?) AS BINARY)", value)),
            Class::Timestamp => Some(value.to_vec()),
            _ => None,
        }
    }

    pub fn encode(&self, key: Cell<'_>, is_descending: bool, out: &mut Vec<u8>) {
        let start = out.len();
        out.push(key.is_some().into());
        match (key, self.class) {
            (None, _) => {}
            (Some(digits), Class::Exact | Class::Labels | Class::Bits | Class::Timestamp | Class::Time) => {
                encode_number(digits, out)
            }
            (Some(digits), Class::Floating) => {
                let bits = (parse_floating(digits) + 0.0).to_bits();
                out.extend((if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }).to_be_bytes());
            }
            (Some(weights), Class::Text) if !self.padding.is_empty() => encode_padded(weights, &self.padding, out),
            // One that is made of a time is stored with its parts in reverse.
            (Some(id @ [_, _, _, _, _, _, 1..0x60, _, 0x80..=0xff, _, _, _, _, _, _, _]), Class::Uuid) => {
                encode_bytes(&[&id[10..], &id[8..10], &id[6..8], &id[4..6], &id[..4]].concat(), out)
            }
            (Some(bytes), _) => encode_bytes(bytes, out),
        }
        if is_descending {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }

    /// A value as a literal, or `None` if a server might not read that as the same.
    pub fn literal(&self, key: Cell<'_>, raw: Cell<'_>) -> Option<Vec<u8>> {
        let Some((key, raw)) = key.zip(raw) else { return Some(b"NULL".to_vec()) };
        let mut bytes = Vec::new();
        match self.class {
            Class::Exact | Class::Bits => Some(key.to_vec()),
            Class::Floating => Some(floating_literal(key)),
            Class::Date | Class::Timestamp if is_real_date(raw) => Some(text!("'", raw, "'")),
            Class::Time => Some(text!("TIME'", key, "'")),
            Class::Text | Class::Labels => Some(text_literal(&self.charset, &self.collation, raw)),
            Class::Bytes => {
                write_bytes(key, &mut bytes);
                Some(bytes)
            }
            _ => None,
        }
    }

    /// Gives a column of literals this type again.
    pub fn typed(&self, literals: &[u8]) -> Vec<u8> {
        let (column, decimals) = (&self.column, self.column.decimals.min(30));
        let template = match self.class {
            Class::Exact if column.is_decimal() => format!("CAST(? AS DECIMAL(65, {decimals}))"),
            Class::Exact | Class::Bits => {
                format!("CAST(? AS {})", if column.is_unsigned() { "UNSIGNED" } else { "SIGNED" })
            }
            Class::Floating => "(? + 0e0)".to_owned(),
            Class::Date if column.kind == ColumnType::MYSQL_TYPE_DATE => "CAST(? AS DATE)".to_owned(),
            Class::Date | Class::Timestamp => format!("CAST(? AS DATETIME({}))", decimals.min(6)),
            Class::Time => format!("CAST(? AS TIME({}))", decimals.min(6)),
            Class::Text | Class::Labels => format!("(CONVERT(? USING {}) COLLATE '{}')", self.charset, self.collation),
            _ => "?".to_owned(),
        };
        fill(&template, literals)
    }

    /// The condition that an expression is `<`, `>` or `<=>` a value that is not NULL, in the order of their keys.
    pub fn compare(&self, expression: &[u8], operator: &str, key: &[u8], raw: &[u8]) -> Option<Vec<u8>> {
        let by_key = || Some(text!("(", self.key_sql(expression, b"").ok()?, ") ", operator, " ", key));
        match self.class {
            _ if raw.len() > BOUND_BYTES_MAX => None,
            Class::Labels => by_key(),
            Class::Timestamp if raw < &b"1971"[..] => by_key(),
            // No index serves the exact condition, and no clock has been set back by more than this.
            Class::Timestamp => {
                let near =
                    |sign: &str, side: &str| text!(expression, side, "'", raw, "' ", sign, " INTERVAL 3 HOUR AND ");
                let (earliest, latest) =
                    ((operator != "<").then(|| near("-", " > ")), (operator != ">").then(|| near("+", " < ")));
                Some(text!("(", earliest.unwrap_or_default(), latest.unwrap_or_default(), by_key()?, ")"))
            }
            _ => Some(text!("(", expression, ") ", operator, " ", self.literal(Some(key), Some(raw))?)),
        }
    }
}

pub fn parse_floating(digits: &[u8]) -> f64 {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).unwrap_or_default()
}

/// A TIME's colons are passed over.
fn encode_number(text: &[u8], out: &mut Vec<u8>) {
    let (whole, fraction) = text.split_at(text.iter().position(|byte| *byte == b'.').unwrap_or(text.len()));
    let whole = || whole.iter().filter(|byte| byte.is_ascii_digit()).skip_while(|byte| **byte == b'0');
    let fraction =
        fraction.iter().rposition(|byte| matches!(byte, b'1'..=b'9')).map_or(&[][..], |last| &fraction[1..=last]);
    let (start, length) = (out.len(), whole().count());
    out.extend([0x80, length as u8]);
    out.extend(whole().chain(fraction).chain(&[0]));
    if text.starts_with(b"-") && (length > 0 || !fraction.is_empty()) {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

fn encode_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    for &byte in bytes {
        out.push(byte);
        out.extend((byte == 0).then_some(1));
    }
    out.extend([0, 0]);
}

/// The end stands for spaces without end. So it sorts after a tab, and after spaces that a tab follows.
fn encode_padded(weights: &[u8], space: &[u8], out: &mut Vec<u8>) {
    const LESS: u8 = 0;
    const SPACE_BEFORE_LESS: u8 = 1;
    const END: u8 = 2;
    const SPACE_BEFORE_MORE: u8 = 3;
    const MORE: u8 = 4;
    let mut spaces = 0;
    for weight in weights.chunks(space.len()) {
        let (for_spaces, tag) = match weight.cmp(space) {
            std::cmp::Ordering::Equal => {
                spaces += 1;
                continue;
            }
            std::cmp::Ordering::Less => (SPACE_BEFORE_LESS, LESS),
            std::cmp::Ordering::Greater => (SPACE_BEFORE_MORE, MORE),
        };
        out.extend(std::iter::repeat_n(for_spaces, std::mem::take(&mut spaces)).chain([tag]));
        out.extend(weight);
    }
    out.push(END);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_rising(encode: impl Fn(&[u8], &mut Vec<u8>), classes: &[&[&str]]) {
        let key = |text: &str| {
            let mut key = Vec::new();
            encode(text.as_bytes(), &mut key);
            key
        };
        let all = || classes.iter().enumerate().flat_map(|(rank, equals)| equals.iter().map(move |text| (rank, *text)));
        for ((a_rank, a), (b_rank, b)) in all().flat_map(|a| all().map(move |b| (a, b))) {
            assert_eq!(key(a).cmp(&key(b)), a_rank.cmp(&b_rank), "{a:?} {b:?}");
            assert!(a_rank == b_rank || !key(a).starts_with(&key(b)), "{a:?} {b:?}");
        }
    }

    #[test]
    fn keys_sort_as_their_values_do() {
        assert_rising(
            encode_number,
            &[&["-100"], &["-9.51"], &["-9.5"], &["-0.01"], &["0", "-0.00", "000"], &["0.5", "0.50"], &["9"], &["10"]],
        );
        assert_rising(
            encode_number,
            &[&["-838:59:59"], &["-01:00:00"], &["00:00:00.5"], &["99:00:00"], &["100:00:00"]],
        );
        assert_rising(encode_bytes, &[&[""], &["\0"], &["\0\0"], &["\0a"], &["a"], &["a\0"], &["a "]]);
        let padded = |weights: &[u8], out: &mut Vec<u8>| encode_padded(weights, b" ", out);
        assert_rising(
            padded,
            &[&["", " "], &["a\t"], &["a \t"], &["a  \t"], &["a", "a  "], &["a  b"], &["a b"], &["ab"]],
        );
    }
}
