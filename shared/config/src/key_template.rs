//! The name of a cache's key in terms of a row, such as `user:{uid}`.

use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct KeyTemplate {
    pub text: String,
    /// The first is `Text`.
    pub parts: Vec<KeyPart>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum KeyPart {
    Text(String),
    /// The name is in lower case.
    Column(String, Spelling),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Spelling {
    Plain,
    Lower,
    Hex,
}

impl TryFrom<String> for KeyTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (mut parts, mut literal, mut rest) = (Vec::new(), String::new(), text.as_str());
        let unpaired = || format!("`{text}` has a brace without its pair; write `{{{{` or `}}}}` for a plain one");
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = (&rest[at..=at], &rest[at + 1..]);
            literal.push_str(&rest[..at]);
            if let Some(after) = after.strip_prefix(brace) {
                literal.push_str(brace);
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('}').filter(|_| brace == "{").ok_or_else(unpaired)?;
            let (column, spelling) = match inside.split_once('|').map(|(column, word)| (column, word.trim())) {
                None => (inside, Spelling::Plain),
                Some((column, "lower")) => (column, Spelling::Lower),
                Some((column, "hex")) => (column, Spelling::Hex),
                Some(_) => return Err(format!("`{{{inside}}}` is unknown; after `|` write `lower` or `hex`")),
            };
            parts.push(KeyPart::Text(std::mem::take(&mut literal)));
            parts.push(KeyPart::Column(column.trim().to_lowercase(), spelling));
            rest = after;
        }
        parts.push(KeyPart::Text(literal + rest));
        if parts[0] == KeyPart::Text(String::new()) {
            return Err(format!(
                "`{text}` begins with no text of its own, so a TRUNCATE would evict any key; write such as `user:{{uid}}`"
            ));
        }
        Ok(Self { text, parts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubled_braces_are_text() {
        let template = KeyTemplate::try_from("{{u:{UID}}}:{mail|lower}".to_owned()).unwrap();
        let (text, column) =
            (|text: &str| KeyPart::Text(text.into()), |name: &str, how| KeyPart::Column(name.into(), how));
        let expected =
            [text("{u:"), column("uid", Spelling::Plain), text("}:"), column("mail", Spelling::Lower), text("")];
        assert_eq!(template.parts, expected);
        assert!(
            ["u:{uid", "u:uid}", "u:{uid|upper}", ""]
                .iter()
                .all(|text| KeyTemplate::try_from(text.to_string()).is_err())
        );
    }
}
