//! What a string, ENUM or SET type becomes in a given character set.

use cdc_change::{Charset, Column, ColumnKind};

use crate::{
    Result,
    encoding::{self, char_bytes_max},
    session::Server,
    syntax::Label,
    table::{Detail, Shape, TextSize},
};

/// A column's kind, its declared type, and the shape that the server gave it.
type Described = (ColumnKind, String, Option<Shape>);

impl TextSize {
    pub fn bytes_max(self) -> u64 {
        match self {
            Self::Tiny => 0xFF,
            Self::Plain => 0xFFFF,
            Self::Medium => 0xFF_FFFF,
            Self::Long => 0xFFFF_FFFF,
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Tiny => "tiny",
            Self::Plain => "",
            Self::Medium => "medium",
            Self::Long => "long",
        }
    }
}

/// The smallest TEXT that holds so many characters.
pub fn text_for(length: u64, charset: Charset) -> Shape {
    let bytes = length.saturating_mul(char_bytes_max(charset));
    let fitting =
        [TextSize::Tiny, TextSize::Plain, TextSize::Medium].into_iter().find(|size| bytes <= size.bytes_max());
    Shape::Text(fitting.unwrap_or(TextSize::Long))
}

pub fn describe(shape: Shape, charset: Charset, server: Server) -> Described {
    let varchar_bytes_max = if server.mariadb { 65532 } else { 65535 };
    // Outside strict mode, a VARCHAR that is too long becomes a TEXT.
    let shape = match shape {
        Shape::Varchar(length) if length > varchar_bytes_max / char_bytes_max(charset) => text_for(length, charset),
        shape => shape,
    };
    let binary = charset == Charset::Binary;
    let (short, long) = if binary { ("binary", "blob") } else { ("char", "text") };
    let (declared, padded_to) = match shape {
        Shape::Char(length) => (format!("{short}({length})"), length),
        Shape::Varchar(length) => (format!("var{short}({length})"), 0),
        Shape::Text(size) => (format!("{}{long}", size.prefix()), 0),
    };
    (if binary { ColumnKind::Binary { padded_to } } else { ColumnKind::Text { charset } }, declared, Some(shape))
}

pub fn describe_members(set: bool, labels: &[Label], charset: Charset, server: Server) -> Result<Described> {
    let labels = labels.iter().map(|label| stored_label(label, charset, server)).collect::<Result<Vec<_>>>()?;
    let quoted = labels.iter().map(|label| quote(label)).collect::<Vec<_>>().join(",");
    Ok(match set {
        true => (ColumnKind::Set { labels }, format!("set({quoted})"), None),
        false => (ColumnKind::Enum { labels }, format!("enum({quoted})"), None),
    })
}

fn stored_label(label: &Label, charset: Charset, server: Server) -> Result<String> {
    let mut text = match label {
        Label::Text(text) => text.chars().map(|c| if encoding::holds(charset, c) { c } else { '?' }).collect(),
        Label::Bytes(bytes) => encoding::decode(charset, bytes)
            .filter(|text| text.is_ascii() || charset != Charset::Unknown)
            .ok_or_else(|| format!("the bytes of a label cannot be read as {} text", charset.name()))?,
    };
    if charset != Charset::Binary {
        text.truncate(text.trim_end_matches(' ').len());
    }
    // Before MySQL 8, such a label is read back from the table's file as a C string.
    if !server.mariadb && !server.is_mysql_from(80000) && encoding::extends_ascii(charset) {
        text.truncate(text.find('\0').unwrap_or(text.len()));
    }
    Ok(text)
}

fn quote(label: &str) -> String {
    let escapes = [('\\', r"\\"), ('\'', "''"), ('\0', r"\0"), ('\n', r"\n"), ('\r', r"\r")];
    format!("'{}'", escapes.iter().fold(label.to_owned(), |text, (raw, escaped)| text.replace(*raw, escaped)))
}

/// CONVERT TO CHARACTER SET, for a column that the statement does not define.
pub fn convert(column: &mut Column, detail: &mut Detail, to: Charset, server: Server) -> Result<()> {
    let Some(from) = detail.charset.filter(|&from| from != Charset::Binary) else { return Ok(()) };
    if let ColumnKind::Enum { labels } | ColumnKind::Set { labels } = &column.kind {
        // Servers keep the labels' bytes, and spoil in their own ways those that no longer read the same.
        let is_ascii = labels.iter().all(|label| label.is_ascii());
        let alike = from == to
            || (from, to) == (Charset::Utf8mb3, Charset::Utf8mb4)
            || is_ascii && encoding::extends_ascii(from) && encoding::extends_ascii(to);
        if !alike {
            return Err(format!("converting `{}` to {} may have changed its labels", column.name, to.name()));
        }
    } else if let Some(shape) = detail.shape {
        let shape = match shape {
            // A TEXT grows so as to hold as many characters as before.
            Shape::Text(size) => text_for(size.bytes_max() / char_bytes_max(from), to),
            shape => shape,
        };
        (column.kind, column.declared, detail.shape) = describe(shape, to, server);
    }
    detail.charset = Some(to);
    Ok(())
}
