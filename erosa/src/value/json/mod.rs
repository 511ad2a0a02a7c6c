//! JSON columns: from MySQL's binary documents, from edits to them, and from a snapshot's text. All three go through
//! one [`Writer`], so they agree.

mod binary;
mod diff;
mod path;
mod text;

pub use binary::from_binary;
use cdc_change::{JsonDocument, ScalarType, TypedScalar};
pub use diff::from_diffs;
use path::Leg;
pub use text::{from_text, true_strings_sql};

use crate::binlog::{Parsed, Unreadable};

/// MySQL allows 100.
const DEPTH_MAX: usize = 128;
const MALFORMED: Unreadable = Unreadable::Malformed("JSON document");

/// Older servers print these two characters as they are, in documents and in paths.
fn escape_controls(printed: &str) -> String {
    printed.replace('\n', "\\n").replace('\x1f', "\\u001f")
}

#[derive(Default)]
pub struct Writer {
    text: Vec<u8>,
    typed: Vec<TypedScalar>,
    /// Where the next value goes. A key is a range of `text`, quotes included.
    place: Vec<Leg<std::ops::Range<usize>>>,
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
    fn string(&mut self, bytes: &[u8]) -> Parsed<()> {
        serde_json::to_writer(&mut self.text, str::from_utf8(bytes).map_err(|_| MALFORMED)?).map_err(|_| MALFORMED)
    }

    fn double(&mut self, number: f64) -> Parsed<()> {
        let mut buffer = zmij::Buffer::new();
        let token = buffer.format_finite(Some(number).filter(|number| number.is_finite()).ok_or(MALFORMED)?);
        self.plain(token.as_bytes());
        // MySQL's parser divides the digits by a power of ten, which is exact only if both fit in a double.
        if token.len() > 16 || token.contains('e') {
            self.note(ScalarType::Double, token.as_bytes());
        }
        Ok(())
    }

    /// A scalar that only MySQL's JSON has. `value` is as [`TypedScalar`] holds it.
    fn typed(&mut self, scalar_type: ScalarType, value: &[u8]) -> Parsed<()> {
        match scalar_type {
            ScalarType::Double | ScalarType::Decimal | ScalarType::Unsigned => self.plain(value),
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
        path::print(self.place.iter().map(|leg| match leg {
            Leg::Index(index) => Leg::Index(*index),
            Leg::Key(quoted) => Leg::Key(String::from_utf8_lossy(&self.text[quoted.clone()])),
        }))
    }
}
