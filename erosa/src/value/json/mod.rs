//! JSON columns: from MySQL's binary documents, from edits to them, and from a snapshot's text. All three go through
//! one [`Writer`], so they agree.

mod binary;
mod diff;
mod path;
mod text;
mod types;

pub use binary::from_binary;
use cdc_change::{JsonDocument, ScalarType, TypedScalar};
pub use diff::{bare_diffs, from_diffs};
pub use text::from_text;
pub use types::types_sql;

use crate::binlog::{Parsed, Unreadable};

/// MySQL allows 100.
const DEPTH_MAX: usize = 128;
/// MySQL's parser makes smaller integers signed.
const PARSED_AS_UNSIGNED_FROM: u64 = 1 << 32;
const MALFORMED: Unreadable = Unreadable::Malformed("JSON document");

/// Older servers print these two characters as they are, in documents and in paths.
fn escape_controls(printed: &str) -> String {
    printed.replace('\n', "\\n").replace('\x1f', "\\u001f")
}

enum Leg {
    Index(usize),
    /// A range of the text, quotes included.
    Key(std::ops::Range<usize>),
}

#[derive(Default)]
pub struct Writer {
    text: Vec<u8>,
    typed: Vec<TypedScalar>,
    /// Where the next value goes.
    place: Vec<Leg>,
    /// Damaged offsets can make a small document read as a huge one.
    text_bytes_max: usize,
}

impl Writer {
    fn begin(&mut self, source_bytes: usize) -> &mut Self {
        self.text.clear();
        self.typed.clear();
        self.place.clear();
        self.text_bytes_max = 16 * source_bytes + 256;
        self
    }

    fn finish<'a>(&mut self, cell: &'a mut Vec<u8>) -> &'a [u8] {
        cell.clear();
        JsonDocument { text: &self.text, typed: std::mem::take(&mut self.typed) }.write(cell);
        cell
    }

    fn open(&mut self, bracket: u8) -> Parsed<()> {
        self.text.push(bracket);
        self.place.push(Leg::Index(0));
        if self.place.len() > DEPTH_MAX { Err(MALFORMED) } else { Ok(()) }
    }

    fn key(&mut self, key: &[u8]) -> Parsed<()> {
        let start = self.text.len();
        self.string(key)?;
        *self.place.last_mut().ok_or(MALFORMED)? = Leg::Key(start..self.text.len());
        self.text.push(b':');
        Ok(())
    }

    /// Follows each member or element.
    fn next(&mut self) -> Parsed<()> {
        self.text.push(b',');
        if let Some(Leg::Index(index)) = self.place.last_mut() {
            *index += 1;
        }
        if self.text.len() > self.text_bytes_max { Err(MALFORMED) } else { Ok(()) }
    }

    fn close(&mut self, bracket: u8) {
        self.text.pop_if(|last| *last == b',');
        self.text.push(bracket);
        self.place.pop();
    }

    fn plain(&mut self, token: &[u8]) {
        self.text.extend_from_slice(token);
    }

    /// MySQL does not check that the bytes of a string are UTF-8, but no function of it makes other ones.
    #[inline]
    fn string(&mut self, bytes: &[u8]) -> Parsed<()> {
        if cdc_format::is_plain_ascii(bytes) {
            cdc_format::quoted(&mut self.text, bytes);
            return Ok(());
        }
        serde_json::to_writer(&mut self.text, str::from_utf8(bytes).map_err(|_| MALFORMED)?).map_err(|_| MALFORMED)
    }

    #[inline]
    fn signed(&mut self, number: i64) {
        self.integer(number, (number >= PARSED_AS_UNSIGNED_FROM as i64).then_some(ScalarType::Signed));
    }

    #[inline]
    fn unsigned(&mut self, number: u64) {
        self.integer(number, (number < PARSED_AS_UNSIGNED_FROM).then_some(ScalarType::Unsigned));
    }

    #[inline]
    fn integer(&mut self, number: impl itoa::Integer, unlike_text: Option<ScalarType>) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number).as_bytes();
        self.plain(digits);
        unlike_text.into_iter().for_each(|scalar_type| self.note(scalar_type, digits));
    }

    fn double(&mut self, number: f64) -> Parsed<()> {
        let mut buffer = zmij::Buffer::new();
        let token = buffer.format_finite(Some(number).filter(|number| number.is_finite()).ok_or(MALFORMED)?);
        // As MySQL prints it, so that a copy in a text column equals the source's.
        match number.abs() {
            0.0 | 1e-4..1e15 => self.plain(token.as_bytes()),
            size if (1e-15..1e-4).contains(&size) || (size > 1.0 && size.fract() != 0.0) => {
                self.plain(format!("{number}").as_bytes())
            }
            _ => self.plain(format!("{number:e}").as_bytes()),
        }
        // MySQL's parser divides the digits by a power of ten, which is exact only if both fit in a double.
        if token.len() > 16 || token.contains('e') {
            self.note(ScalarType::Double, token.as_bytes());
        }
        Ok(())
    }

    /// A scalar that only MySQL's JSON has. `value` is as [`TypedScalar`] holds it.
    fn typed(&mut self, scalar_type: ScalarType, value: &[u8]) -> Parsed<()> {
        match scalar_type {
            ScalarType::Double | ScalarType::Decimal | ScalarType::Signed | ScalarType::Unsigned => self.plain(value),
            ScalarType::Date | ScalarType::Time | ScalarType::DateTime | ScalarType::Timestamp => self.string(value)?,
            ScalarType::Opaque(code) => {
                self.string(format!("base64:type{code}:{}", base64_simd::STANDARD.encode_to_string(value)).as_bytes())?;
            }
        }
        self.note(scalar_type, value);
        Ok(())
    }

    fn note(&mut self, scalar_type: ScalarType, value: &[u8]) {
        self.typed.push(TypedScalar { path: self.path(), scalar_type, value: value.to_vec() });
    }

    fn path(&self) -> String {
        let mut path = Vec::with_capacity(64);
        path.push(b'$');
        for leg in &self.place {
            match leg {
                Leg::Index(index) => path::push_index(&mut path, *index),
                Leg::Key(quoted) => path::push_key(&mut path, &self.text[quoted.clone()]),
            }
        }
        String::from_utf8(path).expect("keys are UTF-8")
    }
}
