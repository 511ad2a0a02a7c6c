//! Stored values to cells, spelt as the server prints them so that the binlog and a snapshot agree.

pub mod decimal;
pub mod json;
pub mod temporal;

use std::{
    io::Write,
    net::{Ipv4Addr, Ipv6Addr},
};

use cdc_change::ColumnKind;

use crate::binlog::{Parsed, Unreadable};

/// Buffers that are used again for each value.
#[derive(Default)]
pub struct Scratch {
    pub text: Vec<u8>,
    json: json::Writer,
}

/// The binlog drops the trailing zero bytes of BINARY(n), and of MariaDB's types that are stored as one.
pub fn padded<'a>(kind: &ColumnKind, stored: &[u8], width: usize, text: &'a mut Vec<u8>) -> Parsed<&'a [u8]> {
    text.extend_from_slice(stored);
    text.resize(width, 0);
    let malformed = |_| Unreadable::Malformed("value");
    let printed = match kind {
        ColumnKind::Uuid => uuid::Uuid::from_bytes(text[..].try_into().map_err(malformed)?).to_string(),
        ColumnKind::Inet4 => Ipv4Addr::from_octets(text[..].try_into().map_err(malformed)?).to_string(),
        ColumnKind::Inet6 => inet6(Ipv6Addr::from_octets(text[..].try_into().map_err(malformed)?)),
        _ => return Ok(text),
    };
    text.clear();
    text.write_all(printed.as_bytes()).expect("a vector takes any bytes");
    Ok(text)
}

/// MariaDB shortens even a single zero group, and prints an IPv4-compatible address with dots.
fn inet6(address: Ipv6Addr) -> String {
    let groups = address.segments();
    let zeros_from = |start: usize| groups[start..].iter().take_while(|&&group| group == 0).count();
    let (gap, length) =
        (0..8).rev().map(|start| (start, zeros_from(start))).max_by_key(|&(_, length)| length).unwrap_or_default();
    let hex = |groups: &[u16]| groups.iter().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(":");
    let dotted = Ipv4Addr::from_bits(address.to_bits() as u32);
    match (gap, length) {
        (_, 0) => hex(&groups),
        (0, 6) => format!("::{dotted}"),
        (0, 5) if groups[5] == 0xffff => format!("::ffff:{dotted}"),
        _ => format!("{}::{}", hex(&groups[..gap]), hex(&groups[gap + length..])),
    }
}

/// A number past the known labels means that the schema is not the one that the row was written with.
#[inline]
pub fn member_number(kind: &ColumnKind, number: u64) -> Parsed<u64> {
    let is_past = match kind {
        ColumnKind::Enum { labels } if !labels.is_empty() => number > labels.len() as u64,
        ColumnKind::Set { labels } if !labels.is_empty() => 64 - number.leading_zeros() as usize > labels.len(),
        _ => false,
    };
    if is_past { Err(Unreadable::UnknownMember) } else { Ok(number) }
}

/// Appends exactly `width` digits.
#[inline]
fn digits(text: &mut Vec<u8>, mut number: u32, width: usize) {
    let mut printed = [b'0'; 9];
    for digit in printed[..width].iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
    text.extend_from_slice(&printed[..width]);
}
