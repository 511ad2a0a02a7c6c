//! What a printed document does not show: whether 0.5 is a double or a DECIMAL, or a string is a date or bytes.
//!
//! No query gives a document's stored bytes, so a snapshot asks for the type of each value in it. The server lists the
//! members of every object, and apart from them the elements of every array, each container in the order of the text.

use foldhash::HashSet;

use super::{MALFORMED, Writer, path, text::parse_printed};
use crate::binlog::Parsed;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    /// A signed integer, `null`, `true` or `false`; or a string whose spelling shows what it stands for.
    Other,
    Double,
    Decimal,
    Unsigned,
    String,
    Timestamp,
    Container,
}

const LISTED: [(&str, Type); 7] = [
    ("DOUBLE", Type::Double),
    ("DECIMAL", Type::Decimal),
    ("UNSIGNED INTEGER", Type::Unsigned),
    ("STRING", Type::String),
    ("TIMESTAMP", Type::Timestamp),
    ("OBJECT", Type::Container),
    ("ARRAY", Type::Container),
];

/// The expression whose value [`Types::read`] takes. `group_concat_max_len` must allow a byte for each value.
pub fn types_sql(column: &str, server_version: u32) -> String {
    if server_version < 80004 {
        // These print two control characters unescaped, and would refuse their own text.
        let text = format!("REPLACE(REPLACE(CAST({column} AS CHAR), '\n', ' '), '\x1f', ' ')");
        return format!("IF({column} = CAST({text} AS JSON), NULL, IFNULL(JSON_SEARCH({column}, 'all', '%'), '[]'))");
    }
    let names = LISTED.map(|(name, _)| name).join("', '");
    let digit = |value: &str| format!("FIELD(JSON_TYPE({value}), '{names}')");
    let list = |path: &str| {
        let values = format!("JSON_TABLE({column}, '{path}' COLUMNS (`cdc value` JSON PATH '$')) `cdc values`");
        format!("(SELECT IFNULL(GROUP_CONCAT({} SEPARATOR ''), '') FROM {values})", digit("`cdc value`"))
    };
    format!("CONCAT({}, {}, ' ', {})", digit(column), list("$**.*"), list("$**[*]"))
}

pub enum Types<'a> {
    Listed {
        members: &'a [u8],
        elements: &'a [u8],
        /// How many children each container has, of those that are yet to be opened.
        counts: std::vec::IntoIter<usize>,
        /// The digits that are left for the document, and for each open container.
        open: Vec<&'a [u8]>,
    },
    /// MySQL 5.7 can list only the paths of real strings. `None` if all of them are.
    Strings(Option<HashSet<String>>),
}

impl<'a> Types<'a> {
    pub fn read(answer: Option<&'a [u8]>, text: &[u8]) -> Parsed<Self> {
        match answer {
            None => Ok(Self::Strings(None)),
            Some([b'0'..=b'9', ..]) => {
                let (root, lists) = answer.unwrap_or_default().split_at(1);
                let mut lists = lists.split(|&byte| byte == b' ');
                let (members, elements) = lists.next().zip(lists.next()).ok_or(MALFORMED)?;
                Ok(Self::Listed { members, elements, counts: child_counts(text).into_iter(), open: vec![root] })
            }
            Some(listed) => {
                let paths: Vec<String> =
                    parse_printed(listed).or_else(|_| parse_printed(listed).map(|path| vec![path]))?;
                Ok(Self::Strings(Some(paths.iter().map(|path| path::normalize(path)).collect::<Parsed<_>>()?)))
            }
        }
    }

    /// The type of the next value, which starts with `first`. `None` if only its spelling can tell.
    pub fn next(&mut self, first: u8, out: &Writer) -> Parsed<Option<Type>> {
        match self {
            Self::Strings(paths) => {
                Ok((first == b'"' && paths.as_ref().is_none_or(|real| real.contains(&out.path())))
                    .then_some(Type::String))
            }
            Self::Listed { members, elements, counts, open } => {
                while open.pop_if(|digits| digits.is_empty()).is_some() {}
                let digit = open.last_mut().and_then(|digits| digits.split_off_first()).ok_or(MALFORMED)?;
                let found = LISTED.get(usize::from(digit.wrapping_sub(b'1'))).map_or(Type::Other, |(_, found)| *found);
                match (first, found) {
                    (b'{' | b'[', Type::Container) => {
                        let list = if first == b'{' { members } else { elements };
                        open.push(counts.next().and_then(|count| list.split_off(..count)).ok_or(MALFORMED)?);
                    }
                    (b'{' | b'[', _) | (_, Type::Container) => return Err(MALFORMED),
                    _ => {}
                }
                Ok(Some(found))
            }
        }
    }
}

fn child_counts(text: &[u8]) -> Vec<usize> {
    let (mut counts, mut open, mut bytes) = (Vec::new(), Vec::new(), text.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'{' | b'[' => {
                open.push(counts.len());
                counts.push(usize::from(!matches!(bytes.as_slice(), [b'}' | b']', ..])));
            }
            b'}' | b']' => drop(open.pop()),
            b',' => open.last().into_iter().for_each(|&container| counts[container] += 1),
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            _ => {}
        }
    }
    counts
}
