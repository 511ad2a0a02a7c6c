//! The encodings of Unicode. The servers store lone surrogates in most of them, but no string can hold one.

use std::borrow::Cow;

pub fn utf8(bytes: &[u8]) -> Option<Cow<'_, str>> {
    simdutf8::basic::from_utf8(bytes).ok().map(Cow::Borrowed)
}

pub fn utf8mb3(bytes: &[u8]) -> Option<Cow<'_, str>> {
    const FOUR_BYTE_LEAD_MIN: u8 = 0xF0;
    utf8(bytes).filter(|_| bytes.iter().copied().fold(0, u8::max) < FOUR_BYTE_LEAD_MIN)
}

pub fn utf16(bytes: &[u8], unit: impl Fn([u8; 2]) -> u16) -> Option<Cow<'_, str>> {
    let (units, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(units.iter().copied().map(unit)).map(Result::ok).collect()
}

pub fn fixed_width<const N: usize>(bytes: &[u8], unit: impl Fn([u8; N]) -> u32) -> Option<Cow<'_, str>> {
    let (units, []) = bytes.as_chunks() else { return None };
    units.iter().copied().map(unit).map(char::from_u32).collect()
}
