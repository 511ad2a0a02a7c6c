//! The `[sinks.NAME]` sections.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use bytesize::ByteSize;
use cdc_change::{Pattern, Patterns};
use cdc_program::{Fault, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Deserializer, Serialize, de};
use url::Url;

use crate::{Config, KeyTemplate, Secret, require};

/// With its prefix, it is a subscription's name.
const NAME_CHARS_MAX: usize = 95;
const TIME_MAX: Duration = Duration::from_hours(24);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SinkKind {
    Search,
    Warehouse,
    Cache,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnReject {
    #[default]
    Stop,
    DeadLetter,
}

/// One struct for all kinds, so that an error in any key has its line.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sink {
    #[serde(rename = "type")]
    pub kind: SinkKind,
    pub from: String,
    tables: Option<Patterns>,
    url: Option<Secret>,
    password_file: Option<PathBuf>,
    pub tls_ca: Option<PathBuf>,
    #[serde(default)]
    pub on_reject: OnReject,
    #[serde(default, deserialize_with = "time")]
    reread_every: Option<Duration>,
    #[serde(default)]
    pub ignore_cascades: bool,

    index: Option<String>,
    pub qualified_ids: Option<bool>,
    pub api_key: Option<Secret>,
    pub mappings: Option<toml::Table>,
    pub settings: Option<toml::Table>,

    path: Option<PathBuf>,
    #[serde(default, deserialize_with = "time")]
    flush_every: Option<Duration>,
    #[serde(default, deserialize_with = "flush_size")]
    flush_size: Option<usize>,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<Secret>,
    pub ambient_credentials: Option<bool>,

    #[serde(default, deserialize_with = "evict")]
    evict: Option<Evict>,
    #[serde(default, deserialize_with = "time")]
    evict_again_after: Option<Duration>,
    snapshot: Option<bool>,

    /// The destination, with any password. A folder's is a `file:` URL.
    #[serde(skip)]
    address: Option<Address>,
    #[serde(skip)]
    pub evictions: Vec<(Pattern, KeyTemplate)>,
}

type Evict = BTreeMap<String, Vec<KeyTemplate>>;

#[derive(Clone)]
struct Address(Url);

impl std::fmt::Debug for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Address")
    }
}

impl Sink {
    pub fn tables(&self) -> &Patterns {
        self.tables.as_ref().expect("loading fills it in")
    }

    /// It may hold a password.
    pub fn url(&self) -> &Url {
        &self.address.as_ref().expect("loading fills it in").0
    }

    /// The destination as it may be shown.
    pub fn place(&self) -> String {
        let url = self.url();
        match url.to_file_path() {
            Ok(folder) if url.scheme() == "file" => folder.display().to_string(),
            _ => format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath]),
        }
        .trim_end_matches('/')
        .to_owned()
    }

    pub fn reread_every(&self) -> Duration {
        self.reread_every.unwrap_or(Duration::from_mins(10))
    }

    pub fn index(&self) -> &str {
        self.index.as_deref().unwrap_or("{db}-{table}")
    }

    pub fn flush_every(&self) -> Duration {
        self.flush_every.unwrap_or(Duration::from_mins(1))
    }

    pub fn flush_size(&self) -> usize {
        self.flush_size.unwrap_or(32_000_000)
    }

    pub fn evict_again_after(&self) -> Duration {
        self.evict_again_after.unwrap_or(Duration::from_secs(5))
    }

    pub fn takes_snapshot(&self) -> bool {
        self.snapshot.unwrap_or(true)
    }

    pub(crate) fn complete(&mut self, name: &str, config: &Config, folder: &Path) -> Result<()> {
        require(name.len() <= NAME_CHARS_MAX, "its name is too long", "use at most 95 characters")?;
        self.refuse_other_kinds_keys()?;
        let captured = config.capture(&self.from)?;
        self.tls_ca = self.tls_ca.take().map(|file| folder.join(file));
        let password = self.password_file.as_ref().map(|file| Secret::read(&folder.join(file))).transpose()?;
        let url = match self.kind {
            SinkKind::Search => self.complete_search(password)?,
            SinkKind::Warehouse => self.complete_warehouse(password, folder)?,
            SinkKind::Cache => self.complete_cache(password)?,
        };
        self.address = Some(Address(url));
        let tables = self.tables.get_or_insert_with(|| captured.clone());
        require(!tables.is_empty(), "it has no tables", "name at least one, such as \"shop.item\"")?;
        // A wider pattern means those of its tables that are captured.
        let is_idle = |wanted: &&Pattern| !captured.0.iter().any(|pattern| pattern.overlaps(wanted));
        tables.0.iter().find(is_idle).map_or(Ok(()), |idle| {
            let error = format!("`{}` captures no table of `{idle}`", self.from);
            Err(Fault::reconfigure(error, "correct the name, or add it to `capture`"))
        })
    }

    fn refuse_other_kinds_keys(&self) -> Result<()> {
        use SinkKind::{Cache, Search, Warehouse};
        let keys = [
            ("index", Search, self.index.is_some()),
            ("qualified_ids", Search, self.qualified_ids.is_some()),
            ("api_key", Search, self.api_key.is_some()),
            ("mappings", Search, self.mappings.is_some()),
            ("settings", Search, self.settings.is_some()),
            ("path", Warehouse, self.path.is_some()),
            ("flush_every", Warehouse, self.flush_every.is_some()),
            ("flush_size", Warehouse, self.flush_size.is_some()),
            ("endpoint", Warehouse, self.endpoint.is_some()),
            ("region", Warehouse, self.region.is_some()),
            ("access_key_id", Warehouse, self.access_key_id.is_some()),
            ("secret_access_key", Warehouse, self.secret_access_key.is_some()),
            ("ambient_credentials", Warehouse, self.ambient_credentials.is_some()),
            ("evict", Cache, self.evict.is_some()),
            ("evict_again_after", Cache, self.evict_again_after.is_some()),
            ("snapshot", Cache, self.snapshot.is_some()),
        ];
        keys.iter().find(|(_, kind, is_set)| *is_set && *kind != self.kind).map_or(Ok(()), |(key, kind, _)| {
            let error = format!("`{key}` is a key of the type \"{}\"", format!("{kind:?}").to_lowercase());
            Err(Fault::reconfigure(error, "remove it, or correct `type`"))
        })
    }

    fn server_url(&self, schemes: &[&str], example: &str, password: Option<Secret>) -> Result<Url> {
        // After a `/`, `?` or `#` in a password, the rest of it would be taken for a part that is shown.
        let is_plain = |url: &Url| {
            schemes.contains(&url.scheme())
                && url.has_host()
                && !url.path().contains('@')
                && url.query().or(url.fragment()).is_none()
        };
        let url = self.url.as_ref().and_then(|url| Url::parse(url.expose()).ok()).filter(is_plain);
        let fix = format!("write `url = \"{example}\"`, with any password percent-encoded or from `${{NAME}}`");
        let mut url = url.ok_or_else(|| Fault::reconfigure("`url` is missing or cannot be used", fix))?;
        if let Some(password) = password {
            require(url.password().is_none(), "it has two passwords", "keep that in `url` or `password_file`")?;
            let encoded = utf8_percent_encode(password.expose(), NON_ALPHANUMERIC).to_string();
            url.set_password(Some(&encoded)).expect("it has a host");
        }
        Ok(url)
    }

    fn complete_search(&self, password: Option<Secret>) -> Result<Url> {
        let fixed = self.index().replace("{db}", "d").replace("{table}", "t");
        require(
            fixed.starts_with(char::is_alphanumeric)
                && fixed.chars().all(|c| (c.is_alphanumeric() && !c.is_uppercase()) || "_-.".contains(c)),
            format!("`{}` cannot be an index", self.index()),
            "use lower-case letters, digits, `_`, `-` and `.`, with `{db}` and `{table}` for those names",
        )?;
        let unfit = self.mappings.iter().flatten().find(|(_, mapping)| !mapping.is_table());
        if let Some((column, _)) = unfit {
            let fix = format!("write `mappings.{column} = {{ type = \"keyword\" }}`, or any other field's mapping");
            return Err(Fault::reconfigure(format!("the mapping of `{column}` is not a table"), fix));
        }
        self.server_url(&["http", "https"], "http://HOST:9200", password)
    }

    fn complete_warehouse(&mut self, password: Option<Secret>, folder: &Path) -> Result<Url> {
        let either = "give either `path = \"FOLDER\"` or `url = \"s3://BUCKET/PREFIX\"`";
        require(self.path.is_some() != self.url.is_some(), "it has no destination, or two", either)?;
        if let Some(path) = &self.path {
            let is_local = !path.to_string_lossy().contains("://") && !path.as_os_str().is_empty();
            let path = std::path::absolute(folder.join(path)).ok().filter(|_| is_local);
            let url = path.and_then(|path| Url::from_file_path(path).ok());
            return url.ok_or_else(|| Fault::reconfigure("`path` is not a folder's name", either));
        }
        let is_endpoint = |url: Url| ["http", "https"].contains(&url.scheme()) && !url.as_str().contains('@');
        require(
            self.endpoint.as_ref().is_none_or(|endpoint| Url::parse(endpoint).is_ok_and(is_endpoint)),
            "`endpoint` is not a server's URL",
            "write `https://HOST:PORT`, with no password",
        )?;
        self.secret_access_key = self.secret_access_key.take().or(password);
        let keys = [self.access_key_id.is_some(), self.secret_access_key.is_some()];
        require(
            keys == [self.ambient_credentials != Some(true); 2],
            "it has no credentials for S3, or two kinds",
            "give `access_key_id` and `secret_access_key`, or `ambient_credentials = true` for those of the machine",
        )?;
        let url = self.server_url(&["s3"], "s3://BUCKET/PREFIX", None)?;
        require(!url.authority().contains('@'), "`url` holds a user", "give `access_key_id` instead").map(|()| url)
    }

    fn complete_cache(&mut self, password: Option<Secret>) -> Result<Url> {
        require(self.tables.is_none(), "a cache's tables are those in `evict`", "remove `tables`")?;
        let example = "write `evict = { \"shop.user\" = [\"user:{uid}\"] }`";
        let mut tables = Vec::new();
        for (text, templates) in self.evict.iter().flatten() {
            let pattern: Pattern = text.parse().map_err(|error| Fault::reconfigure(error, example))?;
            require(!templates.is_empty(), format!("`evict` has no key for `{text}`"), example)?;
            self.evictions.extend(templates.iter().map(|template| (pattern.clone(), template.clone())));
            tables.push(pattern);
        }
        require(!tables.is_empty(), "it has no `evict`", example)?;
        self.tables = Some(Patterns(tables));
        let url = self.server_url(&["redis", "rediss"], "redis://HOST:6379/0", password)?;
        let is_database = url.path().trim_matches('/').bytes().all(|byte| byte.is_ascii_digit());
        require(is_database, "the path of `url` is not a database's number", "write `redis://HOST:6379/0`")?;
        Ok(url)
    }
}

/// A name with a dot and no quotes is a table within a table.
fn evict<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Evict>, D::Error> {
    Evict::deserialize(deserializer).map(Some).map_err(|error| match error.to_string().contains("invalid type: map") {
        true => de::Error::custom("a table's name has no quotes; write `\"shop.user\" = [\"user:{uid}\"]`"),
        false => error,
    })
}

fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let time = humantime::parse_duration(&String::deserialize(deserializer).unwrap_or_default());
    time.ok().filter(|time| *time <= TIME_MAX).map(Some).ok_or_else(|| {
        de::Error::custom("this is not a time; write one of up to a day, such as \"500ms\", \"30s\" or \"10m\"")
    })
}

fn flush_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    let size = String::deserialize(deserializer).unwrap_or_default().parse::<ByteSize>().ok();
    (size.filter(|size| (ByteSize::kb(1)..=ByteSize::mb(512)).contains(size)).map(|size| Some(size.0 as usize)))
        .ok_or_else(|| de::Error::custom("this is not a size; write one from \"1KB\" to \"512MB\""))
}
