//! Creating, mapping, clearing and swapping indices. Each step can be repeated.

use cdc_change::TableName;
use cdc_program::{Fault, Result};
use reqwest::{Method, StatusCode};
use serde_json::{Map, Value, json};

use super::{
    layout::{OFFSET_FIELD, TABLE_FIELD, writing_alias},
    server::Server,
};
use crate::sink::book::Book;

/// So that no request takes long, however large the table.
const DELETED_AT_ONCE: &str = "100000";

/// Tells this sink from one of the same name on another broker.
#[derive(Clone, Copy)]
pub struct Owner {
    id: u64,
    may_take_over: bool,
}

impl Owner {
    pub fn of(book: &Book) -> Self {
        Self { id: book.owner, may_take_over: book.memory.may_take_over }
    }
}

impl Server {
    fn mark(&self, alias: &str, owner: Owner) -> Value {
        json!({"eromanga_sink": self.sink.name, "alias": alias, "owner": format!("{:016x}", owner.id)})
    }

    fn is_ours(&self, index: &Value, alias: &str, owner: Owner) -> bool {
        let (found, ours) = (&index["mappings"]["_meta"], self.mark(alias, owner));
        let is_same = |part| found[part] == ours[part];
        is_same("eromanga_sink") && is_same("alias") && (is_same("owner") || owner.may_take_over)
    }

    /// The indices that a name or a pattern stands for, each with its mark.
    async fn marks(&self, name: &str) -> Result<Map<String, Value>> {
        let request = self.request(Method::GET, &[name, "_mapping"]).query(&[("ignore_unavailable", "true")]);
        serde_json::from_value(self.send("to list indices", request).await?).map_err(|_| self.foreign())
    }

    /// The alias must be free, or be on this sink's indices.
    async fn require_free(&self, alias: &str, owner: Owner) -> Result<()> {
        let Some((other, index)) =
            self.marks(alias).await?.into_iter().find(|(_, index)| !self.is_ours(index, alias, owner))
        else {
            return Ok(());
        };
        if self.is_ours(&index, alias, Owner { may_take_over: true, ..owner }) {
            return Err(self.sink.namesake(&format!("the index `{other}`"), "set another `index`"));
        }
        Err(Fault::stop(
            format!("the name `{alias}` is taken by the index `{other}`, which this sink has not made"),
            format!("set another `index`, or delete that one or its alias and run {}", self.sink.command("resume")),
        ))
    }

    pub async fn create(&self, name: &str, alias: &str, owner: Owner) -> Result<()> {
        self.require_free(alias, owner).await?;
        let mut settings = Map::new();
        let defaults =
            json!({"gc_deletes": "10m", "translog.durability": "request", "mapping.total_fields.limit": 10_000});
        for given in [defaults, json!(self.sink.settings().settings)] {
            flatten("", given, &mut settings);
        }
        let properties = json!({TABLE_FIELD: {"type": "keyword"}, OFFSET_FIELD: {"type": "long"}});
        let mappings = json!({"dynamic": false, "_meta": self.mark(alias, owner), "properties": properties});
        let body = json!({"settings": settings, "mappings": mappings, "aliases": {writing_alias(name): {}}});
        match self.try_send::<Value>(self.request(Method::PUT, &[name]).json(&body)).await? {
            Err(refusal) if refusal.error["type"] != "resource_already_exists_exception" => {
                Err(self.fault(&format!("to create `{name}`"), refusal))
            }
            _ => Ok(()),
        }
    }

    /// Adds the fields, or returns the name of one that the index has with another type.
    pub async fn map(&self, index: &str, properties: Map<String, Value>) -> Result<Option<String>> {
        let request = self.request(Method::PUT, &[index, "_mapping"]).json(&json!({"properties": properties}));
        let refusal = match self.try_send::<Value>(request).await? {
            Ok(answer) => return self.require_acknowledged(&answer).map(|()| None),
            Err(refusal) => refusal,
        };
        if refusal.status == StatusCode::BAD_REQUEST {
            let mapped = self.send("to show a mapping", self.request(Method::GET, &[index, "_mapping"])).await?;
            let kind = |mapping: &Value| mapping.get("type").cloned().unwrap_or("object".into());
            let differs = |(name, wanted): &(String, Value)| {
                mapped[index]["mappings"]["properties"].get(name).is_some_and(|had| kind(had) != kind(wanted))
            };
            if let Some((name, _)) = properties.into_iter().find(differs) {
                return Ok(Some(name));
            }
        }
        Err(self.fault(&format!("the mapping of `{index}`"), refusal))
    }

    fn require_acknowledged(&self, answer: &Value) -> Result<()> {
        let slow = || Fault::retry("not all of the search servers have taken a change in time", "see their logs");
        (answer["acknowledged"] == true).ok_or_else(slow)
    }

    async fn refresh(&self, index: &str) -> Result<()> {
        let answer = self.send("a refresh", self.request(Method::POST, &[index, "_refresh"])).await?;
        let failed =
            || Fault::retry(format!("some shards of `{index}` fail to refresh"), "see the search server's log");
        (answer["_shards"]["failed"] == 0).ok_or_else(failed)
    }

    pub async fn delete_older(&self, index: &str, table: &TableName, since: u64) -> Result<()> {
        let filter = json!([{"term": {TABLE_FIELD: table.to_string()}}, {"range": {OFFSET_FIELD: {"lt": since}}}]);
        loop {
            self.refresh(index).await?;
            let request = (self.request(Method::POST, &[index, "_delete_by_query"]))
                .query(&[("conflicts", "proceed"), ("max_docs", DELETED_AT_ONCE)])
                .json(&json!({"query": {"bool": {"filter": filter}}}));
            let answer = self.send("to delete old documents", request).await?;
            if answer["timed_out"] != false || answer["failures"] != json!([]) {
                let error = format!("cannot delete old documents of `{index}`: {}", answer["failures"][0]);
                return Err(Fault::retry(error, "see the search server's log"));
            }
            if answer["total"] == 0 {
                return Ok(());
            }
        }
    }

    /// In one step, points the alias at `index` and deletes the sink's other indices for it.
    pub async fn swap(&self, alias: &str, index: &str, owner: Owner) -> Result<()> {
        self.require_free(alias, owner).await?;
        self.refresh(index).await?;
        let ours = self.marks(&format!("{alias}-*")).await?;
        let old = ours.iter().filter(|(name, other)| *name != index && self.is_ours(other, alias, owner));
        let mut actions: Vec<_> = old.map(|(name, _)| json!({"remove_index": {"index": name}})).collect();
        actions.push(json!({"add": {"index": index, "alias": alias}}));
        let request = self.request(Method::POST, &["_aliases"]).json(&json!({"actions": actions}));
        self.require_acknowledged(&self.send(&format!("to move the alias `{alias}`"), request).await?)
    }
}

/// Settings may be nested or have dots, and begin with `index` or not. The server refuses one that it gets twice.
fn flatten(path: &str, value: Value, flat: &mut Map<String, Value>) {
    match value {
        Value::Object(members) => {
            members.into_iter().for_each(|(key, value)| flatten(&format!("{path}.{key}"), value, flat))
        }
        Value::Null => {}
        value => drop(flat.insert(format!("index.{}", path[1..].trim_start_matches("index.")), value)),
    }
}
