//! One statement as tokens, cut where the server will cut it.

use std::ops::Range;

use cdc_change::Charset;
use cdc_ddl::{Lexer, Mode};

use crate::failure::{Result, refuse, unreadable};

/// The session's character set and `sql_mode`, and the server's version.
pub type Dialect = cdc_ddl::Session<'static>;
/// Of tokens.
pub type Span = Range<usize>;

const DEPTH_MAX: usize = 200;
const OPERATORS: [&[u8]; 12] = [b"<=", b"<=>", b">=", b"<>", b"!=", b"<<", b">>", b"||", b"&&", b":=", b"->", b"->>"];
const PROGRAMS: [&str; 4] = ["trigger", "procedure", "function", "event"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// A keyword or a bare name.
    Word,
    /// Quoted or beside a dot, and so no keyword.
    Name,
    Text,
    Number,
    /// Hexadecimal or binary digits.
    Digits,
    /// With its `@` or `@@`.
    Variable,
    Symbol,
    End,
}

#[derive(Clone, Copy)]
struct Token {
    kind: Kind,
    start: u32,
    end: u32,
    /// Of an opening parenthesis, the token after the closing one. Of others, the next.
    after: u32,
}

pub struct Sql<'a> {
    pub bytes: &'a [u8],
    pub dialect: Dialect,
    /// It changes a variable or the last insert's id as it goes.
    pub assigns: bool,
    tokens: Vec<Token>,
}

impl<'a> Sql<'a> {
    /// The first statement, and what follows its `;` unless that is blank.
    pub fn read(bytes: &'a [u8], dialect: Dialect) -> Result<(Self, Option<&'a [u8]>)> {
        let mut sql = Self { bytes, dialect, assigns: false, tokens: Vec::with_capacity(32) };
        let (mut lexer, mut open, mut rest) = (Lexer::new(bytes, &dialect), Vec::new(), None);
        loop {
            let token = lexer.next_token();
            let (text, index) = (&bytes[token.start..token.end], sql.len());
            let kind = match token.kind {
                cdc_ddl::Kind::End => break,
                cdc_ddl::Kind::Unclosed => return Err(unreadable("a quote or comment that is not closed")),
                cdc_ddl::Kind::Word => Kind::Word,
                cdc_ddl::Kind::DottedWord | cdc_ddl::Kind::QuotedName => Kind::Name,
                cdc_ddl::Kind::Text => Kind::Text,
                cdc_ddl::Kind::Number => Kind::Number,
                cdc_ddl::Kind::Hex | cdc_ddl::Kind::Bits => Kind::Digits,
                cdc_ddl::Kind::Symbol if text == b"@" => Kind::Variable,
                cdc_ddl::Kind::Symbol => Kind::Symbol,
            };
            if sql.extends_last(kind, token.start..token.end) {
                sql.tokens[index - 1].end = token.end as u32;
                sql.assigns |= sql.is(index - 1, ":=");
                continue;
            }
            match text {
                b";" if !sql.defines_program() => {
                    sql.bytes = &bytes[..token.start];
                    rest = (lexer.next_token().kind != cdc_ddl::Kind::End).then_some(&bytes[token.end..]);
                    break;
                }
                b"(" if open.len() == DEPTH_MAX => {
                    return Err(refuse(format_args!("parentheses nest more than {DEPTH_MAX} deep"), "flatten them"));
                }
                b"(" => open.push(index),
                b")" => {
                    let start = open.pop().ok_or_else(|| unreadable("a stray `)`"))?;
                    sql.tokens[start].after = index as u32 + 1;
                    sql.assigns |= start + 1 < index && sql.follows(start, &["last_insert_id"]);
                }
                _ => {}
            }
            sql.tokens.push(Token { kind, start: token.start as u32, end: token.end as u32, after: index as u32 + 1 });
        }
        if open.is_empty() { Ok((sql, rest)) } else { Err(unreadable("a `(` that is not closed")) }
    }

    /// For text that is known to be one statement, or a part of one.
    pub fn of(bytes: &'a [u8], dialect: Dialect) -> Result<Self> {
        Ok(Self::read(bytes, dialect)?.0)
    }

    fn extends_last(&self, kind: Kind, next: Range<usize>) -> bool {
        let Some(last) = self.tokens.last().filter(|last| last.end as usize == next.start) else { return false };
        let (before, added) = (&self.bytes[last.start as usize..next.start], &self.bytes[next.clone()]);
        match (last.kind, kind) {
            (Kind::Symbol, Kind::Symbol) => OPERATORS.contains(&&self.bytes[last.start as usize..next.end]),
            (Kind::Variable, Kind::Symbol) => added == b".",
            (Kind::Variable, Kind::Variable) => before == b"@",
            (Kind::Variable, _) => matches!(before.last(), Some(b'@' | b'.')) || added[0] == b'.',
            _ => false,
        }
    }

    /// Such a statement has others inside it.
    pub fn defines_program(&self) -> bool {
        let mut head =
            (1..self.len().min(16)).take_while(|&at| !self.is_any(at, &["table", "index", "view", "database"]));
        self.is_any(0, &["create", "alter"]) && head.any(|at| self.is_any(at, &PROGRAMS))
    }

    /// Or later.
    pub fn is_for_mysql_8(&self) -> bool {
        !self.dialect.mariadb && self.dialect.server_version >= 80000
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn all(&self) -> Span {
        0..self.len()
    }

    pub fn kind(&self, at: usize) -> Kind {
        self.tokens.get(at).map_or(Kind::End, |token| token.kind)
    }

    pub fn place(&self, at: usize) -> Range<usize> {
        self.tokens.get(at).map_or(self.bytes.len()..self.bytes.len(), |token| token.start as usize..token.end as usize)
    }

    pub fn token(&self, at: usize) -> &'a [u8] {
        &self.bytes[self.place(at)]
    }

    /// Whether the token is this keyword or symbol.
    pub fn is(&self, at: usize, word: &str) -> bool {
        matches!(self.kind(at), Kind::Word | Kind::Symbol) && self.token(at).eq_ignore_ascii_case(word.as_bytes())
    }

    pub fn is_any(&self, at: usize, words: &[&str]) -> bool {
        let token = self.token(at);
        matches!(self.kind(at), Kind::Word | Kind::Symbol)
            && words.iter().any(|word| token.eq_ignore_ascii_case(word.as_bytes()))
    }

    pub fn follows(&self, at: usize, words: &[&str]) -> bool {
        at > 0 && self.is_any(at - 1, words)
    }

    pub fn has(&self, span: Span, words: &[&str]) -> bool {
        span.into_iter().any(|at| self.is_any(at, words))
    }

    pub fn is_name(&self, at: usize) -> bool {
        matches!(self.kind(at), Kind::Word | Kind::Name)
    }

    /// The next token that is not inside this one's parentheses.
    pub fn after(&self, at: usize) -> usize {
        self.tokens.get(at).map_or(at + 1, |token| token.after as usize)
    }

    pub fn inside(&self, open: usize) -> Span {
        open + 1..self.after(open) - 1
    }

    /// The tokens of a span that are in no parentheses of it.
    pub fn outer(&self, span: Span) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(span.start), |at| Some(self.after(*at))).take_while(move |at| *at < span.end)
    }

    pub fn find(&self, span: Span, words: &[&str]) -> Option<usize> {
        self.outer(span).find(|at| self.is_any(*at, words))
    }

    /// At its commas.
    pub fn split(&self, span: Span) -> Vec<Span> {
        let ends =
            self.outer(span.clone()).filter(|at| self.is(*at, ",")).chain((!span.is_empty()).then_some(span.end));
        ends.scan(span.start, |start, end| Some(std::mem::replace(start, end + 1)..end)).collect()
    }

    /// Without the parentheses that are around all of it.
    pub fn bare(&self, mut span: Span) -> Span {
        while self.is(span.start, "(") && self.after(span.start) == span.end && !self.is_subquery(span.start) {
            span = self.inside(span.start);
        }
        span
    }

    /// The bytes of a text or a name, without quotes and escapes.
    pub fn unquoted(&self, at: usize) -> Vec<u8> {
        unquote(self.token(at), &self.dialect)
    }

    pub fn name(&self, at: usize) -> String {
        decode(&self.unquoted(at), self.dialect.charset)
    }

    /// A column's or a function's, in which case does not count.
    pub fn lower_name(&self, at: usize) -> String {
        self.name(at).to_lowercase()
    }

    /// A table's, an alias's or a database's.
    pub fn table_name(&self, at: usize) -> String {
        if self.dialect.lower_case_names { self.lower_name(at) } else { self.name(at) }
    }

    /// In lower case, with its `@` or `@@` and without quotes.
    pub fn variable(&self, at: usize) -> String {
        let token = self.token(at);
        let (sign, name) = token.split_at(token.iter().take_while(|byte| **byte == b'@').count());
        decode(&[sign, &unquote(name, &self.dialect)].concat(), self.dialect.charset).to_lowercase().replace('`', "")
    }

    /// Is the same for statements that differ only in their literals, spaces and comments.
    pub fn write_shape(&self, shape: &mut Vec<u8>) {
        shape.clear();
        shape.extend([self.dialect.has(Mode::PipesAsConcat).into(), self.dialect.charset as u8]);
        let mut is_past_group = false;
        for (at, token) in self.tokens.iter().enumerate() {
            shape.push(token.kind as u8);
            is_past_group |= self.is(at, "group");
            let may_be_column = is_past_group && token.kind == Kind::Number && self.follows(at, &["by", ","]);
            if may_be_column || !matches!(token.kind, Kind::Text | Kind::Number | Kind::Digits) {
                shape.push((token.end - token.start) as u8);
                shape.extend_from_slice(&self.bytes[token.start as usize..token.end as usize]);
            }
        }
    }
}

fn unquote(bytes: &[u8], dialect: &Dialect) -> Vec<u8> {
    let mut lexer = Lexer::new(bytes, dialect);
    match lexer.next_token() {
        token @ cdc_ddl::Token { kind: cdc_ddl::Kind::Text | cdc_ddl::Kind::QuotedName, .. } => lexer.unquote(token),
        _ => bytes.to_vec(),
    }
}

fn decode(bytes: &[u8], charset: Charset) -> String {
    charset.decode_lossy(bytes).into_owned()
}
