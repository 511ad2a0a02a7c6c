//! The packets that replies are made of.

use mysql_common::{
    constants::{ColumnFlags, ColumnType, StatusFlags},
    io::{BufMutExt, ParseBuf},
};

use crate::failure::SqlError;

pub const OK: u8 = 0x00;
pub const EOF: u8 = 0xfe;
pub const ERROR: u8 = 0xff;
const NULL: u8 = 0xfb;
const BINARY_COLLATION: u16 = 63;
const UTF8MB4_COLLATION: u16 = 45;
/// From here on, `decimals` says that a floating-point number has no fixed count of them.
const UNFIXED_DECIMALS: u8 = 31;

/// A value as the text protocol has it.
pub type Cell<'a> = Option<&'a [u8]>;
pub type Row = Vec<Option<Vec<u8>>>;

/// The end of a reply.
#[derive(Debug, Clone)]
pub struct Done {
    pub affected: u64,
    pub insert_id: u64,
    pub status: StatusFlags,
    pub warnings: u16,
    pub info: Vec<u8>,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub database: Vec<u8>,
    pub table: Vec<u8>,
    original_table: Vec<u8>,
    pub name: Vec<u8>,
    original_name: Vec<u8>,
    collation: u16,
    pub length: u32,
    pub kind: ColumnType,
    pub flags: ColumnFlags,
    pub decimals: u8,
}

/// A row may begin with the same byte, but is then longer.
pub fn is_eof(packet: &[u8]) -> bool {
    packet.first() == Some(&EOF) && packet.len() < 9
}

impl Done {
    pub const NOTHING: Self =
        Self { affected: 0, insert_id: 0, status: StatusFlags::empty(), warnings: 0, info: Vec::new() };

    /// Of an OK or an EOF.
    pub fn read(packet: &[u8]) -> Option<Self> {
        let (mut rest, mut done) = (ParseBuf(packet.get(1..)?), Self::NOTHING);
        if is_eof(packet) {
            done.warnings = rest.checked_eat_u16_le()?;
            done.status = StatusFlags::from_bits_truncate(rest.checked_eat_u16_le()?);
            return Some(done);
        }
        (done.affected, done.insert_id) = (rest.checked_eat_lenenc_int()?, rest.checked_eat_lenenc_int()?);
        done.status = StatusFlags::from_bits_truncate(rest.checked_eat_u16_le()?);
        done.warnings = rest.checked_eat_u16_le()?;
        done.info = rest.checked_eat_lenenc_str().unwrap_or_default().to_vec();
        Some(done)
    }

    pub fn write(&self, status: StatusFlags, out: &mut Vec<u8>) {
        out.push(OK);
        out.put_lenenc_int(self.affected);
        out.put_lenenc_int(self.insert_id);
        out.extend(status.bits().to_le_bytes());
        out.extend(self.warnings.to_le_bytes());
        if !self.info.is_empty() {
            out.put_lenenc_str(&self.info);
        }
    }

    /// An UPDATE that changes nothing may still have found rows.
    pub fn has_found_rows(&self) -> bool {
        self.affected > 0 || self.counts().first().is_some_and(|found| *found > 0)
    }

    /// Adds the reply of another shard to the same statement.
    pub fn add(&mut self, other: &Self) {
        let (own, theirs) = (self.counts(), other.counts());
        let mut sums = theirs.iter().enumerate().map(|(index, count)| count + own.get(index).unwrap_or(&0));
        let runs = other.info.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let run = |run: &[u8]| {
            run[0].is_ascii_digit().then(|| sums.next()).flatten().map_or(run.to_vec(), |sum| sum.to_string().into())
        };
        self.info = runs.flat_map(run).collect();
        self.affected += other.affected;
        self.insert_id = if self.insert_id == 0 { other.insert_id } else { self.insert_id };
    }

    /// The numbers in `info`, which has them in the same order in every language.
    pub fn counts(&self) -> Vec<u64> {
        let digits = self.info.split(|byte| !byte.is_ascii_digit());
        digits.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok()).collect()
    }
}

impl SqlError {
    pub fn read(packet: &[u8]) -> Option<Self> {
        let [ERROR, low, high, b'#', rest @ ..] = packet else { return None };
        let (state, message) = rest.split_first_chunk()?;
        Some(Self { code: u16::from_le_bytes([*low, *high]), state: *state, message: message.to_vec() })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend([&[ERROR][..], &self.code.to_le_bytes(), b"#", &self.state, &self.message].concat());
    }
}

impl Column {
    /// For a result that the router makes itself.
    pub fn new(name: &str, is_number: bool) -> Self {
        let (collation, length, kind) = match is_number {
            true => (BINARY_COLLATION, 21, ColumnType::MYSQL_TYPE_LONGLONG),
            false => (UTF8MB4_COLLATION, 2048, ColumnType::MYSQL_TYPE_VAR_STRING),
        };
        let (database, table, original_table, original_name, flags, decimals) = Default::default();
        let name = name.into();
        Self { database, table, original_table, name, original_name, collation, length, kind, flags, decimals }
    }

    pub fn read(packet: &[u8]) -> Option<Self> {
        let mut rest = ParseBuf(packet);
        let mut text = || rest.checked_eat_lenenc_str().map(<[u8]>::to_vec);
        let (_catalog, database, table, original_table) = (text()?, text()?, text()?, text()?);
        let (name, original_name, fixed) = (text()?, text()?, text()?);
        let mut fixed = ParseBuf(&fixed);
        let (collation, length) = (fixed.checked_eat_u16_le()?, fixed.checked_eat_u32_le()?);
        let kind = fixed.checked_eat_u8()?.try_into().ok()?;
        let (flags, decimals) = (ColumnFlags::from_bits_retain(fixed.checked_eat_u16_le()?), fixed.checked_eat_u8()?);
        Some(Self { database, table, original_table, name, original_name, collation, length, kind, flags, decimals })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        for text in [&b"def"[..], &self.database, &self.table, &self.original_table, &self.name, &self.original_name] {
            out.put_lenenc_str(text);
        }
        let (collation, length) = (self.collation.to_le_bytes(), self.length.to_le_bytes());
        let fixed =
            [&collation[..], &length, &[self.kind as u8], &self.flags.bits().to_le_bytes(), &[self.decimals, 0, 0]];
        out.put_lenenc_str(&fixed.concat());
    }

    pub fn is_unsigned(&self) -> bool {
        self.flags.contains(ColumnFlags::UNSIGNED_FLAG)
    }

    pub fn is_decimal(&self) -> bool {
        matches!(self.kind, ColumnType::MYSQL_TYPE_NEWDECIMAL | ColumnType::MYSQL_TYPE_DECIMAL)
    }

    pub fn is_integer(&self) -> bool {
        use ColumnType::*;
        matches!(
            self.kind,
            MYSQL_TYPE_TINY
                | MYSQL_TYPE_SHORT
                | MYSQL_TYPE_INT24
                | MYSQL_TYPE_LONG
                | MYSQL_TYPE_LONGLONG
                | MYSQL_TYPE_YEAR
        )
    }

    pub fn is_floating(&self) -> bool {
        matches!(self.kind, ColumnType::MYSQL_TYPE_FLOAT | ColumnType::MYSQL_TYPE_DOUBLE)
    }

    /// Text or bytes.
    pub fn is_string(&self) -> bool {
        use ColumnType::*;
        self.kind.is_character_type()
            || matches!(self.kind, MYSQL_TYPE_TINY_BLOB | MYSQL_TYPE_MEDIUM_BLOB | MYSQL_TYPE_LONG_BLOB)
    }

    pub fn fixed_decimals(&self) -> Option<u8> {
        (self.decimals < UNFIXED_DECIMALS).then_some(self.decimals)
    }

    /// Whether its text has fewer digits than its value.
    pub fn is_rounded_in_text(&self) -> bool {
        self.kind == ColumnType::MYSQL_TYPE_FLOAT || self.is_floating() && self.fixed_decimals().is_some()
    }
}

pub fn cells(row: &[u8]) -> impl Iterator<Item = Cell<'_>> {
    let mut rest = ParseBuf(row);
    std::iter::from_fn(move || match *rest.0.first()? {
        NULL => {
            rest.skip(1);
            Some(None)
        }
        _ => rest.checked_eat_lenenc_str().map(Some),
    })
}

pub fn put_cell(row: &mut Vec<u8>, cell: Cell<'_>) {
    match cell {
        Some(bytes) => row.put_lenenc_str(bytes),
        None => row.push(NULL),
    }
}
