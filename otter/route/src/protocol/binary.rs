//! The values of prepared statements: parameters as SQL, and rows of text in binary.

use std::{collections::BTreeMap, io::Write};

use mysql_common::{
    constants::ColumnType::{self, *},
    io::{BufMutExt, ParseBuf},
};

use super::{Cell, Column};
use crate::sql::{Dialect, write_bytes, write_text};

const UNSIGNED: u8 = 0x80;
/// The statement's id, the cursor's flags and the count of iterations.
const HEADER_BYTES: usize = 9;

/// What a client has told of a statement's parameters before it is executed.
#[derive(Default)]
pub struct Parameters {
    count: usize,
    /// Two bytes each. A client sends them only when they change.
    types: Vec<u8>,
    long_data: BTreeMap<usize, Vec<u8>>,
    /// Some long data was too long, or for no parameter.
    is_spoilt: bool,
}

impl Parameters {
    pub fn new(count: usize) -> Self {
        Self { count, ..Self::default() }
    }

    pub fn append(&mut self, index: usize, bytes: &[u8], bytes_max: usize) {
        self.is_spoilt |=
            index >= self.count || self.long_data.values().map(Vec::len).sum::<usize>() + bytes.len() > bytes_max;
        if !self.is_spoilt {
            self.long_data.entry(index).or_default().extend_from_slice(bytes);
        }
    }

    pub fn reset(&mut self) {
        (self.long_data, self.is_spoilt) = Default::default();
    }

    /// Reads a request to execute. `literal` gets each value as SQL. Returns what follows the statement's id in a request
    /// that needs nothing from earlier ones and opens no cursor, or `None` if this one is malformed.
    pub fn bind(&mut self, request: &[u8], dialect: &Dialect, mut literal: impl FnMut(&[u8])) -> Option<Vec<u8>> {
        let (long_data, is_spoilt) = (std::mem::take(&mut self.long_data), std::mem::take(&mut self.is_spoilt));
        let mut rest = ParseBuf(request.get(HEADER_BYTES..).filter(|_| !is_spoilt)?);
        let mut whole = Vec::with_capacity(request.len() + self.types.len());
        whole.extend([0, 1, 0, 0, 0]);
        if self.count == 0 {
            return Some(whole);
        }
        let mut nulls = rest.checked_eat(self.count.div_ceil(8))?.to_vec();
        long_data.keys().for_each(|index| nulls[index / 8] &= !(1 << (index % 8)));
        if rest.checked_eat_u8()? != 0 {
            self.types = rest.checked_eat(2 * self.count)?.to_vec();
        }
        whole.extend(nulls.iter().chain(&[1]).chain(&self.types));
        let mut sql = Vec::new();
        for index in 0..self.count {
            let &[kind, flags] = self.types.get(2 * index..2 * index + 2)? else { return None };
            let kind = ColumnType::try_from(kind).ok()?;
            sql.clear();
            if let Some(bytes) = long_data.get(&index) {
                whole.put_lenenc_str(bytes);
                write_string(kind, bytes, dialect, &mut sql);
            } else if nulls[index / 8] >> (index % 8) & 1 == 1 {
                sql.extend(b"NULL");
            } else {
                let before = rest.0;
                write_value(kind, flags & UNSIGNED != 0, &mut rest, dialect, &mut sql)?;
                whole.extend(&before[..before.len() - rest.len()]);
            }
            literal(&sql);
        }
        Some(whole)
    }
}

fn integer_bytes(kind: ColumnType) -> Option<usize> {
    match kind {
        MYSQL_TYPE_TINY => Some(1),
        MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => Some(2),
        MYSQL_TYPE_LONG | MYSQL_TYPE_INT24 => Some(4),
        MYSQL_TYPE_LONGLONG => Some(8),
        _ => None,
    }
}

fn write_value(
    kind: ColumnType,
    is_unsigned: bool,
    rest: &mut ParseBuf,
    dialect: &Dialect,
    sql: &mut Vec<u8>,
) -> Option<()> {
    if let Some(width) = integer_bytes(kind) {
        let bytes = rest.checked_eat(width)?;
        let mut wide = [if !is_unsigned && bytes[width - 1] >= 0x80 { 0xff } else { 0 }; 16];
        wide[..width].copy_from_slice(bytes);
        return write!(sql, "{}", i128::from_le_bytes(wide)).ok();
    }
    let mut padded = || {
        let (bytes, mut all) = (rest.checked_eat_u8_str()?, [0; 13]);
        all.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(all)
    };
    let fraction = |bytes: &[u8]| match ParseBuf(bytes).eat_u32_le() {
        0 => String::new(),
        micros => format!(".{micros:06}"),
    };
    match kind {
        MYSQL_TYPE_NULL => write!(sql, "NULL").ok(),
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => {
            let value =
                if kind == MYSQL_TYPE_FLOAT { rest.checked_eat_f32_le()?.into() } else { rest.checked_eat_f64_le()? };
            value.is_finite().then(|| write!(sql, "{value:e}").ok())?
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => {
            let all @ [low, high, month, day, hour, minute, second, ..] = padded()?;
            let mut text = format!("{:04}-{month:02}-{day:02}", u16::from_le_bytes([low, high]));
            if kind != MYSQL_TYPE_DATE {
                text += &format!(" {hour:02}:{minute:02}:{second:02}{}", fraction(&all[7..]));
            }
            // A typed literal must be a real date.
            let word = if kind == MYSQL_TYPE_DATE { "DATE" } else { "TIMESTAMP" };
            write!(sql, "{}'{text}'", if month == 0 || day == 0 { "" } else { word }).ok()
        }
        MYSQL_TYPE_TIME => {
            let all @ [is_negative, a, b, c, d, hour, minute, second, ..] = padded()?;
            let hours = u64::from(u32::from_le_bytes([a, b, c, d])) * 24 + u64::from(hour);
            let sign = if is_negative == 0 { "" } else { "-" };
            write!(sql, "TIME'{sign}{hours:02}:{minute:02}:{second:02}{}'", fraction(&all[8..])).ok()
        }
        _ => rest.checked_eat_lenenc_str().map(|bytes| write_string(kind, bytes, dialect, sql)),
    }
}

fn write_string(kind: ColumnType, bytes: &[u8], dialect: &Dialect, sql: &mut Vec<u8>) {
    let is_number = || {
        let mut parts = bytes.strip_prefix(b"-").unwrap_or(bytes).splitn(2, |byte| *byte == b'.');
        parts.all(|digits| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
    };
    match kind {
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL if is_number() => sql.extend(bytes),
        MYSQL_TYPE_TINY_BLOB | MYSQL_TYPE_BLOB | MYSQL_TYPE_MEDIUM_BLOB | MYSQL_TYPE_LONG_BLOB => {
            write_bytes(bytes, sql)
        }
        _ => write_text(bytes, dialect, sql),
    }
}

/// MySQL 8 converts a parameter to the type that it has derived for it, and a literal by other rules. This tells whether
/// both come to the same. Text that is no date passes, since as a literal it is an error.
pub fn fits(derived: ColumnType, literal: &[u8]) -> bool {
    const DATETIME_DIGITS: usize = 14;
    let text = literal.strip_circumfix(b"'", b"'");
    let is_made_of =
        |bytes: &[u8], signs: &[u8]| bytes.iter().all(|byte| byte.is_ascii_digit() || signs.contains(byte));
    match derived {
        _ if literal == b"NULL" => true,
        _ if literal.starts_with(b"TIME'") => derived == MYSQL_TYPE_TIME,
        MYSQL_TYPE_DATE | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => {
            !is_made_of(literal, b"") || literal.len() <= DATETIME_DIGITS
        }
        MYSQL_TYPE_TIME => {
            text.is_some_and(|text| text.contains(&b':') && is_made_of(text.strip_prefix(b"-").unwrap_or(text), b":."))
        }
        MYSQL_TYPE_YEAR => literal == b"0" || text.unwrap_or(literal).len() == 4 && is_made_of(literal, b"'"),
        MYSQL_TYPE_BIT => !literal.starts_with(b"'-"),
        _ => true,
    }
}

/// The text is the server's own, so it is well formed.
pub fn write_row<'a>(columns: &[Column], cells: impl Iterator<Item = Cell<'a>>, out: &mut Vec<u8>) {
    let nulls_at = out.len() + 1;
    out.resize(nulls_at + (columns.len() + 2).div_ceil(8), 0);
    for (index, (column, cell)) in columns.iter().zip(cells).enumerate() {
        let Some(bytes) = cell else {
            out[nulls_at + (index + 2) / 8] |= 1 << ((index + 2) % 8);
            continue;
        };
        let text = || str::from_utf8(bytes).unwrap_or_default();
        match (column.kind, integer_bytes(column.kind)) {
            (_, Some(width)) => out.extend(&text().parse::<i128>().unwrap_or_default().to_le_bytes()[..width]),
            (MYSQL_TYPE_FLOAT, _) => out.extend((text().parse::<f64>().unwrap_or_default() as f32).to_le_bytes()),
            (MYSQL_TYPE_DOUBLE, _) => out.extend(text().parse::<f64>().unwrap_or_default().to_le_bytes()),
            (MYSQL_TYPE_DATE | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP, _) => {
                let ([year, month, day, hour, minute, second], micros) = time_parts(text());
                let parts = [year, year >> 8, month, day, hour, minute, second].map(|part| part as u8);
                write_trimmed(&[&parts[..], &micros.to_le_bytes()].concat(), [0, 4, 7], out);
            }
            (MYSQL_TYPE_TIME, _) => {
                let ([hours, minute, second, ..], micros) = time_parts(text().trim_start_matches('-'));
                let parts = [text().starts_with('-').into(), hours / 24, 0, 0, 0, hours % 24, minute, second];
                write_trimmed(&[&parts.map(|part| part as u8)[..], &micros.to_le_bytes()].concat(), [0, 8], out);
            }
            _ => out.put_lenenc_str(bytes),
        }
    }
}

/// The numbers of a date or a time, and its microseconds.
fn time_parts(text: &str) -> ([u32; 6], u32) {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut numbers = whole.split(['-', ' ', ':']).map(|part| part.parse().unwrap_or_default());
    (std::array::from_fn(|_| numbers.next().unwrap_or_default()), format!("{fraction:0<6}").parse().unwrap_or_default())
}

/// In the first of the shorter lengths that leaves out only zeros.
fn write_trimmed(bytes: &[u8], shorter: impl IntoIterator<Item = usize>, out: &mut Vec<u8>) {
    let length = shorter.into_iter().find(|length| bytes[*length..].iter().all(|byte| *byte == 0));
    out.put_lenenc_str(&bytes[..length.unwrap_or(bytes.len())]);
}
