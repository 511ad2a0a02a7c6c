//! How to reach a server. No error or `Display` here ever shows a password.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use cdc_program::{Fault, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Deserializer, de};
use url::{Host, Url};

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| {
            let fix = "make `password_file` name a file in UTF-8 that this user may read";
            Fault::reconfigure(format!("cannot read {}: {error}", path.display()), fix)
        })?;
        Ok(Self(without_line_end(text.trim_start_matches('\u{feff}')).to_owned()))
    }
}

/// Editors end a file with one, and a shell leaves the `\r` of a file from Windows in a variable.
pub(crate) fn without_line_end(text: &str) -> &str {
    text.trim_end_matches(['\r', '\n'])
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// As the `mysql` client's `--ssl-mode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TlsMode {
    Disabled,
    Required,
    VerifyCa,
    VerifyIdentity,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MysqlUrl {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<Secret>,
    pub tls: TlsMode,
    pub tls_ca: Option<PathBuf>,
}

impl MysqlUrl {
    /// A URL from the command line, whose password may be in `MYSQL_PWD` instead.
    pub fn from_argument(text: &str) -> Result<Self> {
        let mut url: Self =
            text.parse().map_err(|error| Fault::reconfigure(error, "correct that URL on the command line"))?;
        url.password =
            url.password.or_else(|| std::env::var("MYSQL_PWD").ok().map(|text| Secret(without_line_end(&text).into())));
        Ok(url)
    }

    /// The database in a URL's path, which only some commands have a use for.
    pub fn database_in(text: &str) -> Option<String> {
        let (_, path) = text.trim().rsplit_once('@')?.1.split('?').next()?.split_once('/')?;
        Some(percent_decode_str(path.trim_end_matches('/')).decode_utf8_lossy().into_owned())
            .filter(|name| !name.is_empty())
    }

    /// A URL that may be stored, and means the same from any folder.
    pub fn without_password(&self) -> String {
        const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.').remove(b'/');
        let Self { host, port, user, tls, tls_ca, password: _ } = self;
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        let mut text = format!("mysql://{}@{host}:{port}", utf8_percent_encode(user, ENCODED));
        text.push_str(match tls {
            TlsMode::Disabled => return text,
            TlsMode::Required => "?ssl-mode=REQUIRED",
            TlsMode::VerifyCa => "?ssl-mode=VERIFY_CA",
            TlsMode::VerifyIdentity => "?ssl-mode=VERIFY_IDENTITY",
        });
        if let Some(file) = tls_ca.as_ref().and_then(|file| std::path::absolute(file).ok()) {
            text.push_str("&ssl-ca=");
            text.extend(utf8_percent_encode(&file.to_string_lossy(), ENCODED));
        }
        text
    }
}

impl fmt::Display for MysqlUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}:{}", self.user, self.host, self.port)
    }
}

impl FromStr for MysqlUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || "this is not a server's URL; write `mysql://USER:PASSWORD@HOST:PORT`".to_owned();
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(malformed)?;
        // At the last `@`, because people paste passwords with `@`, `/` and `#` as they are.
        let (login, place) = rest.rsplit_once('@').ok_or_else(malformed)?;
        let (user, password) = login.split_once(':').map_or((login, None), |(user, password)| (user, Some(password)));
        let place = Url::parse(&format!("mysql://{place}")).map_err(|_| malformed())?;
        if !["mysql", "mariadb"].contains(&scheme.to_lowercase().as_str()) || user.is_empty() {
            return Err(malformed());
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8().map_or_else(|_| part.to_owned(), String::from);

        let (mut tls, mut tls_ca) = (None, None);
        for (key, value) in place.query_pairs() {
            match (&*key.replace('_', "-"), &*value.to_lowercase().replace('-', "_")) {
                ("ssl-ca", _) => tls_ca = Some(PathBuf::from(&*value)),
                ("ssl-mode", "disabled") => tls = Some(TlsMode::Disabled),
                ("ssl-mode", "required") => tls = Some(TlsMode::Required),
                ("ssl-mode", "verify_ca") => tls = Some(TlsMode::VerifyCa),
                ("ssl-mode", "verify_identity") => tls = Some(TlsMode::VerifyIdentity),
                _ => {
                    return Err("the URL has an unknown option; it takes `ssl-ca=FILE` and \
                                `ssl-mode=DISABLED`, `REQUIRED`, `VERIFY_CA` or `VERIFY_IDENTITY`"
                        .into());
                }
            }
        }
        if tls == Some(TlsMode::VerifyCa) && tls_ca.is_none() {
            return Err("`ssl-mode=VERIFY_CA` needs `ssl-ca=FILE`, since anyone can get a public CA's signature".into());
        }
        Ok(Self {
            host: match place.host().ok_or_else(malformed)? {
                Host::Ipv6(address) => address.to_string(),
                host => host.to_string(),
            },
            port: place.port().unwrap_or(3306),
            user: decode(user),
            password: password.map(decode).map(Secret),
            tls: tls.unwrap_or(if tls_ca.is_some() { TlsMode::VerifyIdentity } else { TlsMode::Disabled }),
            tls_ca,
        })
    }
}

pub(crate) fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<MysqlUrl>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a URL in quotes, or a list of them")]
    enum Texts {
        One(String),
        More(Vec<String>),
    }
    let texts = match Texts::deserialize(deserializer)? {
        Texts::One(text) => vec![text],
        Texts::More(texts) if texts.is_empty() => return Err(de::Error::custom("the list is empty; give a URL")),
        Texts::More(texts) => texts,
    };
    texts.iter().map(|text| text.parse().map_err(de::Error::custom)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_be_pasted_or_encoded() {
        for text in ["mysql://me:p@ss/#?:@db:7", "mysql://me:p%40ss%2F%23%3F%3A@db:7/shop"] {
            let url: MysqlUrl = text.parse().unwrap();
            assert_eq!(url.password.as_ref().unwrap().expose(), "p@ss/#?:");
            assert_eq!(url.to_string(), "me@db:7");
        }
    }

    #[test]
    fn a_stored_url_loses_only_its_password() {
        for place in ["db:7", "[::1]?ssl-mode=required", "db/shop?ssl-mode=VERIFY_CA&ssl-ca=/a%20%26%40b/ca.pem"] {
            let url: MysqlUrl = format!("mysql://m%3Ae@corp:hush@{place}").parse().unwrap();
            assert_eq!(url.without_password().parse(), Ok(MysqlUrl { password: None, ..url }));
        }
    }

    #[test]
    fn a_ca_turns_on_every_check() {
        let url: MysqlUrl = "mysql://me@[::1]?ssl-ca=ca.pem".parse().unwrap();
        assert_eq!((url.host.as_str(), url.port, url.tls), ("::1", 3306, TlsMode::VerifyIdentity));
    }
}
