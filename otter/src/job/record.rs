//! A job's state, and the operator's request to it, in `_otter`.`jobs`.

use cdc_change::TableName;
use cdc_mysql::{Connection, quote_text};
use cdc_program::{Fault, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const DATABASE: &str = TableName::OTTER_DATABASE;
/// Of the table and of the JSON in it.
const VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Switch,
    Cancel,
}

/// Only the holder of the job's claim writes the state. Anyone may write the request.
#[derive(Clone)]
pub struct Record {
    /// As a literal.
    job: String,
}

impl Record {
    pub fn new(job: &str) -> Self {
        Self { job: quote_text(job) }
    }

    async fn has_table(connection: &mut Connection) -> Result<bool> {
        let sql = format!(
            "SELECT 1 FROM information_schema.tables WHERE table_schema = '{DATABASE}' AND table_name = 'jobs'"
        );
        Ok(connection.first::<u8>(sql).await?.is_some())
    }

    /// Of every job on the server.
    pub async fn names(connection: &mut Connection) -> Result<Vec<String>> {
        match Self::has_table(connection).await? {
            true => connection.rows(format!("SELECT job FROM {DATABASE}.jobs ORDER BY job")).await,
            false => Ok(Vec::new()),
        }
    }

    pub async fn load<S: DeserializeOwned>(&self, connection: &mut Connection) -> Result<Option<S>> {
        if !Self::has_table(connection).await? {
            return Ok(None);
        }
        let sql = format!("SELECT version, state FROM {DATABASE}.jobs WHERE job = {}", self.job);
        let Some((version, state)) = connection.first::<(u32, String)>(sql).await? else { return Ok(None) };
        let unreadable =
            || Fault::stop(format!("another release of otter began this job on {}", connection.url), "run that one");
        serde_json::from_str(&state).ok().filter(|_| version == VERSION).ok_or_else(unreadable).map(Some)
    }

    pub async fn create(&self, connection: &mut Connection, state: &impl Serialize) -> Result<()> {
        if !Self::has_table(connection).await? {
            let create = format!(
                "CREATE DATABASE IF NOT EXISTS {DATABASE}; CREATE TABLE IF NOT EXISTS {DATABASE}.jobs \
                 (job VARBINARY(700) NOT NULL PRIMARY KEY, version INT UNSIGNED NOT NULL, state LONGTEXT NOT NULL, \
                 request ENUM('switch', 'cancel')) ENGINE=InnoDB CHARSET=utf8mb4"
            );
            let fix =
                format!("GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON {DATABASE}.* TO {}", connection.url.user);
            connection.execute(create).await.map_err(|fault| Fault { fix, ..fault })?;
        }
        let values = format!("{}, {VERSION}, {}", self.job, json(state));
        connection
            .execute(format!("INSERT INTO {DATABASE}.jobs (job, version, state) VALUES ({values})"))
            .await
            .map(drop)
    }

    pub async fn save(&self, connection: &mut Connection, state: &impl Serialize) -> Result<()> {
        self.update(connection, format!("state = {}", json(state))).await
    }

    pub async fn remove(&self, connection: &mut Connection) -> Result<()> {
        connection.execute(format!("DELETE FROM {DATABASE}.jobs WHERE job = {}", self.job)).await.map(drop)
    }

    pub async fn ask(&self, connection: &mut Connection, request: Option<Request>) -> Result<()> {
        let value = request.map_or("NULL", |request| if request == Request::Switch { "'switch'" } else { "'cancel'" });
        self.update(connection, format!("request = {value}")).await
    }

    pub async fn request(&self, connection: &mut Connection) -> Result<Option<Request>> {
        let sql =
            format!("SELECT request = 'switch' FROM {DATABASE}.jobs WHERE job = {} AND request IS NOT NULL", self.job);
        Ok(connection.first(sql).await?.map(|is_switch| if is_switch { Request::Switch } else { Request::Cancel }))
    }

    async fn update(&self, connection: &mut Connection, assignment: String) -> Result<()> {
        connection.execute(format!("UPDATE {DATABASE}.jobs SET {assignment} WHERE job = {}", self.job)).await.map(drop)
    }
}

fn json(state: &impl Serialize) -> String {
    quote_text(&serde_json::to_string(state).expect("it is plain data"))
}
