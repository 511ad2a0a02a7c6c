//! DECIMAL is stored in big-endian groups of nine digits, with the short groups at the outer ends. The first bit is
//! set for a positive number, and a negative one has every bit flipped.

use super::digits;
use crate::binlog::{Parsed, Unreadable, bytes::Bytes};

const GROUP_BYTES: [u8; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

#[inline]
pub fn stored_bytes(precision: u8, scale: u8) -> u8 {
    [precision - scale, scale].map(|count| count / 9 * 4 + GROUP_BYTES[usize::from(count % 9)]).iter().sum()
}

pub fn write(text: &mut Vec<u8>, stored: &[u8], precision: u8, scale: u8) -> Parsed<()> {
    const MALFORMED: Unreadable = Unreadable::Malformed("DECIMAL");
    let mut plain = [0; 48];
    let plain = plain.get_mut(..stored.len()).filter(|plain| !plain.is_empty()).ok_or(MALFORMED)?;
    let is_negative = stored[0] & 0x80 == 0;
    plain.iter_mut().zip(stored).for_each(|(plain, byte)| *plain = if is_negative { !byte } else { *byte });
    plain[0] ^= 0x80;
    if is_negative && plain.iter().any(|&byte| byte != 0) {
        text.push(b'-');
    }

    let mut groups = Bytes(plain);
    let mut group = |count: u8| {
        let number = groups.big_endian(GROUP_BYTES[usize::from(count)].into())? as u32;
        if number < 10u32.pow(count.into()) { Ok(number) } else { Err(MALFORMED) }
    };
    let whole = precision.checked_sub(scale).ok_or(MALFORMED)?;
    let mut has_begun = false;
    for count in std::iter::once(whole % 9).chain(std::iter::repeat_n(9, (whole / 9).into())) {
        let number = group(count)?;
        if has_begun {
            digits(text, number, 9);
        } else if number > 0 {
            text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            has_begun = true;
        }
    }
    if !has_begun {
        text.push(b'0');
    }
    if scale > 0 {
        text.push(b'.');
        for count in std::iter::repeat_n(9, (scale / 9).into()).chain([scale % 9]) {
            digits(text, group(count)?, count.into());
        }
    }
    Ok(())
}
