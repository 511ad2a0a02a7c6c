//! Well-known text, spaced as Maxwell's geometry library spaces it.

use std::io::Write;

/// Bounds the recursion. Only collections can nest this deep.
const DEPTH_MAX: usize = 64;
const NAMES: [&str; 7] =
    ["POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "GEOMETRYCOLLECTION"];

/// Writes the shape as a JSON string. If the bytes are not WKB as the servers store it, writes nothing.
pub fn write(out: &mut Vec<u8>, wkb: &[u8]) -> bool {
    let start = out.len();
    out.push(b'"');
    let mut printer = Printer { out, rest: wkb };
    let whole = printer.shape(true, 0).is_some() && printer.rest.is_empty();
    if whole {
        out.push(b'"')
    } else {
        out.truncate(start)
    }
    whole
}

struct Printer<'a> {
    out: &'a mut Vec<u8>,
    rest: &'a [u8],
}

impl Printer<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }

    fn shape(&mut self, named: bool, depth: usize) -> Option<()> {
        // Little-endian, and two dimensions.
        let [1, code @ 1..=7, 0, 0, 0] = self.take().filter(|_| depth < DEPTH_MAX)? else { return None };
        if named {
            self.out.extend_from_slice(NAMES[usize::from(code) - 1].as_bytes());
            self.out.push(b' ');
        }
        match code {
            1 => self.items(1, Self::coordinates),
            2 => self.list(Self::coordinates),
            3 => self.list(|polygon| polygon.list(Self::coordinates)),
            _ => self.list(|collection| collection.shape(code == 7, depth + 1)),
        }
    }

    fn list(&mut self, item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        let count = u32::from_le_bytes(self.take()?);
        self.items(count, item)
    }

    fn items(&mut self, count: u32, item: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        for index in 0..count {
            self.out.extend_from_slice(if index == 0 { b"(" } else { b", " });
            item(self)?;
        }
        self.out.extend_from_slice(if count == 0 { b"EMPTY" } else { b")" });
        Some(())
    }

    fn coordinates(&mut self) -> Option<()> {
        let (x, y) = (f64::from_le_bytes(self.take()?), f64::from_le_bytes(self.take()?));
        write!(self.out, "{x} {y}").ok()
    }
}
