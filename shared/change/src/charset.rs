//! The servers' character sets.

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

    /// The character set of a collation's number, on MySQL or MariaDB.
    pub fn from_collation_id(id: u16) -> Option<Self> {
        match id {
            8 => Some(Self::Latin1),
            33 => Some(Self::Utf8mb3),
            45 | 46 | 224 | 255 => Some(Self::Utf8mb4),
            63 => Some(Self::Binary),
            _ => None,
        }
    }

    /// The text as the server would convert it to UTF-8, or `None` if that would lose any of it.
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self {
            Self::Latin1 => encoding_rs::WINDOWS_1252.decode_without_bom_handling_and_without_replacement(bytes),
            _ => simdutf8::basic::from_utf8(bytes).ok().map(Cow::Borrowed),
        }
    }
}
