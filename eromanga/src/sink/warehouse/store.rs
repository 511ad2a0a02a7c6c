//! The folder or the bucket. A file that has been put is whole and durable.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cdc_program::{Fault, Result};
use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::AmazonS3Builder,
    client::{HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService},
    local::LocalFileSystem,
    path::Path,
    prefix::PrefixStore,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::sink::Sink;

const VERSION: u32 = 1;
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// For the largest file on a slow line.
const ANSWER_WITHIN: Duration = Duration::from_mins(10);
/// Then the page comes again, and meanwhile the error is shown.
const TRIES_AGAIN: usize = 2;

pub struct Store {
    objects: Arc<dyn ObjectStore>,
    place: String,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

fn failure(place: &str, error: &dyn std::error::Error) -> Fault {
    let (error, cause) = (error.to_string(), cdc_link::cause(error));
    let error = if error.contains(&cause) { error } else { format!("{error}: {cause}") };
    Fault::retry(format!("cannot use {place}: {error}"), "see that it exists, has room, and may be read and written")
}

impl Store {
    pub fn open(sink: &Sink) -> Result<Self> {
        let (settings, place) = (sink.settings(), sink.settings().place());
        let objects: Arc<dyn ObjectStore> = if settings.url().scheme() == "file" {
            std::fs::create_dir_all(&place).map_err(|error| failure(&place, &error))?;
            Arc::new(
                LocalFileSystem::new_with_prefix(&place).map_err(|error| failure(&place, &error))?.with_fsync(true),
            )
        } else {
            bucket(settings)?
        };
        Ok(Self { objects, place })
    }

    fn path(&self, name: &str) -> Result<Path> {
        Path::parse(name).map_err(|error| Fault::stop(error.to_string(), "leave that table out of `tables`"))
    }

    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.objects.put(&self.path(name)?, bytes.into()).await.map(drop).map_err(|error| failure(&self.place, &error))
    }

    pub async fn folders(&self, name: &str) -> Result<Vec<String>> {
        let listed = self.objects.list_with_delimiter(Some(&self.path(name)?)).await;
        let folders = listed.map_err(|error| failure(&self.place, &error))?.common_prefixes;
        Ok(folders.iter().filter_map(Path::filename).map(String::from).collect())
    }

    pub async fn write(&self, name: &str, value: &(impl Serialize + Sync)) -> Result<()> {
        self.put(name, serde_json::to_vec_pretty(&Versioned { version: VERSION, value }).expect("it is plain data"))
            .await
    }

    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let bytes = match self.objects.get(&self.path(name)?).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            Err(error) => Err(error),
            Ok(object) => object.bytes().await,
        };
        let read = serde_json::from_slice::<Versioned<T>>(&bytes.map_err(|error| failure(&self.place, &error))?);
        read.ok().filter(|read| read.version <= VERSION).map(|read| Some(read.value)).ok_or_else(|| {
            let error = format!("{}/{name} is damaged, or is from a newer release", self.place);
            Fault::stop(error, "restore it, or upgrade eromanga")
        })
    }
}

fn bucket(settings: &cdc_config::Sink) -> Result<Arc<dyn ObjectStore>> {
    let mut builder = match (&settings.access_key_id, &settings.secret_access_key) {
        (Some(id), Some(secret)) => {
            AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret.expose())
        }
        _ => AmazonS3Builder::from_env(),
    };
    builder = settings.endpoint.iter().fold(builder, |builder, url| builder.with_endpoint(url.trim_end_matches('/')));
    builder = settings.region.iter().fold(builder, AmazonS3Builder::with_region);
    let is_plain = settings.access_key_id.is_some() && settings.endpoint.iter().any(|url| url.starts_with("http:"));
    let client = cdc_link::http_client(!is_plain, settings.tls_ca.as_deref())?;
    let client = client.user_agent("eromanga").connect_timeout(CONNECT_WITHIN).timeout(ANSWER_WITHIN).build();
    let unfit = |error: &dyn std::error::Error| Fault::reconfigure(cdc_link::cause(error), "correct the keys for S3");
    let bucket = (builder.with_bucket_name(settings.url().host_str().unwrap_or_default()))
        .with_http_connector(Transport(client.map_err(|error| unfit(&error))?))
        .with_retry(RetryConfig { max_retries: TRIES_AGAIN, ..RetryConfig::default() })
        .build()
        .map_err(|error| unfit(&error))?;
    let prefix = Path::from_url_path(settings.url().path()).map_err(|error| unfit(&error))?;
    Ok(Arc::new(PrefixStore::new(bucket, prefix)))
}

/// The client of all other requests, which trusts `tls_ca` and follows no proxy or redirect.
#[derive(Debug, Clone)]
struct Transport(reqwest::Client);

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let failed = |error: reqwest::Error| HttpError::new(HttpErrorKind::Request, error.without_url());
        let request = request.map(reqwest::Body::wrap).try_into().map_err(failed)?;
        let answer = self.0.execute(request).await.map_err(failed)?;
        let (status, headers) = (answer.status(), answer.headers().clone());
        let mut response = HttpResponse::new(answer.bytes().await.map_err(failed)?.into());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}
