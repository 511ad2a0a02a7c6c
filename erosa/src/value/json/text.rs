//! A document as SELECT prints it, which is the only way to read one from a table.

use cdc_change::ScalarType;

use super::{
    MALFORMED, Writer, escape_controls,
    types::{Type, Types},
};
use crate::{binlog::Parsed, value::Scratch};

/// `types` is the value of [`super::types_sql`].
pub fn from_text<'a>(text: &[u8], types: Option<&[u8]>, scratch: &'a mut Scratch) -> Parsed<&'a [u8]> {
    Reader { rest: text, types: Types::read(types, text)? }.value(scratch.json.begin(text.len()))?;
    Ok(scratch.json.finish(&mut scratch.text))
}

pub fn parse_printed<T: serde::de::DeserializeOwned>(text: &[u8]) -> Parsed<T> {
    let escaped = || escape_controls(&String::from_utf8_lossy(text));
    serde_json::from_slice(text).or_else(|_| serde_json::from_str(&escaped())).map_err(|_| MALFORMED)
}

struct Reader<'a> {
    rest: &'a [u8],
    types: Types<'a>,
}

impl Reader<'_> {
    fn peek(&mut self) -> Parsed<u8> {
        while let [b' ' | b',' | b':', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied().ok_or(MALFORMED)
    }

    fn value(&mut self, out: &mut Writer) -> Parsed<()> {
        let first = self.peek()?;
        let known = self.types.next(first, out)?;
        match first {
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
                match known {
                    Some(Type::String) => out.string(text.as_bytes()),
                    Some(Type::Timestamp) => out.typed(ScalarType::Timestamp, text.as_bytes()),
                    _ => disguised(out, &text),
                }
            }
            _ => {
                let length = self.rest.iter().position(|byte| b",]}".contains(byte)).unwrap_or(self.rest.len());
                let token = self.rest.split_off(..length).filter(|token| !token.is_empty()).ok_or(MALFORMED)?;
                bare(out, str::from_utf8(token).map_err(|_| MALFORMED)?, known)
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

fn bare(out: &mut Writer, token: &str, known: Option<Type>) -> Parsed<()> {
    match known.unwrap_or_else(|| likeliest(token)) {
        _ if matches!(token, "null" | "true" | "false") => out.plain(token.as_bytes()),
        Type::Double => out.double(token.parse().map_err(|_| MALFORMED)?)?,
        Type::Decimal => out.typed(ScalarType::Decimal, token.as_bytes())?,
        Type::Unsigned => out.unsigned(token.parse().map_err(|_| MALFORMED)?),
        _ => out.signed(token.parse().map_err(|_| MALFORMED)?),
    }
    Ok(())
}

/// What MySQL's parser makes of a number, unless it has digits that no double would be printed with.
fn likeliest(token: &str) -> Type {
    // `Display` gives the shortest digits without an exponent, as MySQL does in the middle of the range.
    let as_double = |number: f64| if number.fract() == 0.0 { format!("{number}.0") } else { number.to_string() };
    if token.parse().is_ok_and(|number: u64| number >= super::PARSED_AS_UNSIGNED_FROM) {
        Type::Unsigned
    } else if token.parse::<i64>().is_ok() {
        Type::Other
    } else if token.contains('e') || token.parse().is_ok_and(|number| token == as_double(number)) {
        Type::Double
    } else {
        Type::Decimal
    }
}
