//! The words of what the user typed, to find names in. The server judges whether it is valid.

use std::ops::Range;

use cdc_change::Charset;
use cdc_ddl::{Kind, Lexer, Session, Token};

/// Otter's own connections run the text. Which server they reach matters only for version comments.
const SESSION: Session<'static> = Session {
    database: "",
    sql_mode: 0,
    charset: Charset::Utf8mb4,
    server_charset: Charset::Unknown,
    mariadb: false,
    server_version: 0,
    lower_case_names: false,
    explicit_defaults_for_timestamp: true,
};

pub struct Word {
    /// In lower case, and without backticks. A string is `'`, and so is anything that is not closed.
    pub text: String,
    pub span: Range<usize>,
}

/// Some server runs what a `/*!` comment holds, so that is read whatever its version, and its marks are symbols.
pub fn words(sql: &str) -> Vec<Word> {
    // It has the same length, so the tokens fit `sql`. A word may begin right after the version.
    let mut uncommented = sql.replace("/*!", "/~!").into_bytes();
    for (start, mark) in sql.match_indices("/*!") {
        uncommented[start + mark.len()..]
            .iter_mut()
            .take_while(|byte| byte.is_ascii_digit())
            .for_each(|byte| *byte = b'~');
    }
    let word = |Token { kind, start, end }| {
        let text = match kind {
            Kind::Text | Kind::Unclosed => "'".to_owned(),
            Kind::QuotedName => sql[start + 1..end - 1].replace("``", "`").to_lowercase(),
            _ => sql[start..end].to_lowercase(),
        };
        Word { text, span: start..end }
    };
    Lexer::new(&uncommented, &SESSION).tokens().map(word).collect()
}

/// On either kind of server: MariaDB also runs what a `/*M!` comment holds.
pub fn has_word(sql: &str, wanted: &str) -> bool {
    [sql, &sql.replace("/*M!", "/*!")].into_iter().flat_map(words).any(|word| word.text == wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_and_comments_hide_their_words() {
        let texts: Vec<_> =
            words("LEFT(`a``B`, 'x\\'; ''y') /* ; */ # ;\n+é").into_iter().map(|word| word.text).collect();
        assert_eq!(texts, ["left", "(", "a`b", ",", "'", ")", "+", "é"]);
    }

    #[test]
    fn a_version_comment_hides_nothing() {
        for opening in ["/*!", "/*!40101", "/*!80023", "/*!99999", "/*!999999", "/*M!", "/*M!100500"] {
            assert!(has_word(&format!("a {opening} ; */"), ";"), "{opening}");
            assert!(has_word(&format!("({opening} SELECT 1 */)"), "select"), "{opening}");
            assert!(has_word(&format!("({opening}SELECT 1 */)"), "select"), "{opening}");
        }
        assert!(has_word("a /*M! it's */ ; b", ";"));
        assert!(!has_word("'/*! ; */' `/*M! ; */` /* /*! ; */", ";"));
    }
}
