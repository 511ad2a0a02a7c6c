//! Steps through tokens, and reads the small things that all statements are made of.

use std::ops::Range;

use cdc_change::{Charset, TableName};

use crate::{
    Result, Session, encoding,
    lexer::{Kind, Lexer, Token},
    table::lower_case,
};

/// Four times the servers' limit, so that a name copied for each table of a statement stays small.
const NAME_BYTES_MAX: usize = 1024;

pub struct Parser<'a> {
    pub sql: &'a [u8],
    pub session: &'a Session<'a>,
    pub token: Token,
    pub previous_end: usize,
    /// How many brackets are open before `token`.
    pub depth: usize,
    pub names: Vec<(Range<usize>, TableName)>,
    lexer: Lexer<'a>,
}

impl<'a> Parser<'a> {
    pub fn new(sql: &'a [u8], session: &'a Session<'a>) -> Self {
        let mut lexer = Lexer::new(sql, session);
        Self { sql, session, token: lexer.next_token(), previous_end: 0, depth: 0, names: Vec::new(), lexer }
    }

    /// A parser at the same place, for looking ahead.
    pub fn fork(&self) -> Self {
        Self { names: Vec::new(), ..*self }
    }

    pub fn advance(&mut self) {
        match self.bytes() {
            b"(" => self.depth += 1,
            b")" => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.previous_end = self.token.end;
        self.token = self.lexer.next_token();
    }

    pub fn bytes(&self) -> &'a [u8] {
        &self.sql[self.token.start..self.token.end]
    }

    /// Whether the next tokens are the keywords and symbols of `phrase`, which has a space between them.
    pub fn at(&self, phrase: &str) -> bool {
        let (mut token, mut lexer) = (self.token, self.lexer);
        phrase.split(' ').enumerate().all(|(index, word)| {
            if index > 0 {
                token = lexer.next_token();
            }
            matches!(token.kind, Kind::Word | Kind::Symbol)
                && self.sql[token.start..token.end].eq_ignore_ascii_case(word.as_bytes())
        })
    }

    pub fn at_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.at(phrase))
    }

    pub fn at_name(&self) -> bool {
        matches!(self.token.kind, Kind::Word | Kind::DottedWord | Kind::QuotedName)
    }

    pub fn at_end(&self) -> bool {
        self.token.kind == Kind::End || self.at(";")
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            phrase.split(' ').for_each(|_| self.advance());
        }
        found
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { self.expected(&format!("`{phrase}`")) }
    }

    pub fn expect_end(&mut self) -> Result<()> {
        while self.eat(";") {}
        if self.at_end() { Ok(()) } else { self.expected("the end of the statement") }
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        let found = match self.token.kind {
            Kind::End => "the end".to_owned(),
            Kind::Unclosed => "an unclosed quote or comment".to_owned(),
            // It could be a password.
            Kind::Text => "a string".to_owned(),
            _ => format!("`{}`", String::from_utf8_lossy(&self.bytes()[..self.bytes().len().min(64)])),
        };
        Err(format!("expected {what} at byte {}, found {found}", self.token.start))
    }

    pub fn name(&mut self) -> Result<String> {
        let name = match self.token.kind {
            _ if self.bytes().len() > NAME_BYTES_MAX => None,
            Kind::Word | Kind::DottedWord => encoding::decode(self.session.charset, self.bytes()),
            Kind::QuotedName => encoding::decode(self.session.charset, &self.lexer.unquote(self.token)),
            _ => None,
        };
        let Some(name) = name else { return self.expected("a name") };
        self.advance();
        Ok(name)
    }

    /// Older servers let a column's definition name its table too.
    pub fn column_name(&mut self) -> Result<String> {
        self.eat(".");
        let mut name = self.name()?;
        while self.eat(".") {
            name = self.name()?;
        }
        Ok(name)
    }

    pub fn name_or_text(&mut self) -> Result<String> {
        match self.token.kind {
            Kind::Text => Ok(String::from_utf8_lossy_owned(self.literal()?)),
            _ => self.name(),
        }
    }

    pub fn folded(&self, name: &str) -> String {
        if self.session.lower_case_names { lower_case(name) } else { name.to_owned() }
    }

    pub fn table_name(&mut self) -> Result<TableName> {
        self.table_name_in(self.session.database)
    }

    /// Reads a table's name, and notes where it stands.
    pub fn table_name_in(&mut self, default_database: &str) -> Result<TableName> {
        let start = self.token.start;
        self.eat(".");
        let first = self.name()?;
        let name = if self.eat(".") {
            let table = self.name()?;
            TableName::new(self.folded(&first), self.folded(&table))
        } else {
            TableName::new(self.folded(default_database), self.folded(&first))
        };
        self.names.push((start..self.previous_end, name.clone()));
        Ok(name)
    }

    pub fn database_name(&mut self) -> Result<String> {
        let start = self.token.start;
        let name = self.name().map(|name| self.folded(&name))?;
        self.names.push((start..self.previous_end, TableName::new(&name, "")));
        Ok(name)
    }

    /// The whole part of a number, which is what the server takes for a length.
    pub fn number(&mut self) -> Result<u64> {
        let digits = std::str::from_utf8(self.bytes()).ok().filter(|_| self.token.kind == Kind::Number);
        let Some(number) = digits.and_then(|digits| digits.split('.').next()?.parse().ok()) else {
            return self.expected("a number");
        };
        self.advance();
        Ok(number)
    }

    /// `(n)`, if it is there.
    pub fn length(&mut self) -> Result<Option<u64>> {
        if !self.eat("(") {
            return Ok(None);
        }
        let length = self.number()?;
        self.expect(")")?;
        Ok(Some(length))
    }

    /// The bytes of a string, hex or bit literal.
    pub fn literal(&mut self) -> Result<Vec<u8>> {
        let bytes = match self.token.kind {
            Kind::Text => Some(self.lexer.unquote(self.token)),
            Kind::Hex => pack_digits(self.bytes(), 16, 2),
            Kind::Bits => pack_digits(self.bytes(), 2, 8),
            _ => None,
        };
        let Some(bytes) = bytes else { return self.expected("a string") };
        self.advance();
        Ok(bytes)
    }

    pub fn eat_charset_keyword(&mut self) -> bool {
        self.eat_any(&["CHARSET", "CHARACTER SET", "CHAR SET"])
    }

    /// The character set that a name or a collation's name stands for; `None` if it leaves that to its context.
    pub fn charset(&mut self) -> Result<Option<Charset>> {
        if self.eat("DEFAULT") {
            return Ok(None);
        }
        let name = self.name_or_text()?;
        if name.to_ascii_lowercase().starts_with("uca1400_") {
            return Ok(None);
        }
        Charset::from_name(&name)
            .map(Some)
            .ok_or_else(|| format!("`{name:.64}` is no known character set or collation"))
    }

    /// Passes over one token, or over a pair of brackets with all that is between them.
    pub fn skip(&mut self) -> Result<()> {
        let depth = self.depth;
        loop {
            if matches!(self.token.kind, Kind::End | Kind::Unclosed) {
                return self.expected("more");
            }
            if !self.sequence_use()? {
                self.advance();
            }
            if self.depth <= depth {
                return Ok(());
            }
        }
    }

    pub fn skip_brackets(&mut self) -> Result<()> {
        if self.at("(") { self.skip() } else { self.expected("`(`") }
    }

    /// MariaDB's sequences are tables, and the only ones that an expression in DDL can name.
    pub fn sequence_use(&mut self) -> Result<bool> {
        let found = self.session.mariadb
            && self.eat_any(&["NEXT VALUE FOR", "PREVIOUS VALUE FOR", "NEXTVAL (", "LASTVAL (", "SETVAL ("]);
        if found {
            self.table_name()?;
        }
        Ok(found)
    }

    /// MariaDB's limit on waiting for a lock.
    pub fn skip_wait(&mut self) {
        if self.eat("WAIT") {
            self.advance();
        }
        self.eat("NOWAIT");
    }

    /// Items in brackets with commas between them.
    pub fn list<T>(&mut self, items_max: usize, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        let mut items = vec![item(self)?];
        while items.len() < items_max && self.eat(",") {
            items.push(item(self)?);
        }
        self.expect(")")?;
        Ok(items)
    }
}

fn pack_digits(literal: &[u8], radix: u32, digits_per_byte: usize) -> Option<Vec<u8>> {
    let digits = literal.get(2..)?;
    let digits = digits.strip_suffix(b"'").unwrap_or(digits);
    let byte = |digits| u8::from_str_radix(std::str::from_utf8(digits).ok()?, radix).ok();
    digits.rchunks(digits_per_byte).rev().map(byte).collect()
}
