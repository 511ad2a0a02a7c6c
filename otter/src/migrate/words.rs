//! Just enough of SQL's tokens to find names in what the user typed. The server judges whether it is valid.

use std::ops::Range;

pub struct Word {
    /// In lower case, and without backticks. A string is `'`.
    pub text: String,
    pub span: Range<usize>,
}

pub fn words(sql: &str) -> Vec<Word> {
    let is_in_name = |c: char| c.is_alphanumeric() || "_$".contains(c) || !c.is_ascii();
    let (mut words, mut start) = (Vec::new(), 0);
    while let Some(first) = sql[start..].chars().next() {
        let rest = &sql[start..];
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let (length, text) = match first {
            '`' => {
                let length = quoted_length(rest, first);
                (length, Some(rest[1..length].strip_suffix('`').unwrap_or_default().replace("``", "`")))
            }
            '\'' | '"' => (quoted_length(rest, first), Some("'".to_owned())),
            _ if first == '#' || rest.starts_with("-- ") => (through("\n"), None),
            _ if rest.starts_with("/*") && !rest.starts_with("/*!") => (through("*/"), None),
            _ if first.is_whitespace() => (first.len_utf8(), None),
            _ => {
                let length = rest.find(|c| !is_in_name(c)).unwrap_or(rest.len()).max(1);
                (length, Some(rest[..length].to_owned()))
            }
        };
        words.extend(text.map(|text| Word { text: text.to_lowercase(), span: start..start + length }));
        start += length;
    }
    words
}

fn quoted_length(text: &str, quote: char) -> usize {
    let mut characters = text.char_indices().skip(1).peekable();
    while let Some((at, character)) = characters.next() {
        if character == '\\' && quote != '`' {
            characters.next();
        } else if character == quote && characters.next_if(|(_, next)| *next == quote).is_none() {
            return at + 1;
        }
    }
    text.len()
}

pub fn has_word(sql: &str, wanted: impl Fn(&str) -> bool) -> bool {
    words(sql).iter().any(|word| wanted(&word.text))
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
}
