//! JSON's scalars and arrays, appended to a buffer.

use std::io::Write;

use cdc_change::Charset;

#[inline]
pub fn integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The shortest form that reads back as the same number. MySQL stores no infinity or NaN.
#[inline]
pub fn float(out: &mut Vec<u8>, number: impl zmij::Float) {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format(number);
    let finite = text.ends_with(|last: char| last.is_ascii_digit());
    out.extend_from_slice(if finite { text.as_bytes() } else { b"null" });
}

/// Quotes bytes that need no escapes.
#[inline]
pub fn quoted(out: &mut Vec<u8>, plain: &[u8]) {
    out.reserve(plain.len() + 2);
    out.push(b'"');
    out.extend_from_slice(plain);
    out.push(b'"');
}

/// Whether the bytes are ASCII that needs no escapes. It has no early exit, so that it runs on vector instructions.
#[inline]
pub fn is_plain_ascii(bytes: &[u8]) -> bool {
    !bytes.iter().fold(false, |odd, &byte| odd | ((byte as i8) < 0x20) | needs_escape(byte))
}

#[inline]
fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

fn escape(out: &mut Vec<u8>, byte: u8) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        b'\t' => out.extend_from_slice(b"\\t"),
        _ => {
            out.extend_from_slice(&[b'\\', b'u', b'0', b'0', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]])
        }
    }
}

/// Part of a string, without quotes.
#[inline]
pub fn escaped(out: &mut Vec<u8>, mut utf8: &[u8]) {
    if utf8.iter().fold(false, |odd, &byte| odd | needs_escape(byte)) {
        while let Some(place) = utf8.iter().position(|&byte| needs_escape(byte)) {
            out.extend_from_slice(&utf8[..place]);
            escape(out, utf8[place]);
            utf8 = &utf8[place + 1..];
        }
    }
    out.extend_from_slice(utf8);
}

pub fn utf8_string(out: &mut Vec<u8>, utf8: &[u8]) {
    out.push(b'"');
    escaped(out, utf8);
    out.push(b'"');
}

pub fn string(out: &mut Vec<u8>, text: &str) {
    utf8_string(out, text.as_bytes());
}

/// False, with nothing written, if the bytes are not text in that character set.
pub fn string_in(out: &mut Vec<u8>, charset: Charset, bytes: &[u8]) -> bool {
    out.push(b'"');
    let start = out.len();
    if !charset.append_utf8(bytes, out) {
        out.pop();
        return false;
    }
    if out[start..].iter().fold(false, |odd, &byte| odd | needs_escape(byte)) {
        let plain = out.split_off(start);
        escaped(out, &plain);
    }
    out.push(b'"');
    true
}

pub fn string_or_null(out: &mut Vec<u8>, text: Option<&str>) {
    match text {
        Some(text) => string(out, text),
        None => out.extend_from_slice(b"null"),
    }
}

/// A string with one character for each byte, as in ISO-8859-1.
pub fn byte_string(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    for &byte in bytes {
        if needs_escape(byte) {
            escape(out, byte);
        } else {
            out.extend_from_slice(char::from(byte).encode_utf8(&mut [0; 2]).as_bytes());
        }
    }
    out.push(b'"');
}

/// A number, or null for the 0 that stands for none.
pub fn nonzero_or_null(out: &mut Vec<u8>, number: u64) {
    if number == 0 { out.extend_from_slice(b"null") } else { integer(out, number) }
}

/// The items with commas between them.
pub fn joined<T>(out: &mut Vec<u8>, items: impl Iterator<Item = T>, write_item: impl Fn(&mut Vec<u8>, T)) {
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_item(out, item);
    }
}

pub fn array<T>(out: &mut Vec<u8>, items: impl Iterator<Item = T>, write_item: impl Fn(&mut Vec<u8>, T)) {
    out.push(b'[');
    joined(out, items, write_item);
    out.push(b']');
}

pub fn base64(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    base64_simd::STANDARD.encode_append(bytes, out);
    out.push(b'"');
}

/// Writes times in RFC 3339 with microseconds. Neighbouring transactions mostly share their second.
#[derive(Default)]
pub struct Clock {
    second: i64,
    printed: Vec<u8>,
}

impl Clock {
    pub fn write(&mut self, out: &mut Vec<u8>, time_us: i64) {
        let second = time_us.div_euclid(1_000_000);
        if second != self.second || self.printed.is_empty() {
            self.second = second;
            self.printed.clear();
            let time = jiff::Timestamp::from_second(second).unwrap_or_default();
            write!(self.printed, "{}", time.strftime("\"%Y-%m-%dT%H:%M:%S.")).expect("a vector takes any bytes");
        }
        out.extend_from_slice(&self.printed);
        out.extend_from_slice(&itoa::Buffer::new().format(1_000_000 + time_us.rem_euclid(1_000_000)).as_bytes()[1..]);
        out.extend_from_slice(b"Z\"");
    }
}
