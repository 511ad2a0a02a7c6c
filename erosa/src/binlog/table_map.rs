//! The event that says how a table's rows are laid out, and sometimes what its columns are.

use cdc_change::{Charset, TableName};

use super::{
    Parsed, Unreadable,
    bytes::{Bytes, bit, name},
};

/// More than any server allows, hidden columns included.
const COLUMNS_MAX: u64 = 8192;

/// How one column's values are stored in a row image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Integer {
        bytes: u8,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Year,
    Bit {
        bits: u8,
    },
    Date,
    /// `None` is the layout from before MySQL 5.6.4.
    Time {
        fraction: Option<u8>,
    },
    DateTime {
        fraction: Option<u8>,
    },
    Timestamp {
        fraction: Option<u8>,
    },
    /// The layouts of MariaDB 5.3, which only a table's definition reveals.
    MariadbTime {
        fraction: u8,
    },
    MariadbDateTime {
        fraction: u8,
    },
    MariadbTimestamp {
        fraction: u8,
    },
    Enum {
        bytes: u8,
    },
    Set {
        bytes: u8,
    },
    /// CHAR or BINARY, without its padding.
    Fixed {
        bytes_max: u16,
    },
    /// Bytes after their length, which has `prefix` bytes.
    Variable {
        prefix: u8,
        compressed: bool,
    },
    Json {
        prefix: u8,
    },
    Geometry {
        prefix: u8,
    },
    Vector {
        prefix: u8,
    },
}

#[derive(Debug, Clone)]
pub struct MappedColumn {
    pub storage: Storage,
    pub nullable: bool,
    // The server sends the rest as `binlog_row_metadata` says.
    pub unsigned: Option<bool>,
    pub charset: Option<Charset>,
    pub name: Option<String>,
    /// In `charset`.
    pub labels: Option<Vec<Vec<u8>>>,
}

#[derive(Debug, Clone)]
pub struct TableMap {
    pub columns: Vec<MappedColumn>,
    pub primary_key: Vec<usize>,
    pub mariadb: bool,
}

/// A table map's id for this statement, and the rest of it, which is the same each time until the table changes.
#[inline]
pub fn split_id(body: &[u8]) -> Parsed<(u64, &[u8])> {
    let mut body = Bytes(body);
    let (id, _flags) = (body.little_endian(6)?, body.u16()?);
    Ok((id, body.0))
}

pub fn read_name(rest: &mut Bytes<'_>) -> Parsed<TableName> {
    let (database, _, table, _) = (rest.sized(1)?, rest.u8()?, rest.sized(1)?, rest.u8()?);
    Ok(TableName::new(name(database)?, name(table)?))
}

impl TableMap {
    /// Reads what follows the name.
    pub fn read(mut rest: Bytes<'_>, mariadb: bool) -> Parsed<Self> {
        let count = rest.packed()?;
        if !(1..=COLUMNS_MAX).contains(&count) {
            return Err(Unreadable::Malformed("number of columns"));
        }
        let (types, mut details) = (rest.take(count as usize)?, Bytes(rest.packed_sized()?));
        let nullable = rest.take(types.len().div_ceil(8))?;
        let column = |(index, &code): (usize, &u8)| {
            let storage = Storage::read(code, &mut details)?;
            Ok(MappedColumn {
                storage,
                nullable: bit(nullable, index),
                unsigned: None,
                charset: None,
                name: None,
                labels: None,
            })
        };
        let mut map = Self {
            columns: types.iter().enumerate().map(column).collect::<Parsed<_>>()?,
            primary_key: Vec::new(),
            mariadb,
        };
        while !rest.is_empty() {
            map.read_optional(rest.u8()?, Bytes(rest.packed_sized()?))?;
        }
        Ok(map)
    }

    fn read_optional(&mut self, field: u8, mut value: Bytes<'_>) -> Parsed<()> {
        let mariadb = self.mariadb;
        use Storage::*;
        // Each field lists only the columns that it can apply to.
        let applies = |storage: Storage| match field {
            1 => matches!(storage, Integer { .. } | Float | Double | Decimal { .. } | Year),
            2 | 3 => {
                matches!(storage, Fixed { .. } | Variable { .. } | Vector { .. })
                    || (mariadb && matches!(storage, Geometry { .. }))
            }
            5 => matches!(storage, Set { .. }),
            6 => matches!(storage, Enum { .. }),
            10 | 11 => matches!(storage, Set { .. } | Enum { .. }),
            _ => true,
        };
        let count = self.columns.len();
        let mut columns: Vec<_> = self.columns.iter_mut().filter(|column| applies(column.storage)).collect();
        let charset = |value: &mut Bytes| Ok(u16::try_from(value.packed()?).ok().and_then(Charset::from_collation_id));
        match field {
            1 => {
                for (index, column) in columns.into_iter().enumerate() {
                    column.unsigned = value.0.get(index / 8).map(|byte| byte << (index % 8) & 0x80 != 0);
                }
            }
            2 | 10 => {
                let usual = charset(&mut value)?;
                columns.iter_mut().for_each(|column| column.charset = usual);
                while !value.is_empty() {
                    let column =
                        columns.get_mut(value.packed()? as usize).ok_or(Unreadable::Malformed("character set"))?;
                    column.charset = charset(&mut value)?;
                }
            }
            3 | 11 => {
                columns.into_iter().try_for_each(|column| charset(&mut value).map(|found| column.charset = found))?
            }
            4 => {
                for column in columns {
                    column.name = Some(name(value.packed_sized()?)?.to_owned());
                }
            }
            5 | 6 => {
                for column in columns {
                    let labels = (0..value.packed()?).map(|_| value.packed_sized().map(<[u8]>::to_vec));
                    column.labels = Some(labels.collect::<Parsed<_>>()?);
                }
            }
            8 | 9 => {
                while !value.is_empty() {
                    let column = Some(value.packed()? as usize).filter(|&column| column < count);
                    self.primary_key.push(column.ok_or(Unreadable::Malformed("primary key"))?);
                    if field == 9 {
                        let _prefix_length = value.packed()?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Storage {
    pub fn is_old_time(self) -> bool {
        matches!(
            self,
            Self::Time { fraction: None } | Self::DateTime { fraction: None } | Self::Timestamp { fraction: None }
        )
    }

    fn read(code: u8, details: &mut Bytes<'_>) -> Parsed<Self> {
        let mut within =
            |least, most| Some(details.u8()?).filter(|byte| (least..=most).contains(byte)).ok_or(MALFORMED);
        const MALFORMED: Unreadable = Unreadable::Malformed("column type");
        Ok(match code {
            1 | 2 => Self::Integer { bytes: code },
            9 => Self::Integer { bytes: 3 },
            3 => Self::Integer { bytes: 4 },
            8 => Self::Integer { bytes: 8 },
            4 => within(4, 4).map(|_| Self::Float)?,
            5 => within(8, 8).map(|_| Self::Double)?,
            246 => {
                let precision = within(1, 65)?;
                Self::Decimal { precision, scale: within(0, precision)? }
            }
            13 => Self::Year,
            16 => {
                Self::Bit { bits: Some(within(0, 7)? + 8 * within(0, 8)?).filter(|bits| *bits <= 64).ok_or(MALFORMED)? }
            }
            10 | 14 => Self::Date,
            11 => Self::Time { fraction: None },
            12 => Self::DateTime { fraction: None },
            7 => Self::Timestamp { fraction: None },
            19 => Self::Time { fraction: Some(within(0, 6)?) },
            18 => Self::DateTime { fraction: Some(within(0, 6)?) },
            17 => Self::Timestamp { fraction: Some(within(0, 6)?) },
            15 | 141 => Self::Variable { prefix: if details.u16()? > 255 { 2 } else { 1 }, compressed: code == 141 },
            252 | 140 => Self::Variable { prefix: within(1, 4)?, compressed: code == 140 },
            245 => Self::Json { prefix: within(1, 4)? },
            255 => Self::Geometry { prefix: within(1, 4)? },
            242 => Self::Vector { prefix: within(1, 4)? },
            // The real type is in the first byte, where two of its bits also extend the length.
            254 => match details.array()? {
                [247, bytes @ 1..=2] => Self::Enum { bytes },
                [248, bytes @ 1..=8] => Self::Set { bytes },
                [real, low] if real | 0x30 == 254 => {
                    Self::Fixed { bytes_max: u16::from(!real & 0x30) << 4 | u16::from(low) }
                }
                _ => return Err(MALFORMED),
            },
            _ => return Err(Unreadable::Unsupported(format!("columns of type number {code}"))),
        })
    }
}
