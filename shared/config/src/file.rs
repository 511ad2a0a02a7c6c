//! From the file's text to a [`Config`]. Errors give the line but never quote it, as it may hold a password.

use std::{borrow::Cow, io::Read, path::Path};

use cdc_program::{Fault, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{Config, mysql_url::without_line_end, require};

const FILE_BYTES_MAX: u64 = 4 << 20;
const SINGLE_QUOTES: &str = "put the text in 'single quotes', between which `\\` and `\"` stand for themselves";

pub fn load(path: &Path) -> Result<Config> {
    let mut text = String::new();
    std::fs::File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_string(&mut text)).map_err(
        |error| {
            let fix = match error.kind() {
                std::io::ErrorKind::InvalidData => "save it as UTF-8",
                _ => "create it with `erosa init`, or name another file with -c",
            };
            Fault::reconfigure(format!("cannot read {}: {error}", path.display()), fix)
        },
    )?;
    let folder = path.parent().unwrap_or(Path::new(""));
    parse(&text, folder, &|name| std::env::var(name).ok()).map_err(|fault| fault.about(path.display()))
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

fn parse(text: &str, folder: &Path, environment: Environment) -> Result<Config> {
    if text.len() as u64 > FILE_BYTES_MAX {
        return Err(Fault::reconfigure("the file is larger than 4 MiB", "name the configuration file with -c"));
    }
    let at = |offset: usize, fault: Fault| {
        fault.about(format_args!("line {}", text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1))
    };
    let offset_of = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
    let from_syntax = |error| {
        let offset = offset_of(&error);
        let line_start = text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        at(offset, explain_typing(line).unwrap_or_else(|| explain(error.message())))
    };
    let mut table = DeTable::parse(text).map_err(from_syntax)?;
    require(!table.get_ref().is_empty(), "the file is empty", "restore it, or delete it and run `erosa init`")?;
    expand_table(table.get_mut(), environment).map_err(|(offset, fault)| at(offset, fault))?;
    let config = Config::deserialize(toml::de::Deserializer::from(table));
    let mut config = config.map_err(|error| at(offset_of(&error), explain(error.message())))?;
    config.complete(folder)?;
    let sites = config.servers.values_mut().filter_map(|server| server.broker.as_mut());
    config.broker.complete(folder, sites).map_err(|fault| fault.about("[broker]"))?;
    Ok(config)
}

/// Why a line that looks right to its writer is not TOML.
fn explain_typing(line: &str) -> Option<Fault> {
    // These look like plain ones, and come from a web page or an input method.
    let is_lookalike = |c: &char| !c.is_ascii() && (c.is_whitespace() || "“”‘’＂＝［］，\u{200b}\u{feff}".contains(*c));
    let (error, fix) = if let Some(odd) = line.chars().find(is_lookalike) {
        (format!("it holds {}", odd.escape_unicode()), "type its spaces, quotes and punctuation again")
    } else if line.contains('\r') {
        ("it ends in a carriage return alone".to_owned(), "save the file with Unix or Windows line ends")
    } else if line.contains('\0') {
        ("it holds a zero byte".to_owned(), "save the file as UTF-8")
    } else if line.trim_start().starts_with("```") {
        ("it is a code fence".to_owned(), "delete the lines that begin with ```")
    } else if line.contains('\\') || line.matches('"').count() % 2 == 1 {
        ("a quote is missing, or the text holds a quote or a backslash".to_owned(), SINGLE_QUOTES)
    } else {
        return None;
    };
    Some(Fault::reconfigure(error, fix))
}

/// Splits a message from serde, or from one of our own types, into the error and its fix.
fn explain(message: &str) -> Fault {
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field") {
        let key = quoted.next().unwrap_or_default();
        let known: Vec<_> = quoted.collect();
        let guess = nearest(key, known.iter().copied()).map(|nearest| format!("did you mean `{nearest}`? "));
        let fix = format!("{}The keys here are {}", guess.unwrap_or_default(), known.join(", "));
        return Fault::reconfigure(format!("unknown key `{key}`"), fix);
    }
    if message.starts_with("unknown variant") {
        let value = quoted.next().unwrap_or_default();
        let known: Vec<_> = quoted.map(|known| format!("\"{known}\"")).collect();
        return Fault::reconfigure(format!("unknown value `{value}`"), format!("write {}", known.join(" or ")));
    }
    if message.starts_with("missing field") {
        let key = quoted.next().unwrap_or_default();
        return Fault::reconfigure(format!("this section has no `{key}`"), format!("add `{key} = …`"));
    }
    if let Some((_, expected)) = message.strip_prefix("invalid type").and_then(|rest| rest.rsplit_once("expected ")) {
        let expected = expected
            .replace("usize", "a whole number")
            .replace("u8", "a whole number")
            .replace("a whole number", "a whole number, without quotes")
            .replace("a boolean", "true or false, without quotes")
            .replace("a sequence", "a list in [brackets]")
            .replace("a string", "text in \"quotes\"");
        return Fault::reconfigure("the value has the wrong type", format!("write {expected}"));
    }
    let (error, fix) =
        message.split_once("; ").unwrap_or((message, "correct the line; text needs \"straight quotes\""));
    Fault::reconfigure(error, fix)
}

pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name: String = name.to_lowercase().chars().take(100).collect();
    let likeness = |known: &str| strsim::jaro_winkler(&name, known);
    known.filter(|known| likeness(known) > 0.0).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

fn expand_table(table: &mut DeTable, environment: Environment) -> Result<(), (usize, Fault)> {
    table.iter_mut().try_for_each(|(key, value)| expand_value(key.get_ref(), value, environment))
}

fn expand_value(key: &str, value: &mut Spanned<DeValue>, environment: Environment) -> Result<(), (usize, Fault)> {
    let offset = value.span().start;
    match value.get_mut() {
        // Otherwise a typed `\t` or `\n` would pass for a wrong password.
        DeValue::String(text) if ["url", "password"].contains(&key) && text.trim().contains(char::is_control) => {
            let error = format!("`{key}` holds a control character, as a backslash makes between double quotes");
            return Err((offset, Fault::reconfigure(error, SINGLE_QUOTES)));
        }
        DeValue::String(text) => *text = Cow::Owned(expand(text, environment).map_err(|fault| (offset, fault))?),
        DeValue::Array(items) => items.iter_mut().try_for_each(|item| expand_value(key, item, environment))?,
        DeValue::Table(table) => expand_table(table, environment)?,
        _ => {}
    }
    Ok(())
}

/// Replaces `${NAME}`. `$${` stands for `${`.
fn expand(mut text: &str, environment: Environment) -> Result<String> {
    const PLAIN: &str = "write `$${` for a plain `${`";
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = rest;
            continue;
        }
        // What is no name may be part of a password, and is not shown.
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        let nameless =
            || Fault::reconfigure("a `${` is not followed by a name and `}`", format!("correct it, or {PLAIN}"));
        let (name, after) = rest.split_once('}').filter(|(name, _)| is_name(name)).ok_or_else(nameless)?;
        let value = environment(name).ok_or_else(|| {
            Fault::reconfigure(
                format!("the environment has no `{name}`"),
                format!("export it for this program, or {PLAIN}"),
            )
        })?;
        let value = without_line_end(&value);
        let is_in_password =
            expanded.split_once("://").is_some_and(|(_, login)| login.contains(':')) && after.contains('@');
        if is_in_password {
            expanded.extend(utf8_percent_encode(value, NON_ALPHANUMERIC));
        } else {
            expanded.push_str(value);
        }
        text = after;
    }
    Ok(expanded + text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVERS: &str = "[servers.a]\nurl = \"mysql://me:${PW}@h\"\ncapture = [\"s.*\"]\n\
                           [servers.b]\nurl = \"mysql://me@i\"\ncapture = [\"s.*\"]\n";

    fn read(text: &str) -> Result<Config> {
        parse(text, Path::new("/etc/cdc"), &|name| (name == "PW").then(|| "a%41@/b".into()))
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let config = read(&format!("\u{feff}{}", SERVERS.replace('\n', "\r\n"))).unwrap();
        assert_eq!(config.servers["a"].urls[0].password.as_ref().unwrap().expose(), "a%41@/b");
        assert_eq!(config.broker.data_dir, Path::new("/etc/cdc/data"));
    }

    #[test]
    fn a_password_is_the_same_however_it_is_given() {
        const PASSWORD: &str = r#" p@:/#?&%4 "\t${x}é$"#;
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("pw"), format!("\u{feff}{PASSWORD}\r\n")).unwrap();
        let environment = |name: &str| Some(if name == "PW" { format!("{PASSWORD}\r") } else { "7".to_owned() });
        let password = |keys: &str| {
            let config = parse(&format!("[servers.a]\r\n{keys}\r\n"), folder.path(), &environment).unwrap();
            let url = &config.servers["a"].urls[0];
            assert_eq!(url.to_string(), "me@h:7");
            url.password.as_ref().unwrap().expose().to_owned()
        };
        let typed = PASSWORD.replace("${", "$${");
        assert_eq!(password(&format!("url = 'mysql://me:{typed}@h:7'")), PASSWORD);
        assert_eq!(password("url = 'mysql://me:${PW}@h:${PORT}'"), PASSWORD);
        assert_eq!(password("url = 'mysql://me:x${PW}1@h:7'"), format!("x{PASSWORD}1"));
        for key in [&format!("password = '{typed}'"), "password = '${PW}'", "password_file = 'pw'"] {
            assert_eq!(password(&format!("url = 'mysql://me@h:7'\n{key}")), PASSWORD, "{key}");
        }
        let config = read(&SERVERS.replace(":${PW}", ":x${PW}")).unwrap();
        assert_eq!(config.servers["a"].urls[0].password.as_ref().unwrap().expose(), "xa%41@/b");
    }

    #[test]
    fn what_only_looks_right_is_refused_with_its_cause() {
        let with_password = |password| SERVERS.replace("${PW}", password);
        let cases = [
            (SERVERS.replace('\n', "\r"), "carriage return"),
            (format!("```toml\n{SERVERS}```\n"), "line 1: it is a code fence"),
            (SERVERS.chars().flat_map(|c| [c, '\0']).collect(), "UTF-8"),
            (SERVERS.replacen('=', "＝", 1), "line 2: it holds \\u{ff1d}"),
            (with_password(r"42\q42"), "single quotes"),
            (with_password(r"42\t42"), "single quotes"),
            (with_password("42\"42"), "single quotes"),
            (with_password("${42!42}"), "`$${`"),
            (SERVERS.replace("s.*", "s.*, t.*"), "its own quotes"),
            (SERVERS.replace("s.*", "s.%"), "`*` for any"),
            (format!("{SERVERS}exclude_columns = ['s.t.a, s.t.b']"), "its own quotes"),
            ("# to do\n".to_owned(), "the file is empty"),
            (format!("{SERVERS}[syncs.x]\nfrom = 'ａ'\nto = 'b'\ntables = ['s.*']"), "name one of [a, b]"),
            ("[broker]\ndata_dir = ''".to_owned(), "`data_dir` is empty"),
            ("[broker]\nconnections_max = '99'".to_owned(), "a whole number, without quotes"),
            ("[broker]\nexpire_unacknowledged = 'true'".to_owned(), "true or false"),
        ];
        for (text, cause) in cases {
            let fault = read(&text).unwrap_err().to_string();
            assert!(fault.contains(cause) && !fault.contains("42"), "{text}\n{fault}");
        }
    }

    #[test]
    fn an_unknown_key_names_its_line_and_the_nearest_key() {
        let fault = read(&SERVERS.replacen("capture", "captur", 1)).unwrap_err();
        assert_eq!(fault.error, "line 3: unknown key `captur`");
        assert!(fault.fix.starts_with("did you mean `capture`?"), "{fault}");
    }

    #[test]
    fn a_pasted_space_is_named() {
        assert_eq!(read("[broker]\ndata_dir =\u{a0}\"d\"").unwrap_err().error, "line 2: it holds \\u{a0}");
    }

    #[test]
    fn a_number_without_its_unit_gets_an_example() {
        for (key, example) in [("retention_size", "20GB"), ("retention_age", "7d"), ("canal_listen", "127.0.0.1:")] {
            let fault = read(&format!("[broker]\n{key} = 11111")).unwrap_err();
            assert!(fault.error.starts_with("line 2") && fault.fix.contains(example), "{fault}");
        }
    }

    #[test]
    fn errors_keep_passwords_out() {
        for line in ["url = \"mysq://me:424242@h\"", "url = mysql://me:424242@h", "password = 424242"] {
            let fault = read(&format!("[servers.a]\n{line}")).unwrap_err();
            assert!(fault.error.starts_with("line 2") && !fault.to_string().contains("424242"), "{fault}");
        }
    }

    #[test]
    fn a_sink_that_cannot_work_is_refused_and_shows_no_password() {
        let cases = [
            ("type = 'serch'", "write \"search\" or"),
            ("type = 'search'\nurl = 'http://me:424/242@h'", "percent-encoded"),
            ("type = 'search'\nurl = 'http://h'\nindex = 'Items'", "lower-case"),
            ("type = 'search'\nurl = 'http://h'\ntables = ['t.a']", "captures no table of `t.a`"),
            ("type = 'search'\nurl = 'http://h'\npath = 'lake'", "`path` is a key of the type \"warehouse\""),
            ("type = 'warehouse'\npath = 's3://bucket'", "not a folder"),
            ("type = 'warehouse'\nurl = 's3://bucket'", "no credentials"),
            ("type = 'cache'\nurl = 'redis://h'", "no `evict`"),
            ("type = 'cache'\nurl = 'redis://h'\nevict = { s.t = ['t:{id}'] }", "has no quotes"),
            ("type = 'cache'\nurl = 'redis://h'\nevict = { 's.t' = ['{id}'] }", "line 11: `{id}` begins with"),
        ];
        let section = |keys| format!("{SERVERS}[sinks.x]\nfrom = 'a'\n{keys}");
        for (keys, words) in cases {
            let fault = read(&section(keys)).unwrap_err().to_string();
            assert!(fault.contains(words) && !fault.contains("242"), "{fault}");
        }
        let config = read(&section("type = 'search'\nurl = 'https://me:${PW}@h:9200/'")).unwrap();
        assert_eq!(config.sinks["x"].place(), "https://h:9200");
    }

    #[test]
    fn syncs_that_form_a_loop_are_refused() {
        let sync = |name, from, to| format!("[syncs.{name}]\nfrom = \"{from}\"\nto = \"{to}\"\ntables = [\"s.*\"]\n");
        let fault = read(&format!("{SERVERS}{}{}", sync("x", "a", "b"), sync("y", "b", "a"))).unwrap_err();
        assert!(fault.error.contains("for ever"), "{fault}");
    }
}
