//! A document as SELECT prints it, which is the only way to read one from a table.
//!
//! Dates, times and bytes are printed as strings, so the query also asks which strings are real. A DECIMAL is known
//! by digits that no double would be printed with; one such as 0.5 is taken for a double of the same value and text.

use cdc_change::ScalarType;
use foldhash::HashSet;

use super::{MALFORMED, Writer, escape_controls, path};
use crate::{binlog::Parsed, value::Scratch};

/// NULL if every string in the column's document is real, or else the paths of those that are.
pub fn true_strings_sql(column: &str) -> String {
    // Older servers print two control characters unescaped, and would refuse their own text.
    let text = format!("REPLACE(REPLACE(CAST({column} AS CHAR), '\n', ' '), '\x1f', ' ')");
    format!("IF({column} = CAST({text} AS JSON), NULL, IFNULL(JSON_SEARCH({column}, 'all', '%'), '[]'))")
}

pub fn from_text<'a>(text: &[u8], true_strings: Option<&[u8]>, scratch: &'a mut Scratch) -> Parsed<&'a [u8]> {
    let paths = |listed: &[u8]| {
        let paths: Vec<String> = parse_printed(listed).or_else(|_| parse_printed(listed).map(|path| vec![path]))?;
        paths.iter().map(|path| path::normalize(path)).collect::<Parsed<_>>()
    };
    let mut reader = Reader { rest: text, true_strings: true_strings.map(paths).transpose()? };
    reader.value(scratch.json.begin(text.len()))?;
    Ok(scratch.json.finish(&mut scratch.text))
}

fn parse_printed<T: serde::de::DeserializeOwned>(text: &[u8]) -> Parsed<T> {
    let escaped = || escape_controls(&String::from_utf8_lossy(text));
    serde_json::from_slice(text).or_else(|_| serde_json::from_str(&escaped())).map_err(|_| MALFORMED)
}

struct Reader<'a> {
    rest: &'a [u8],
    true_strings: Option<HashSet<String>>,
}

impl Reader<'_> {
    fn peek(&mut self) -> Parsed<u8> {
        while let [b' ' | b',' | b':', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied().ok_or(MALFORMED)
    }

    fn value(&mut self, out: &mut Writer) -> Parsed<()> {
        match self.peek()? {
            open @ (b'[' | b'{') => {
                let close = if open == b'[' { b']' } else { b'}' };
                self.rest = &self.rest[1..];
                out.open(open)?;
                while self.peek()? != close {
                    if open == b'{' {
                        out.key(self.string()?.as_bytes())?;
                    }
                    self.value(out)?;
                    out.next()?;
                }
                self.rest = &self.rest[1..];
                out.close(close);
                Ok(())
            }
            b'"' => {
                let text = self.string()?;
                let is_real = self.true_strings.as_ref().is_none_or(|paths| paths.contains(&out.path()));
                if is_real { out.string(text.as_bytes()) } else { disguised(out, &text) }
            }
            _ => {
                let length = self.rest.iter().position(|byte| b",]}".contains(byte)).unwrap_or(self.rest.len());
                let token = self.rest.split_off(..length).filter(|token| !token.is_empty()).ok_or(MALFORMED)?;
                bare(out, str::from_utf8(token).map_err(|_| MALFORMED)?)
            }
        }
    }

    fn string(&mut self) -> Parsed<String> {
        let mut end = 1;
        while *self.rest.get(end).ok_or(MALFORMED)? != b'"' {
            end += if self.rest[end] == b'\\' { 2 } else { 1 };
        }
        let token = self.rest.split_off(..=end).ok_or(MALFORMED)?;
        parse_printed(token)
    }
}

fn disguised(out: &mut Writer, text: &str) -> Parsed<()> {
    if let Some((code, encoded)) = text.strip_prefix("base64:type").and_then(|rest| rest.split_once(':')) {
        let bytes = base64_simd::forgiving_decode_to_vec(encoded.as_bytes()).map_err(|_| MALFORMED)?;
        return out.typed(ScalarType::Opaque(code.parse().map_err(|_| MALFORMED)?), &bytes);
    }
    let scalar_type = match (text.contains(' '), text.contains(':')) {
        (true, _) => ScalarType::DateTime,
        (false, true) => ScalarType::Time,
        (false, false) => ScalarType::Date,
    };
    out.typed(scalar_type, text.as_bytes())
}

fn bare(out: &mut Writer, token: &str) -> Parsed<()> {
    if matches!(token, "null" | "true" | "false") || token.parse::<i64>().is_ok() || token.parse::<u64>().is_ok() {
        out.plain(token.as_bytes());
        return Ok(());
    }
    let number: f64 = token.parse().map_err(|_| MALFORMED)?;
    // `Display` gives the shortest digits without an exponent, as MySQL does in the middle of the range.
    let as_double = if number.fract() == 0.0 { format!("{number}.0") } else { number.to_string() };
    if token.contains('e') || token == as_double {
        out.double(number)
    } else {
        out.typed(ScalarType::Decimal, token.as_bytes())
    }
}
