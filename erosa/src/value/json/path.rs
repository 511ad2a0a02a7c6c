//! MySQL's paths to one place in a document, such as `$.a."b c"[2]`.

use super::MALFORMED;
use crate::binlog::Parsed;

pub fn push_index(path: &mut Vec<u8>, index: usize) {
    [b"[", itoa::Buffer::new().format(index).as_bytes(), b"]"].iter().for_each(|part| path.extend_from_slice(part));
}

pub fn push_key(path: &mut Vec<u8>, quoted: &[u8]) {
    path.push(b'.');
    path.extend_from_slice(quoted);
}

/// An element, counted from either end.
pub enum Step {
    Key(String),
    Index(usize),
    FromLast(usize),
}

pub fn parse(path: &str) -> Parsed<Vec<Step>> {
    let path = super::escape_controls(path);
    let mut rest = path.strip_prefix('$').ok_or(MALFORMED)?;
    let mut steps = Vec::new();
    while !rest.is_empty() && steps.len() <= super::DEPTH_MAX {
        let step;
        if let Some(index) = rest.strip_prefix('[') {
            let (index, after) = index.split_once(']').ok_or(MALFORMED)?;
            let number = |digits: &str| digits.parse().map_err(|_| MALFORMED);
            step = match index.strip_prefix("last") {
                Some("") => Step::FromLast(0),
                Some(back) => Step::FromLast(number(back.trim_start_matches(['-', ' ']))?),
                None => Step::Index(number(index)?),
            };
            rest = after;
        } else if rest.starts_with(".\"") {
            let mut strings = serde_json::Deserializer::from_str(&rest[1..]).into_iter();
            step = Step::Key(strings.next().and_then(Result::ok).ok_or(MALFORMED)?);
            rest = &rest[1 + strings.byte_offset()..];
        } else {
            let key = rest.strip_prefix('.').ok_or(MALFORMED)?;
            let (key, after) = key.split_at(key.find(['.', '[']).unwrap_or(key.len()));
            (step, rest) = (Step::Key(key.to_owned()), after);
        }
        steps.push(step);
    }
    if rest.is_empty() { Ok(steps) } else { Err(MALFORMED) }
}

/// The one spelling that a [`super::Writer`] gives to a path's place.
pub fn normalize(path: &str) -> Parsed<String> {
    let mut normal = b"$".to_vec();
    for step in parse(path)? {
        match step {
            Step::Key(key) => push_key(&mut normal, serde_json::Value::String(key).to_string().as_bytes()),
            Step::Index(index) | Step::FromLast(index) => push_index(&mut normal, index),
        }
    }
    String::from_utf8(normal).map_err(|_| MALFORMED)
}
