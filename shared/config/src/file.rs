//! From the file's text to a [`Config`]. Errors give the line but never quote it, as it may hold a password.

use std::{borrow::Cow, io::Read, path::Path};

use cdc_program::{Fault, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::Config;

const FILE_BYTES_MAX: u64 = 4 << 20;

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
    let from_toml = |error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line_start = text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        // These look like plain ones, and come with text that is pasted from a web page.
        match line.chars().find(|c| !c.is_ascii() && (c.is_whitespace() || "“”‘’".contains(*c))) {
            Some(odd) => at(
                offset,
                Fault::reconfigure(format!("it holds {}", odd.escape_unicode()), "type its spaces and quotes again"),
            ),
            None => at(offset, explain(error.message())),
        }
    };
    let mut table = DeTable::parse(text).map_err(from_toml)?;
    for (_, value) in table.get_mut().iter_mut() {
        expand_all(value, environment).map_err(|(offset, fault)| at(offset, fault))?;
    }
    let mut config = Config::deserialize(toml::de::Deserializer::from(table)).map_err(from_toml)?;
    config.complete(folder)?;
    let sites = config.servers.values_mut().filter_map(|server| server.broker.as_mut());
    config.broker.complete(folder, sites).map_err(|fault| fault.about("[broker]"))?;
    Ok(config)
}

/// Splits a message from serde, or from one of our own types, into the error and its fix.
fn explain(message: &str) -> Fault {
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field") {
        let key = quoted.next().unwrap_or_default();
        let known: Vec<_> = quoted.collect();
        let nearest = nearest(key, known.iter().copied()).unwrap_or_default();
        let fix = format!("did you mean `{nearest}`? The keys here are {}", known.join(", "));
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
    known.max_by(|a, b| strsim::jaro_winkler(&name, a).total_cmp(&strsim::jaro_winkler(&name, b)))
}

fn expand_all(value: &mut Spanned<DeValue>, environment: Environment) -> Result<(), (usize, Fault)> {
    let offset = value.span().start;
    match value.get_mut() {
        DeValue::String(text) => *text = Cow::Owned(expand(text, environment).map_err(|fault| (offset, fault))?),
        DeValue::Array(items) => items.iter_mut().try_for_each(|item| expand_all(item, environment))?,
        DeValue::Table(table) => table.iter_mut().try_for_each(|(_, item)| expand_all(item, environment))?,
        _ => {}
    }
    Ok(())
}

/// Replaces `${NAME}`. `$${` stands for `${`.
fn expand(mut text: &str, environment: Environment) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = rest;
            continue;
        }
        let unclosed = || Fault::reconfigure("a `${` has no `}`", "close it, or write `$${` for a plain `${`");
        let (name, after) = rest.split_once('}').ok_or_else(unclosed)?;
        let value = environment(name).ok_or_else(|| {
            Fault::reconfigure(format!("the environment has no `{name}`"), format!("export {name} for this program"))
        })?;
        let is_url_password = expanded.contains("://") && expanded.ends_with(':') && after.starts_with('@');
        if is_url_password {
            expanded.extend(utf8_percent_encode(&value, NON_ALPHANUMERIC));
        } else {
            expanded.push_str(&value);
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
