//! The `[broker]` section.

use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

use crate::Secret;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Broker {
    pub url: BrokerUrl,
    listen: Option<String>,
    pub data_dir: PathBuf,
    /// Every request must carry it.
    pub token: Option<Secret>,
}

impl Default for Broker {
    fn default() -> Self {
        let url = BrokerUrl::try_from("http://127.0.0.1:7400".to_owned()).expect("the default is a URL");
        Self { url, listen: None, data_dir: "data".into(), token: None }
    }
}

impl Broker {
    /// `host:port`
    pub fn listen_address(&self) -> String {
        let url = &self.url.0;
        let of_url = || format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80));
        self.listen.clone().unwrap_or_else(of_url)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct BrokerUrl(pub Url);

impl TryFrom<String> for BrokerUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let plain = |url: &Url| url.scheme() == "http" && url.username().is_empty() && url.password().is_none();
        Url::parse(&text).ok().filter(plain).map(Self).ok_or("this is not a broker's URL; write `http://HOST:PORT`")
    }
}
