//! A cluster's `users` and `router`: the settings of `otter route`.

use std::path::{Path, PathBuf};

use cdc_program::Result;
use serde::Deserialize;

use crate::{Secret, require};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Router {
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub require_tls: bool,
    pub standby_reads: bool,
    /// How each session begins.
    pub cross_shard_writes: bool,
    pub max_connections: usize,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "{ password = … } or { password_file = … }")]
pub struct User {
    pub password: Option<Secret>,
    password_file: Option<PathBuf>,
    #[serde(default)]
    pub read_only: bool,
}

impl Default for Router {
    fn default() -> Self {
        let (require_tls, standby_reads, cross_shard_writes) = Default::default();
        Self { tls_cert: None, tls_key: None, require_tls, standby_reads, cross_shard_writes, max_connections: 1000 }
    }
}

impl Router {
    pub(crate) fn complete(&mut self, folder: &Path) -> Result<()> {
        let is_pair = self.tls_cert.is_some() == self.tls_key.is_some();
        require(is_pair, "`router` has one of `tls_cert` and `tls_key`", "give both")?;
        for file in self.tls_cert.iter_mut().chain(&mut self.tls_key) {
            *file = folder.join(&file);
        }
        require(self.max_connections > 0, "`max_connections` is 0", "give 1 or more")
    }
}

impl User {
    pub(crate) fn complete(&mut self, folder: &Path) -> Result<()> {
        let has_one = self.password.is_some() != self.password_file.is_some();
        require(has_one, "it needs one password", "give `password` or `password_file`")?;
        if let Some(file) = &self.password_file {
            self.password = Some(Secret::read(&folder.join(file))?);
        }
        Ok(())
    }
}
