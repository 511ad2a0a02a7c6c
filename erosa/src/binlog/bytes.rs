//! Checked reads from the front of a slice.

use super::{Parsed, Unreadable};

#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Parsed<&'a [u8]> {
        match self.0.split_off(..count) {
            Some(taken) => Ok(taken),
            None => Err(Unreadable::Malformed("length")),
        }
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("N bytes were taken"))
    }

    #[inline]
    pub fn u8(&mut self) -> Parsed<u8> {
        Ok(self.take(1)?[0])
    }

    #[inline]
    pub fn u16(&mut self) -> Parsed<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Parsed<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// An unsigned number of up to 8 bytes.
    #[inline]
    pub fn little_endian(&mut self, width: usize) -> Parsed<u64> {
        Ok(self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    #[inline]
    pub fn big_endian(&mut self, width: usize) -> Parsed<u64> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// MySQL's length-encoded integer.
    #[inline]
    pub fn packed(&mut self) -> Parsed<u64> {
        match self.u8()? {
            small @ 0..=250 => Ok(small.into()),
            252 => self.little_endian(2),
            253 => self.little_endian(3),
            254 => self.little_endian(8),
            _ => Err(Unreadable::Malformed("length")),
        }
    }

    /// Bytes after their length, which has `width` bytes.
    #[inline]
    pub fn sized(&mut self, width: usize) -> Parsed<&'a [u8]> {
        let length = self.little_endian(width)?;
        self.take(length as usize)
    }

    pub fn packed_sized(&mut self) -> Parsed<&'a [u8]> {
        let length = self.packed()?;
        self.take(length as usize)
    }

    pub fn until_zero(&mut self) -> Parsed<&'a [u8]> {
        let length = self.0.iter().position(|&byte| byte == 0).ok_or(Unreadable::Malformed("name"))?;
        Ok(&self.take(length + 1)?[..length])
    }
}

pub fn name(bytes: &[u8]) -> Parsed<&str> {
    str::from_utf8(bytes).map_err(|_| Unreadable::Malformed("name"))
}

/// Reads a bitmap whose first bit is the lowest of its first byte.
#[inline]
pub fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

/// MariaDB's zlib block: a header byte, the plain length, then the stream. Columns may leave out zlib's wrapper.
pub fn inflate(mut packed: Bytes<'_>, plain: &mut Vec<u8>) -> Parsed<()> {
    use std::io::Read;
    let header = packed.u8()?;
    let length = packed.big_endian(usize::from(header & 7))?;
    plain.clear();
    let limit = length.min(super::event::EVENT_BYTES_MAX as u64) + 1;
    let read = match header & 0xf8 {
        0x80 => flate2::bufread::ZlibDecoder::new(packed.0).take(limit).read_to_end(plain),
        0x88 => flate2::bufread::DeflateDecoder::new(packed.0).take(limit).read_to_end(plain),
        _ => return Err(Unreadable::Unsupported("this method of compression".into())),
    };
    if read.is_ok_and(|read| read as u64 == length) { Ok(()) } else { Err(Unreadable::Malformed("compressed block")) }
}
