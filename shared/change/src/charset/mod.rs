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
            _ if self != Self::Swe7 && bytes.is_ascii() => unicode::utf8(bytes),
            _ => {
                let mut utf8 = Vec::new();
                self.code_page()?.append(bytes, &mut utf8).then(|| String::from_utf8(utf8).ok())?.map(Cow::Owned)
            }
        }
    }

    /// For text that people read, and for names. What [`Self::decode`] refuses is read as UTF-8, as far as that goes.
    pub fn decode_lossy(self, bytes: &[u8]) -> Cow<'_, str> {
        self.decode(bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes))
    }

    /// Appends what [`Self::decode`] gives, mostly without a copy between. False if that is `None`.
    pub fn append_utf8(self, bytes: &[u8], out: &mut Vec<u8>) -> bool {
        match self.code_page() {
            Some(page) => page.append(bytes, out),
            None => self.decode(bytes).map(|text| out.extend_from_slice(text.as_bytes())).is_some(),
        }
    }

    fn code_page(self) -> Option<&'static code_page::CodePage> {
        Some(match self {
            Self::Swe7 => &single_byte::SWE7,
            Self::Armscii8 => &single_byte::ARMSCII8,
            Self::Cp1250 => &single_byte::CP1250,
            Self::Cp1251 => &single_byte::CP1251,
            Self::Cp1256 => &single_byte::CP1256,
            Self::Cp1257 => &single_byte::CP1257,
            Self::Cp850 => &single_byte::CP850,
            Self::Cp852 => &single_byte::CP852,
            Self::Cp866 => &single_byte::CP866,
            Self::Dec8 => &single_byte::DEC8,
            Self::Geostd8 => &single_byte::GEOSTD8,
            Self::Greek => &single_byte::GREEK,
            Self::Hebrew => &single_byte::HEBREW,
            Self::Hp8 => &single_byte::HP8,
            Self::Keybcs2 => &single_byte::KEYBCS2,
            Self::Koi8r => &single_byte::KOI8R,
            Self::Koi8u => &single_byte::KOI8U,
            Self::Latin2 => &single_byte::LATIN2,
            Self::Latin5 => &single_byte::LATIN5,
            Self::Latin7 => &single_byte::LATIN7,
            Self::Macce => &single_byte::MACCE,
            Self::Macroman => &single_byte::MACROMAN,
            Self::Tis620 => &single_byte::TIS620,
            Self::Big5 => &multi_byte::BIG5,
            Self::Cp932 => &multi_byte::CP932,
            Self::Eucjpms => &multi_byte::EUCJPMS,
            Self::Euckr => &multi_byte::EUCKR,
            Self::Gb18030 => &multi_byte::GB18030,
            Self::Gb2312 => &multi_byte::GB2312,
            Self::Gbk => &multi_byte::GBK,
            Self::Sjis => &multi_byte::SJIS,
            Self::Ujis => &multi_byte::UJIS,
            _ => return None,
        })
    }
}
