//! Collation numbers. Where MySQL and MariaDB both use a number, they agree on its character set.

use super::Charset;

/// MariaDB numbers a NO PAD collation by adding this to the number of its padding twin.
const NO_PAD: u16 = 1024;
/// MariaDB's UCA 14.0 collations start here, with a block of 256 numbers for each character set.
const UCA_1400: u16 = 2048;
const UCA_1400_BLOCKS: [Charset; 5] =
    [Charset::Utf8mb3, Charset::Utf8mb4, Charset::Ucs2, Charset::Utf16, Charset::Utf32];

impl Charset {
    /// The character set of a collation's number, on MySQL or MariaDB.
    pub fn from_collation_id(id: u16) -> Option<Self> {
        if id >= UCA_1400 {
            return UCA_1400_BLOCKS.get(usize::from(id - UCA_1400) / 256).copied();
        }
        Some(match id % NO_PAD {
            1 | 84 => Self::Big5,
            2 | 9 | 21 | 27 | 77 => Self::Latin2,
            3 | 69 => Self::Dec8,
            4 | 80 => Self::Cp850,
            5 | 8 | 15 | 31 | 47..=49 | 94 => Self::Latin1,
            6 | 72 => Self::Hp8,
            7 | 74 => Self::Koi8r,
            10 | 82 => Self::Swe7,
            11 | 65 => Self::Ascii,
            12 | 91 => Self::Ujis,
            13 | 88 => Self::Sjis,
            14 | 23 | 50..=52 => Self::Cp1251,
            16 | 71 => Self::Hebrew,
            18 | 89 => Self::Tis620,
            19 | 85 => Self::Euckr,
            20 | 41 | 42 | 79 => Self::Latin7,
            22 | 75 => Self::Koi8u,
            24 | 86 => Self::Gb2312,
            25 | 70 => Self::Greek,
            26 | 34 | 44 | 66 | 99 => Self::Cp1250,
            28 | 87 => Self::Gbk,
            29 | 58 | 59 => Self::Cp1257,
            30 | 78 => Self::Latin5,
            32 | 64 => Self::Armscii8,
            33 | 76 | 83 | 192..=215 | 223 | 576..=578 => Self::Utf8mb3,
            35 | 90 | 128..=151 | 159 | 640..=642 => Self::Ucs2,
            36 | 68 => Self::Cp866,
            37 | 73 => Self::Keybcs2,
            38 | 43 => Self::Macce,
            39 | 53 => Self::Macroman,
            40 | 81 => Self::Cp852,
            45 | 46 | 224..=247 | 255..=323 | 608..=610 => Self::Utf8mb4,
            54 | 55 | 101..=124 | 672..=674 => Self::Utf16,
            56 | 62 => Self::Utf16le,
            57 | 67 => Self::Cp1256,
            60 | 61 | 160..=183 | 736..=738 => Self::Utf32,
            63 => Self::Binary,
            92 | 93 => Self::Geostd8,
            95 | 96 => Self::Cp932,
            97 | 98 => Self::Eucjpms,
            248..=250 => Self::Gb18030,
            _ => return None,
        })
    }
}
