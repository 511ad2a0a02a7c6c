//! Applies the edits that `binlog_row_value_options=PARTIAL_JSON` logs, so that subscribers get whole documents.

use cdc_change::{JsonAction, JsonEdit};

use super::{
    MALFORMED, Writer,
    binary::{Value, from_binary},
    escape_controls,
    path::{self, Step},
};
use crate::{
    binlog::{Parsed, bytes::Bytes},
    value::Scratch,
};

const REPLACE: u8 = 0;
const INSERT: u8 = 1;
const REMOVE: u8 = 2;

/// A document that is taken apart only along the edited paths.
enum Node<'a> {
    Whole(Value<'a>),
    Array(Vec<Self>),
    /// In MySQL's order: shorter keys first.
    Object(Vec<(Vec<u8>, Self)>),
}

pub fn from_diffs<'a>(before: &[u8], mut diffs: Bytes<'_>, scratch: &'a mut Scratch) -> Parsed<&'a [u8]> {
    let out = scratch.json.begin(before.len() + diffs.0.len());
    let mut document = Node::Whole(Value::of_document(before));
    while !diffs.is_empty() {
        let (operation, path, value) = take_diff(&mut diffs)?;
        document.edit(&path::parse(path)?, operation, value.map(|value| Node::Whole(Value::of_document(value))))?;
    }
    document.write(out)?;
    Ok(scratch.json.finish(&mut scratch.text))
}

/// The edits themselves, for a row image that lacks the document before them.
pub fn bare_diffs<'a>(mut diffs: Bytes<'_>, scratch: &'a mut Scratch) -> Parsed<&'a [u8]> {
    let mut edits = Vec::new();
    while !diffs.is_empty() {
        let (operation, path, value) = take_diff(&mut diffs)?;
        let action = match value.map(|value| from_binary(value, scratch).map(<[u8]>::to_vec)).transpose()? {
            Some(value) if operation == INSERT => JsonAction::Insert(value),
            Some(value) => JsonAction::Replace(value),
            None => JsonAction::Remove,
        };
        edits.push(JsonEdit { path: escape_controls(path), action });
    }
    scratch.text.clear();
    JsonEdit::write_all(&edits, &mut scratch.text);
    Ok(&scratch.text)
}

fn take_diff<'a>(diffs: &mut Bytes<'a>) -> Parsed<(u8, &'a str, Option<&'a [u8]>)> {
    let (operation, path) = (diffs.u8()?, str::from_utf8(diffs.packed_sized()?).map_err(|_| MALFORMED)?);
    match operation {
        REPLACE | INSERT => Ok((operation, path, Some(diffs.packed_sized()?))),
        REMOVE => Ok((operation, path, None)),
        _ => Err(MALFORMED),
    }
}

impl Node<'_> {
    fn edit(&mut self, steps: &[Step], operation: u8, value: Option<Self>) -> Parsed<()> {
        let Some((step, deeper)) = steps.split_first() else {
            *self = value.ok_or(MALFORMED)?;
            return Ok(());
        };
        self.take_apart()?;
        let acts_here = deeper.is_empty() && operation != REPLACE;
        match (self, step) {
            (Self::Object(members), Step::Key(key)) => {
                let key = key.as_bytes();
                match (members.binary_search_by(|(other, _)| (other.len(), &other[..]).cmp(&(key.len(), key))), value) {
                    (Ok(index), None) if acts_here => drop(members.remove(index)),
                    (Err(index), Some(value)) if acts_here => members.insert(index, (key.to_vec(), value)),
                    (Ok(index), value) => members[index].1.edit(deeper, operation, value)?,
                    (Err(_), _) => return Err(MALFORMED),
                }
            }
            (Self::Array(elements), Step::Index(count) | Step::FromLast(count)) => {
                let from_last = matches!(step, Step::FromLast(_));
                let index = if from_last { elements.len().saturating_sub(count.saturating_add(1)) } else { *count };
                match value {
                    Some(value) if acts_here => elements.insert(index.min(elements.len()), value),
                    None if acts_here && index < elements.len() => drop(elements.remove(index)),
                    value => elements.get_mut(index).ok_or(MALFORMED)?.edit(deeper, operation, value)?,
                }
            }
            // MySQL takes anything for an array of one.
            (other, Step::Index(0) | Step::FromLast(0)) if !acts_here => other.edit(deeper, operation, value)?,
            _ => return Err(MALFORMED),
        }
        Ok(())
    }

    fn take_apart(&mut self) -> Parsed<()> {
        let Self::Whole(value) = self else { return Ok(()) };
        let Some(mut children) = value.children()? else { return Ok(()) };
        let mut members = Vec::new();
        while let Some((key, value)) = children.take()? {
            members.push((key.to_vec(), Self::Whole(value)));
        }
        *self = match children.has_keys {
            true => Self::Object(members),
            false => Self::Array(members.into_iter().map(|(_, element)| element).collect()),
        };
        Ok(())
    }

    fn write(&self, out: &mut Writer) -> Parsed<()> {
        match self {
            Self::Whole(value) => value.write(out)?,
            Self::Array(elements) => {
                out.open(b'[')?;
                elements.iter().try_for_each(|element| element.write(out).and_then(|()| out.next()))?;
                out.close(b']');
            }
            Self::Object(members) => {
                out.open(b'{')?;
                for (key, value) in members {
                    out.key(key)?;
                    value.write(out)?;
                    out.next()?;
                }
                out.close(b'}');
            }
        }
        Ok(())
    }
}
