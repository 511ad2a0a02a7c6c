//! Servers before MySQL 8 print utf8mb4 without its default collation, and later ones have another default.

use crate::{Lexer, Session};

/// What SHOW CREATE printed on such a server, with that collation wherever it is meant.
pub fn spell_collations(create: &[u8], session: &Session) -> Vec<u8> {
    let (mut spelt, mut copied_to) = (Vec::new(), 0);
    let tokens: Vec<_> = Lexer::new(create, session).tokens().collect();
    let text = |index: usize| tokens.get(index).map_or(&[][..], |token| &create[token.start..token.end]);
    for index in 2..tokens.len() {
        // Inside an expression, the keyword is in lower case.
        let collate: &[u8] = match [index - 2, index - 1, index, index + 1].map(text) {
            [.., b"COLLATE"] => continue,
            [b"CHARSET", b"=", b"utf8mb4", _] => b" COLLATE=utf8mb4_general_ci",
            [b"CHARACTER", b"SET", b"utf8mb4", _] => b" COLLATE utf8mb4_general_ci",
            _ => continue,
        };
        spelt.extend([&create[copied_to..tokens[index].end], collate].concat());
        copied_to = tokens[index].end;
    }
    [&spelt, &create[copied_to..]].concat()
}
