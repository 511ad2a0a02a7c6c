//! Has sqlparser read conditions, joins and select items.
//!
//! It is given each operand as one name, whose place in the text is the operand's span. So it need not know MySQL's
//! functions and literals, a long list costs it nothing, and each node of its tree leads back to tokens.

use sqlparser::{
    ast::{Expr, Ident, SelectItem, TableWithJoins, UnaryOperator},
    dialect::MySqlDialect,
    parser::{Parser, ParserError},
    tokenizer::{self, Location, Token, TokenWithSpan},
};

use super::{Kind, Mode, Span, Sql};

/// These bound the depth of its trees, which are built and dropped by recursion.
const TOKENS_MAX: usize = 100_000;
const DEPTH_MAX: usize = 500;

pub fn span_of_name(name: &Ident) -> Span {
    name.span.start.column as usize..name.span.end.column as usize
}

/// Of operands and of arithmetic on them.
pub fn span_of(expression: &Expr) -> Option<Span> {
    match expression {
        // It takes a keyword in the place of an operand for a name, and that has no span.
        Expr::Identifier(name) => Some(span_of_name(name)).filter(|span| !span.is_empty()),
        Expr::Nested(inner) => span_of(inner).map(|span| span.start - 1..span.end + 1),
        Expr::UnaryOp { op: UnaryOperator::Minus | UnaryOperator::Plus, expr } => {
            span_of(expr).map(|span| span.start - 1..span.end)
        }
        Expr::BinaryOp { left, right, .. } => Some(span_of(left)?.start..span_of(right)?.end),
        Expr::Tuple(parts) => Some(span_of(parts.first()?)?.start - 1..span_of(parts.last()?)?.end + 1),
        _ => None,
    }
}

fn operand(span: Span) -> TokenWithSpan {
    let place = |at: usize| Location::new(1, at as u64);
    TokenWithSpan::new(Token::make_word("x", Some('`')), tokenizer::Span::new(place(span.start), place(span.end)))
}

impl Sql<'_> {
    pub fn condition(&self, span: Span) -> Option<Expr> {
        self.parse(span, |parser| parser.parse_expr())
    }

    pub fn joins(&self, span: Span) -> Option<Vec<TableWithJoins>> {
        self.parse(span, |parser| parser.parse_comma_separated(Parser::parse_table_and_joins))
    }

    /// The token of a select item's alias, or `Some(None)` if it has none.
    pub fn alias(&self, item: Span) -> Option<Option<usize>> {
        match self.parse(item, |parser| parser.parse_select_item())? {
            SelectItem::ExprWithAlias { alias, .. } => span_of_name(&alias).next().map(Some),
            _ => Some(None),
        }
    }

    fn parse<T>(&self, span: Span, read: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Option<T> {
        let tokens = self.simplified(span)?;
        let mut parser =
            Parser::new(&MySqlDialect {}).with_recursion_limit(DEPTH_MAX).with_tokens_with_locations(tokens);
        read(&mut parser).ok().filter(|_| parser.peek_token_ref().token == Token::EOF)
    }

    fn simplified(&self, span: Span) -> Option<Vec<TokenWithSpan>> {
        let (mut tokens, mut at) = (Vec::new(), span.start);
        while at < span.end && tokens.len() < TOKENS_MAX {
            let is_hint = self.is_any(at, &["use", "force", "ignore"]) && self.is_any(at + 1, &["index", "key"]);
            if is_hint || self.is(at, "partition") {
                at = self.after(self.find(at..span.end, &["("])?);
            } else if self.is(at, "lateral")
                || self.is(at, "sounds") && self.is_connective(at)
                || self.is(at, "row") && self.is(at + 1, "(")
            {
                at += 1;
            } else if self.is(at, "(") && self.follows(at, &["in"]) {
                tokens.extend([
                    TokenWithSpan::wrap(Token::LParen),
                    operand(at..self.after(at)),
                    TokenWithSpan::wrap(Token::RParen),
                ]);
                at = self.after(at);
            } else if let Some(end) =
                self.operand_end(at).filter(|_| !self.is(at, "unknown") || !self.follows(at, &["is", "not"]))
            {
                tokens.push(operand(at..end));
                at = end;
            } else {
                tokens.push(TokenWithSpan::wrap(self.connective(at)?));
                at += 1;
            }
        }
        (at == span.end).then_some(tokens)
    }

    /// Only AND, OR, `=` and IN are looked at afterwards. For the others, one that binds as tightly will do.
    fn connective(&self, at: usize) -> Option<Token> {
        let word = |word: &str| Token::make_keyword(word);
        Some(match &*self.token(at).to_ascii_lowercase() {
            b"(" => Token::LParen,
            b")" => Token::RParen,
            b"," => Token::Comma,
            b"=" => Token::Eq,
            b"<" | b">" | b"<=" | b">=" | b"<>" | b"!=" | b"<=>" | b"member" => Token::Lt,
            b"+" => Token::Plus,
            b"-" => Token::Minus,
            b"||" if self.dialect.has(Mode::PipesAsConcat) => Token::Div,
            b"*" | b"/" | b"%" | b"div" | b"mod" | b"^" | b"&" | b"|" | b"<<" | b">>" | b"escape" => Token::Div,
            // Whatever must hold for an OR to be true must for a XOR.
            b"||" | b"xor" => word("OR"),
            b"&&" => word("AND"),
            b"straight_join" => word("JOIN"),
            other if self.kind(at) == Kind::Word => word(str::from_utf8(other).ok()?),
            _ => return None,
        })
    }
}
