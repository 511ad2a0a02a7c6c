//! Applies the edits that `binlog_row_value_options=PARTIAL_JSON` logs, so that subscribers get whole documents.

use std::io;

use mysql_common::binlog::jsonb::{ObjectKey, Value};

use super::{
    MALFORMED, Writer, binary,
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
enum Node {
    Whole(Value<'static>),
    Array(Vec<Node>),
    /// In MySQL's order: shorter keys first.
    Object(Vec<(Vec<u8>, Node)>),
}

pub fn from_diffs<'a>(before: &[u8], mut diffs: Bytes<'_>, scratch: &'a mut Scratch) -> Parsed<&'a [u8]> {
    let out = scratch.json.begin(before.len() + diffs.0.len());
    let mut document = Node::Whole(binary::read(before)?.into_owned());
    while !diffs.is_empty() {
        let (operation, path) = (diffs.u8()?, str::from_utf8(diffs.packed_sized()?).map_err(|_| MALFORMED)?);
        let value = match operation {
            REPLACE | INSERT => Some(Node::Whole(binary::read(diffs.packed_sized()?)?.into_owned())),
            REMOVE => None,
            _ => return Err(MALFORMED),
        };
        document.edit(&path::parse(path)?, operation, value)?;
    }
    document.write(out)?;
    Ok(scratch.json.finish(&mut scratch.text))
}

impl Node {
    fn edit(&mut self, steps: &[Step], operation: u8, value: Option<Node>) -> Parsed<()> {
        let Some((step, deeper)) = steps.split_first() else {
            *self = value.ok_or(MALFORMED)?;
            return Ok(());
        };
        self.take_apart().map_err(|_| MALFORMED)?;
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

    fn take_apart(&mut self) -> io::Result<()> {
        let element = |value: io::Result<Value<'_>>| value.map(|value| Self::Whole(value.into_owned()));
        let member = |member: io::Result<(ObjectKey<'_>, Value<'_>)>| {
            member.map(|(key, value)| (key.value_raw().to_vec(), Self::Whole(value.into_owned())))
        };
        *self = match &*self {
            Self::Whole(Value::SmallArray(array)) => Self::Array(array.iter().map(element).collect::<Result<_, _>>()?),
            Self::Whole(Value::LargeArray(array)) => Self::Array(array.iter().map(element).collect::<Result<_, _>>()?),
            Self::Whole(Value::SmallObject(object)) => {
                Self::Object(object.iter().map(member).collect::<Result<_, _>>()?)
            }
            Self::Whole(Value::LargeObject(object)) => {
                Self::Object(object.iter().map(member).collect::<Result<_, _>>()?)
            }
            _ => return Ok(()),
        };
        Ok(())
    }

    fn write(&self, out: &mut Writer) -> Parsed<()> {
        match self {
            Self::Whole(value) => binary::write(out, value)?,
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
