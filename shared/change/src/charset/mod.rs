//! The servers' character sets.

mod code_page;
mod collation;
mod multi_byte;
mod single_byte;
mod unicode;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

macro_rules! charsets {
    ($($variant:ident $name:literal,)*) => {
        /// The order is part of the stored format: add variants only at the end.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Charset { $($variant,)* }

        impl Charset {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name that every supported server knows it by.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

charsets! {
    // A binlog file that does not say whether a column holds text, or in which character set.
    Unknown "unknown",
    Binary "binary", Utf8mb4 "utf8mb4", Utf8mb3 "utf8mb3", Ascii "ascii", Latin1 "latin1", Latin2 "latin2",
    Latin5 "latin5", Latin7 "latin7", Armscii8 "armscii8", Big5 "big5", Cp1250 "cp1250", Cp1251 "cp1251",
    Cp1256 "cp1256", Cp1257 "cp1257", Cp850 "cp850", Cp852 "cp852", Cp866 "cp866", Cp932 "cp932", Dec8 "dec8",
    Eucjpms "eucjpms", Euckr "euckr", Gb18030 "gb18030", Gb2312 "gb2312", Gbk "gbk", Geostd8 "geostd8",
    Greek "greek", Hebrew "hebrew", Hp8 "hp8", Keybcs2 "keybcs2", Koi8r "koi8r", Koi8u "koi8u", Macce "macce",
    Macroman "macroman", Sjis "sjis", Swe7 "swe7", Tis620 "tis620", Ucs2 "ucs2", Ujis "ujis", Utf16 "utf16",
    Utf16le "utf16le", Utf32 "utf32",
}

impl Charset {
    /// The character set of this name, or of this collation's name.
    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.split('_').next()?.to_ascii_lowercase();
        let name = if name == "utf8" { "utf8mb3" } else { &name };
        Self::ALL[1..].iter().copied().find(|charset| charset.name() == name)
    }

    /// The text as the server would convert it to UTF-8, or `None` if that would lose any of it.
    ///
    /// The server turns some unassigned codes of big5 and tis620 into U+FFFD rather than `?`. That is a loss too.
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self {
            Self::Unknown | Self::Binary | Self::Utf8mb4 => unicode::utf8(bytes),
            Self::Utf8mb3 => unicode::utf8mb3(bytes),
            Self::Ucs2 => unicode::fixed_width(bytes, |unit| u16::from_be_bytes(unit).into()),
            Self::Utf32 => unicode::fixed_width(bytes, u32::from_be_bytes),
            Self::Utf16 => unicode::utf16(bytes, u16::from_be_bytes),
            Self::Utf16le => unicode::utf16(bytes, u16::from_le_bytes),
            Self::Latin1 => encoding_rs::WINDOWS_1252.decode_without_bom_handling_and_without_replacement(bytes),
            // Swedish letters take the place of ASCII's brackets.
            Self::Swe7 => single_byte::SWE7.decode(bytes),
            _ if bytes.is_ascii() => unicode::utf8(bytes),
            Self::Ascii => None,
            Self::Armscii8 => single_byte::ARMSCII8.decode(bytes),
            Self::Cp1250 => single_byte::CP1250.decode(bytes),
            Self::Cp1251 => single_byte::CP1251.decode(bytes),
            Self::Cp1256 => single_byte::CP1256.decode(bytes),
            Self::Cp1257 => single_byte::CP1257.decode(bytes),
            Self::Cp850 => single_byte::CP850.decode(bytes),
            Self::Cp852 => single_byte::CP852.decode(bytes),
            Self::Cp866 => single_byte::CP866.decode(bytes),
            Self::Dec8 => single_byte::DEC8.decode(bytes),
            Self::Geostd8 => single_byte::GEOSTD8.decode(bytes),
            Self::Greek => single_byte::GREEK.decode(bytes),
            Self::Hebrew => single_byte::HEBREW.decode(bytes),
            Self::Hp8 => single_byte::HP8.decode(bytes),
            Self::Keybcs2 => single_byte::KEYBCS2.decode(bytes),
            Self::Koi8r => single_byte::KOI8R.decode(bytes),
            Self::Koi8u => single_byte::KOI8U.decode(bytes),
            Self::Latin2 => single_byte::LATIN2.decode(bytes),
            Self::Latin5 => single_byte::LATIN5.decode(bytes),
            Self::Latin7 => single_byte::LATIN7.decode(bytes),
            Self::Macce => single_byte::MACCE.decode(bytes),
            Self::Macroman => single_byte::MACROMAN.decode(bytes),
            Self::Tis620 => single_byte::TIS620.decode(bytes),
            Self::Big5 => multi_byte::BIG5.decode(bytes),
            Self::Cp932 => multi_byte::CP932.decode(bytes),
            Self::Eucjpms => multi_byte::EUCJPMS.decode(bytes),
            Self::Euckr => multi_byte::EUCKR.decode(bytes),
            Self::Gb18030 => multi_byte::GB18030.decode(bytes),
            Self::Gb2312 => multi_byte::GB2312.decode(bytes),
            Self::Gbk => multi_byte::GBK.decode(bytes),
            Self::Sjis => multi_byte::SJIS.decode(bytes),
            Self::Ujis => multi_byte::UJIS.decode(bytes),
        }
    }
}
