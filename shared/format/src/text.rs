//! JSON's scalars, appended to a buffer.

use std::io::Write;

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
    !bytes.iter().fold(false, |odd, &byte| odd | ((byte as i8) < 0x20) | (byte == b'"') | (byte == b'\\'))
}

pub fn string(out: &mut Vec<u8>, text: &str) {
    if text.bytes().fold(false, |odd, byte| odd | (byte < 0x20) | (byte == b'"') | (byte == b'\\')) {
        serde_json::to_writer(out, text).expect("a vector takes any bytes");
    } else {
        quoted(out, text.as_bytes());
    }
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
