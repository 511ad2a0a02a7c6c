//! A cell as bare text, for keys and names.

use cdc_change::{ColumnKind, Damage};

use crate::value;

/// Writes what a client that selects the value gets in UTF-8. False, with nothing written, if that is no text.
#[inline]
pub fn write_plain(out: &mut Vec<u8>, kind: &ColumnKind, bytes: &[u8]) -> Result<bool, Damage> {
    match kind {
        ColumnKind::Binary { .. } | ColumnKind::Geometry | ColumnKind::Vector => return Ok(false),
        ColumnKind::Text { charset } => return Ok(charset.append_utf8(bytes, out)),
        ColumnKind::Enum { labels } => out.extend_from_slice(value::enum_label(labels, bytes)?.as_bytes()),
        ColumnKind::Set { labels } => out.extend(Vec::from_iter(value::set_labels(labels, bytes)).join(",").bytes()),
        ColumnKind::Float | ColumnKind::Double | ColumnKind::Json => value::write(out, kind, bytes)?,
        _ => out.extend_from_slice(bytes),
    }
    Ok(true)
}
