//! The `[broker]` section.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use bytesize::ByteSize;
use cdc_program::{Fault, Result};
use serde::{Deserialize, Deserializer, de};
use url::Url;

use crate::Secret;

const RETENTION_SIZE_MIN: ByteSize = ByteSize::mb(1);

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Broker {
    #[serde(deserialize_with = "urls_alone")]
    pub url: BrokerUrl,
    #[serde(deserialize_with = "address")]
    pub listen: Option<String>,
    #[serde(deserialize_with = "address")]
    pub canal_listen: Option<String>,
    pub connections_max: usize,
    pub data_dir: PathBuf,
    #[serde(deserialize_with = "nats_urls")]
    pub nats: Vec<Secret>,
    pub nats_prefix: String,
    pub nats_replicas: Option<u8>,
    pub nats_tls_ca: Option<PathBuf>,
    #[serde(deserialize_with = "age")]
    pub retention_age: Duration,
    /// For each topic.
    #[serde(deserialize_with = "size")]
    pub retention_size: u64,
    pub expire_unacknowledged: bool,
    /// What the programs that read this file send. To the broker it is an admin's, unless `tokens` lists it.
    pub token: Option<Secret>,
    pub tokens: BTreeMap<String, Token>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    tls_ca: Option<PathBuf>,
    pub push_tls_ca: Option<PathBuf>,
}

/// A secret and its roles. In a list of topics, `*` stands for all.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub token: Secret,
    #[serde(default)]
    pub admin: bool,
    /// It sees the state of everything, and reads no topic.
    #[serde(default)]
    pub monitor: bool,
    /// The web page takes its word on conflicts and migrations, and sends it the orders to switch these.
    #[serde(default)]
    pub otter: bool,
    #[serde(default)]
    pub publish: Vec<String>,
    #[serde(default)]
    pub subscribe: Vec<String>,
}

impl Default for Broker {
    fn default() -> Self {
        Self {
            url: BrokerUrl::parse(&["http://127.0.0.1:7400".to_owned()]).expect("the default is a URL"),
            listen: None,
            canal_listen: None,
            connections_max: 2048,
            data_dir: "data".into(),
            nats: Vec::new(),
            nats_prefix: "cdc".to_owned(),
            nats_replicas: None,
            nats_tls_ca: None,
            retention_age: Duration::from_hours(7 * 24),
            retention_size: ByteSize::gb(20).0,
            expire_unacknowledged: false,
            token: None,
            tokens: BTreeMap::new(),
            tls_cert: None,
            tls_key: None,
            tls_ca: None,
            push_tls_ca: None,
        }
    }
}

impl Broker {
    /// Each as `host:port`. Eromanga takes the first that it can, so that one file suits all machines of a cluster.
    pub fn listen_addresses(&self) -> Vec<String> {
        let of_url = |url: &Url| {
            format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
        };
        self.listen.clone().map_or_else(|| self.url.urls.iter().map(of_url).collect(), |listen| vec![listen])
    }

    /// Gives the other sites' brokers what they leave out, and checks what spans keys.
    pub(crate) fn complete<'a>(&mut self, folder: &Path, sites: impl Iterator<Item = &'a mut BrokerUrl>) -> Result<()> {
        let files =
            [&mut self.tls_cert, &mut self.tls_key, &mut self.tls_ca, &mut self.nats_tls_ca, &mut self.push_tls_ca];
        files.into_iter().flatten().for_each(|file| *file = folder.join(&file));
        (self.url.token, self.url.tls_ca) = (self.token.clone(), self.tls_ca.clone());
        for site in sites {
            site.token = site.token.take().or(self.token.clone());
            site.tls_ca = site.tls_ca.take().map(|file| folder.join(file)).or(self.tls_ca.clone());
            site.token.iter().try_for_each(check_token)?;
        }
        self.token.iter().try_for_each(check_token)?;
        for (name, listed) in &self.tokens {
            self.check_listed(name, listed).map_err(|fault| fault.about(format_args!("token `{name}`")))?;
        }
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            return Err(Fault::reconfigure("it has only one of `tls_cert` and `tls_key`", "give both"));
        }
        if self.nats_replicas.is_some_and(|replicas| !(1..=5).contains(&replicas)) {
            return Err(Fault::reconfigure("`nats_replicas` is out of range", "give 1 to 5"));
        }
        if self.connections_max < 16 {
            return Err(Fault::reconfigure("`connections_max` is too small", "give at least 16"));
        }
        crate::check_name(&self.nats_prefix)
    }

    fn check_listed(&self, name: &str, listed: &Token) -> Result<()> {
        if !listed.admin && !listed.monitor && listed.publish.is_empty() && listed.subscribe.is_empty() {
            return Err(Fault::reconfigure(
                if listed.otter { "`otter = true` does nothing alone" } else { "it has no role" },
                "give it `subscribe`, `publish`, `monitor = true` or `admin = true`",
            ));
        }
        let is_twin = |(other, token): &(&String, &Token)| *other != name && token.token == listed.token;
        if let Some((twin, _)) = self.tokens.iter().find(is_twin) {
            return Err(Fault::reconfigure(format!("`{twin}` has the same secret"), "give each its own"));
        }
        check_token(&listed.token)
    }
}

fn check_token(token: &Secret) -> Result<()> {
    if token.expose().is_empty() || !token.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
        let fix = "use ASCII without spaces, such as the output of `openssl rand -hex 24`";
        return Err(Fault::reconfigure("a `token` is empty, or holds a character that no header can carry", fix));
    }
    Ok(())
}

/// How to reach one broker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BrokerUrl {
    /// One for each of its processes. Never empty.
    pub urls: Vec<Url>,
    pub token: Option<Secret>,
    pub tls_ca: Option<PathBuf>,
}

impl BrokerUrl {
    pub fn parse(texts: &[String]) -> Result<Self, &'static str> {
        let is_plain = |url: &Url| {
            ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.password().is_none()
        };
        let urls: Option<Vec<_>> = texts.iter().map(|text| Url::parse(text).ok().filter(is_plain)).collect();
        let urls = urls.filter(|urls| !urls.is_empty());
        let urls = urls.ok_or("this is not a broker's URL; write `http://HOST:PORT` or `https://HOST:PORT`")?;
        Ok(Self { urls, token: None, tls_ca: None })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.urls.iter().any(|url| other.urls.contains(url))
    }
}

/// A URL, a list of them, or a table that also has a token and a CA.
impl<'de> Deserialize<'de> for BrokerUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Table {
            #[serde(deserialize_with = "urls_alone")]
            url: BrokerUrl,
            token: Option<Secret>,
            tls_ca: Option<PathBuf>,
        }
        struct AnyForm;
        impl<'de> de::Visitor<'de> for AnyForm {
            type Value = BrokerUrl;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a URL in quotes, a list of them, or `{ url = …, token = …, tls_ca = … }`")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<BrokerUrl, E> {
                urls_alone(de::value::StrDeserializer::new(text))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<BrokerUrl, A::Error> {
                urls_alone(de::value::SeqAccessDeserializer::new(list))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<BrokerUrl, A::Error> {
                let Table { url, token, tls_ca } = Table::deserialize(de::value::MapAccessDeserializer::new(table))?;
                Ok(BrokerUrl { token, tls_ca, ..url })
            }
        }
        deserializer.deserialize_any(AnyForm)
    }
}

fn one_or_more<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "the value has the wrong type; write a URL in quotes, or a list of them")]
    enum Form<T> {
        One(T),
        More(Vec<T>),
    }
    Ok(match Form::deserialize(deserializer)? {
        Form::One(one) => vec![one],
        Form::More(more) => more,
    })
}

fn urls_alone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BrokerUrl, D::Error> {
    BrokerUrl::parse(&one_or_more(deserializer)?).map_err(de::Error::custom)
}

fn nats_urls<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Secret>, D::Error> {
    let urls: Vec<Secret> = one_or_more(deserializer)?;
    let is_nats = |url: Url| ["nats", "tls"].contains(&url.scheme()) && url.has_host();
    if urls.is_empty() || !urls.iter().all(|url| Url::parse(url.expose()).is_ok_and(is_nats)) {
        return Err(de::Error::custom("this is not a NATS URL; write `nats://HOST:PORT`, or a list of them"));
    }
    Ok(urls)
}

fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer).unwrap_or_default();
    if !text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok()) {
        return Err(de::Error::custom("this is not an address; write a host and a port, such as \"127.0.0.1:11111\""));
    }
    Ok(Some(text))
}

fn age<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let age = humantime::parse_duration(&String::deserialize(deserializer).unwrap_or_default())
        .ok()
        .filter(|age| age.as_secs() > 0);
    age.ok_or_else(|| {
        de::Error::custom("this is not an age; write one of at least a second, such as \"36h\", \"7d\" or \"100y\"")
    })
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let size = String::deserialize(deserializer)
        .unwrap_or_default()
        .parse()
        .ok()
        .filter(|size: &ByteSize| *size >= RETENTION_SIZE_MIN);
    size.map(|size| size.0)
        .ok_or_else(|| de::Error::custom("this is not a size; write one from \"1MB\" up, such as \"20GB\""))
}
