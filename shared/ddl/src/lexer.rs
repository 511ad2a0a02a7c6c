//! Cuts SQL bytes into tokens where the server did.

use cdc_change::Charset;

use crate::{Session, encoding, session::Mode};

/// The words that read the server's clock. They need no parentheses, so they look like names.
pub const CLOCK_WORDS: [&str; 8] = [
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "utc_date",
    "utc_time",
    "utc_timestamp",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// A keyword or a bare name.
    Word,
    /// A bare name beside a dot, which is never a keyword.
    DottedWord,
    QuotedName,
    Text,
    Number,
    /// `0x1F` or `X'1F'`.
    Hex,
    /// `0b10` or `B'10'`.
    Bits,
    Symbol,
    /// An unclosed quote or comment, with all that follows it.
    Unclosed,
    End,
}

#[derive(Debug, Clone, Copy)]
pub struct Token {
    pub kind: Kind,
    pub start: usize,
    pub end: usize,
}

/// Copy it to look ahead.
#[derive(Clone, Copy)]
pub struct Lexer<'a> {
    sql: &'a [u8],
    session: &'a Session<'a>,
    at: usize,
    in_version_comment: bool,
    name_end: Option<usize>,
    qualifier_end: Option<usize>,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a [u8], session: &'a Session<'a>) -> Self {
        Self { sql, session, at: 0, in_version_comment: false, name_end: None, qualifier_end: None }
    }

    pub fn next_token(&mut self) -> Token {
        let comments_close = self.skip_blanks();
        let start = self.at;
        let kind = comments_close.and_then(|()| self.scan()).unwrap_or_else(|| {
            self.at = self.sql.len();
            self.in_version_comment = false;
            Kind::Unclosed
        });
        if matches!(kind, Kind::Word | Kind::DottedWord | Kind::QuotedName) {
            self.name_end = Some(self.at);
        }
        Token { kind, start, end: self.at }
    }

    /// All that are left, without the end.
    pub fn tokens(mut self) -> impl Iterator<Item = Token> {
        std::iter::from_fn(move || Some(self.next_token()).filter(|token| token.kind != Kind::End))
    }

    /// The bytes between the quotes of a text or a quoted name, with escapes undone.
    pub fn unquote(&self, token: Token) -> Vec<u8> {
        let quote = self.sql[token.end - 1];
        let escapes = self.has_escapes(token.kind);
        let mut rest = &self.sql[token.start + 1..token.end - 1];
        let mut bytes = Vec::with_capacity(rest.len());
        loop {
            let (value, used): (&[u8], usize) = match rest {
                [] => return bytes,
                _ if encoding::starts_with_pair(self.session.charset, rest) => (&rest[..2], 2),
                [b'\\', escaped, ..] if escapes => match escaped {
                    b'0' => (b"\0", 2),
                    b'b' => (b"\x08", 2),
                    b'n' => (b"\n", 2),
                    b'r' => (b"\r", 2),
                    b't' => (b"\t", 2),
                    b'Z' => (b"\x1A", 2),
                    b'%' | b'_' => (&rest[..2], 2),
                    _ => (&rest[1..2], 2),
                },
                [first, _, ..] if *first == quote => (&rest[..1], 2),
                _ => (&rest[..1], 1),
            };
            bytes.extend_from_slice(value);
            rest = &rest[used..];
        }
    }

    fn rest(&self) -> &'a [u8] {
        &self.sql[self.at..]
    }

    fn has_escapes(&self, kind: Kind) -> bool {
        kind == Kind::Text && !self.session.has(Mode::NoBackslashEscapes)
    }

    fn is_space(&self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t'..=b'\r')
            || byte == 0xA0
                && self.session.charset != Charset::Binary
                && encoding::decode(self.session.charset, &[byte]).is_some_and(|text| text == "\u{A0}")
    }

    fn is_word_byte(&self, byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$') || byte >= 0x80 && !self.is_space(byte)
    }

    fn skip_blanks(&mut self) -> Option<()> {
        loop {
            match self.rest() {
                [byte, ..] if self.is_space(*byte) => self.at += 1,
                [b'#', ..] | [b'-', b'-'] | [b'-', b'-', 0..=b' ' | 0x7F, ..] => {
                    self.at += count(self.rest(), |byte| byte != b'\n');
                }
                [b'/', b'*', b'!', ..] => self.enter_version_comment(3, false)?,
                [b'/', b'*', b'M', b'!', ..] if self.session.mariadb => self.enter_version_comment(4, true)?,
                [b'/', b'*', ..] => self.skip_comment(false)?,
                [b'*', b'/', ..] if self.in_version_comment => {
                    self.in_version_comment = false;
                    self.at += 2;
                }
                [] if self.in_version_comment => return None,
                _ => return Some(()),
            }
        }
    }

    fn enter_version_comment(&mut self, opening_bytes: usize, for_mariadb: bool) -> Option<()> {
        let server = self.session.server();
        let text = &self.rest()[opening_bytes..];
        let spaced = text.get(6).is_some_and(|&byte| self.is_space(byte));
        let digits = match count(text, |byte| byte.is_ascii_digit()) {
            0..=4 => 0,
            6.. if server.mariadb || spaced && server.is_mysql_from(80034) => 6,
            _ => 5,
        };
        let version = text[..digits].iter().fold(0, |version, digit| version * 10 + u32::from(digit - b'0'));
        // MariaDB does not have the syntax of the MySQL versions that came after the fork.
        let foreign = server.mariadb && !for_mariadb && (50700..=99999).contains(&version);
        if version > server.version || foreign {
            return self.skip_comment(true);
        }
        self.in_version_comment = true;
        self.at += opening_bytes + digits;
        Some(())
    }

    /// Only a version comment that is passed over may hold another comment.
    fn skip_comment(&mut self, may_nest: bool) -> Option<()> {
        let mut nested = false;
        let mut at = self.at + 2;
        loop {
            match self.sql.get(at..at + 2)? {
                b"/*" if may_nest && !nested => (nested, at) = (true, at + 2),
                b"*/" if nested => (nested, at) = (false, at + 2),
                b"*/" => break,
                _ => at += 1,
            }
        }
        self.at = at + 2;
        Some(())
    }

    fn scan(&mut self) -> Option<Kind> {
        let after_name = self.name_end == Some(self.at);
        let qualified = self.qualifier_end == Some(self.at);
        match self.rest() {
            [] => Some(Kind::End),
            [b'`', ..] => self.quoted(b'`', Kind::QuotedName),
            [b'"', ..] if self.session.has(Mode::AnsiQuotes) => self.quoted(b'"', Kind::QuotedName),
            [b'[', ..] if self.session.mariadb && self.session.has(Mode::MsSql) => self.quoted(b']', Kind::QuotedName),
            [quote @ (b'\'' | b'"'), ..] => self.quoted(*quote, Kind::Text),
            [byte, ..] if qualified && self.is_word_byte(*byte) => Some(self.word(true)),
            [base @ (b'x' | b'X' | b'b' | b'B'), b'\'', digits @ ..] => {
                self.at += 3 + digits.iter().position(|&byte| byte == b'\'')?;
                Some(if base.eq_ignore_ascii_case(&b'x') { Kind::Hex } else { Kind::Bits })
            }
            [b'0'..=b'9', ..] => Some(self.number().unwrap_or_else(|| self.word(false))),
            [b'.', b'0'..=b'9', ..] if !after_name => self.number(),
            [byte, ..] if self.is_word_byte(*byte) => Some(self.word(false)),
            [byte, ..] => {
                self.at += 1;
                self.qualifier_end = (*byte == b'.').then_some(self.at);
                Some(Kind::Symbol)
            }
        }
    }

    fn quoted(&mut self, quote: u8, kind: Kind) -> Option<Kind> {
        let escapes = self.has_escapes(kind);
        self.at += 1;
        loop {
            self.at += match self.rest() {
                [] => return None,
                rest if encoding::starts_with_pair(self.session.charset, rest) => 2,
                [b'\\', _, ..] if escapes => 2,
                [first, second, ..] if *first == quote && *second == quote => 2,
                [first, ..] if *first == quote => break,
                _ => 1,
            };
        }
        self.at += 1;
        Some(kind)
    }

    fn word(&mut self, qualified: bool) -> Kind {
        while self.rest().first().is_some_and(|&byte| self.is_word_byte(byte)) {
            self.at += 1 + usize::from(encoding::starts_with_pair(self.session.charset, self.rest()));
        }
        let qualifies = matches!(self.rest(), [b'.', next, ..] if self.is_word_byte(*next));
        if qualified || qualifies { Kind::DottedWord } else { Kind::Word }
    }

    /// `None` for a name that begins with digits, such as `1st`.
    fn number(&mut self) -> Option<Kind> {
        let rest = self.rest();
        let digits_from = |at: usize| at + count(&rest[at..], |byte| byte.is_ascii_digit());
        let (kind, mut end) = match rest {
            [b'0', b'x', digits @ ..] => (Kind::Hex, 2 + count(digits, |byte| byte.is_ascii_hexdigit())),
            [b'0', b'b', digits @ ..] => (Kind::Bits, 2 + count(digits, |byte| matches!(byte, b'0' | b'1'))),
            _ => (Kind::Number, digits_from(0)),
        };
        let whole_end = end;
        if kind == Kind::Number {
            if rest.get(end) == Some(&b'.') {
                end = digits_from(end + 1);
            }
            end = match rest[end..] {
                [b'e' | b'E', b'0'..=b'9', ..] => digits_from(end + 1),
                [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits_from(end + 2),
                _ => end,
            };
        } else if end == 2 {
            return None;
        }
        if end == whole_end && rest.get(end).is_some_and(|&byte| self.is_word_byte(byte)) {
            return None;
        }
        self.at += end;
        Some(kind)
    }
}

fn count(bytes: &[u8], wanted: impl Fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|&&byte| wanted(byte)).count()
}

/// A statement's words and symbols in lower case, with spaces between them and without its comments and strings.
pub fn outline(sql: &[u8], session: &Session) -> String {
    let tokens = Lexer::new(sql, session).tokens();
    let words: Vec<_> =
        tokens.filter(|token| token.kind != Kind::Text).map(|token| &sql[token.start..token.end]).collect();
    let text = words.join(&b' ');
    encoding::decode(session.charset, &text)
        .unwrap_or_else(|| String::from_utf8_lossy(&text).into_owned())
        .to_lowercase()
}
