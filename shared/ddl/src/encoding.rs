//! What DDL depends on in a character set.

use std::{collections::HashSet, sync::OnceLock};

use cdc_change::Charset::{self, *};

/// The most bytes that one character takes.
pub fn char_bytes_max(charset: Charset) -> u64 {
    match charset {
        Utf8mb4 | Utf16 | Utf16le | Utf32 | Gb18030 => 4,
        Utf8mb3 | Ujis | Eucjpms => 3,
        Big5 | Cp932 | Euckr | Gb2312 | Gbk | Sjis | Ucs2 => 2,
        _ => 1,
    }
}

/// Whether ASCII text has its usual bytes.
pub fn extends_ascii(charset: Charset) -> bool {
    !matches!(charset, Ucs2 | Utf16 | Utf16le | Utf32 | Swe7)
}

/// Whether `bytes` begin with a two-byte character whose second byte could pass for punctuation.
pub fn starts_with_pair(charset: Charset, bytes: &[u8]) -> bool {
    matches!(
        (charset, bytes),
        (Gbk | Gb18030, [0x81..=0xFE, 0x40..=0x7E | 0x80..=0xFE, ..])
            | (Big5, [0xA1..=0xF9, 0x40..=0x7E | 0xA1..=0xFE, ..])
            | (Sjis | Cp932, [0x81..=0x9F | 0xE0..=0xFC, 0x40..=0x7E | 0x80..=0xFC, ..])
    )
}

/// Bytes of no stated character set are read as UTF-8, as the server reads such names.
pub fn decode(charset: Charset, bytes: &[u8]) -> Option<String> {
    match charset {
        Unknown | Binary => String::from_utf8(bytes.to_vec()).ok(),
        _ => charset.decode(bytes).map(Into::into),
    }
}

/// Whether a conversion to `charset` keeps `character`. The server puts `?` for one that it cannot keep.
pub fn holds(charset: Charset, character: char) -> bool {
    static REPERTOIRES: [OnceLock<HashSet<char>>; Charset::ALL.len()] = [const { OnceLock::new() }; Charset::ALL.len()];
    match charset {
        Unknown | Binary | Utf8mb4 | Utf16 | Utf16le | Utf32 | Gb18030 => true,
        Utf8mb3 | Ucs2 => character <= '\u{FFFF}',
        _ if character.is_ascii() && extends_ascii(charset) => true,
        _ => REPERTOIRES[charset as usize].get_or_init(|| repertoire(charset)).contains(&character),
    }
}

fn repertoire(charset: Charset) -> HashSet<char> {
    let mut characters = HashSet::new();
    let mut add = |bytes: &[u8]| characters.extend(charset.decode(bytes).iter().flat_map(|text| text.chars()));
    for first in 0..=u8::MAX {
        add(&[first]);
        if first >= 0x80 && char_bytes_max(charset) > 1 {
            for second in 0x40..=u8::MAX {
                add(&[first, second]);
                // The EUC sets for Japanese have a further plane after this byte.
                add(&[0x8F, first, second]);
            }
        }
    }
    characters
}
