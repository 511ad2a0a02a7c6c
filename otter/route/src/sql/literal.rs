//! Reading and writing literals.

use cdc_change::Charset;

use super::{Dialect, Kind, Mode, Span, Sql};

#[derive(Debug, PartialEq)]
pub enum Literal {
    Null,
    Integer(i128),
    /// In the session's character set.
    Text(Vec<u8>),
    Bytes(Vec<u8>),
    /// Only a server can say what it is.
    Other,
}

impl Sql<'_> {
    pub fn literal(&self, span: Span) -> Literal {
        let span = self.bare(span);
        let (first, last) = (span.start, span.end.saturating_sub(1));
        let integer = |sign: i128| {
            let digits = str::from_utf8(self.token(last)).ok().and_then(|digits| digits.parse::<u64>().ok());
            digits.map_or(Literal::Other, |number| Literal::Integer(sign * i128::from(number)))
        };
        match (span.len(), self.kind(last)) {
            (1, Kind::Number) => integer(1),
            (2, Kind::Number) if self.is(first, "-") => integer(-1),
            (1, Kind::Text) => Literal::Text(self.unquoted(last)),
            (2, Kind::Text) if self.is(first, "_binary") => Literal::Bytes(self.unquoted(last)),
            (2, Kind::Digits) if self.is(first, "_binary") => {
                from_hex(self.token(last)).map_or(Literal::Other, Literal::Bytes)
            }
            (1, Kind::Word) if self.is(first, "null") => Literal::Null,
            _ => Literal::Other,
        }
    }

    /// A count of rows. A prepared statement may have it as text.
    pub fn count(&self, span: Span) -> Option<u64> {
        match self.literal(span) {
            Literal::Integer(count) => count.try_into().ok(),
            Literal::Text(digits) => str::from_utf8(&digits).ok()?.parse().ok(),
            _ => None,
        }
    }
}

fn from_hex(token: &[u8]) -> Option<Vec<u8>> {
    let ([b'0', b'x', digits @ ..] | [b'x' | b'X', b'\'', digits @ .., b'\'']) = token else { return None };
    let pairs = digits.len().is_multiple_of(2).then(|| digits.chunks(2))?;
    pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}

pub fn write_bytes(bytes: &[u8], sql: &mut Vec<u8>) {
    write_hex("binary", bytes, sql);
}

fn write_hex(charset: &str, bytes: &[u8], sql: &mut Vec<u8>) {
    sql.extend(format!("_{charset} X'").bytes());
    sql.extend(
        bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| b"0123456789ABCDEF"[usize::from(digit)]),
    );
    sql.push(b'\'');
}

/// `bytes` are in the session's character set.
pub fn write_text(bytes: &[u8], dialect: &Dialect, sql: &mut Vec<u8>) {
    use Charset::*;
    if !bytes.is_ascii() {
        if dialect.charset.decode(bytes).is_none() {
            return write_bytes(bytes, sql);
        }
        // In these, a character may end in the byte of a backslash.
        if matches!(dialect.charset, Gbk | Gb18030 | Big5 | Sjis | Cp932) {
            return write_hex(dialect.charset.name(), bytes, sql);
        }
    }
    let escapes = !dialect.has(Mode::NoBackslashEscapes);
    sql.push(b'\'');
    for &byte in bytes {
        if byte == b'\'' || byte == b'\\' && escapes {
            sql.push(byte);
        }
        sql.push(byte);
    }
    sql.push(b'\'');
}

/// Reads the same whatever the session's character set.
pub fn text_literal(charset: &str, collation: &str, bytes: &[u8]) -> Vec<u8> {
    let mut sql = Vec::new();
    write_hex(charset, bytes, &mut sql);
    sql.extend(format!(" COLLATE '{collation}'").bytes());
    sql
}

/// With an exponent, or the server would read a DECIMAL.
pub fn floating_literal(digits: &[u8]) -> Vec<u8> {
    [digits, if digits.contains(&b'e') { b"" } else { b"e0" }].concat()
}

/// A server may refuse a literal of a date that has a part which is zero.
pub fn is_real_date(text: &[u8]) -> bool {
    !text.starts_with(b"0000") && !text.windows(3).take(8).any(|part| part == b"-00")
}
