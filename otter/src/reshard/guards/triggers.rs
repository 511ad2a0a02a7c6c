//! The guards' triggers: their text, and putting them on a shard's tables and taking them off.

use std::time::Duration;

use cdc_change::{TableName, TableSchema};
use cdc_mysql::{quote, quote_table, quote_text};
use cdc_program::Result;
use cdc_shard::{LEASE, NOT_OWNED, Place, ShardKey, Spread};

use super::{Guards, Part, TABLE};
use crate::{
    job::{Locker, unlock},
    reshard::schema::key_position,
};

const PREFIX: &str = "otter_guard_";
const EVENTS: [(&str, &[&str]); 3] = [("INSERT", &["NEW"]), ("UPDATE", &["OLD", "NEW"]), ("DELETE", &["OLD"])];
const TABLE_WAIT_MAX: Duration = Duration::from_secs(1);

impl Guards<'_> {
    /// Each trigger that the shard should have and has not, or has with another body: its table, its name and its SQL.
    pub async fn lacking(&mut self) -> Result<Vec<(TableName, String, String)>> {
        let (present, mut lacking) = (self.present().await?, Vec::new());
        let mut tables = Vec::new();
        for name in self.subject.tables(&mut self.connection, &self.shard).await? {
            tables.extend(self.connection.table(&name).await?.map(|table| (name, table)));
        }
        for (name, table) in &tables {
            let key = match self.subject.cluster.layout.spread(&name.table) {
                Some(Spread::ByKey(key)) => Some(key),
                _ => None,
            };
            // A cascade is neither guarded nor logged, so children could not follow their parent to another shard.
            let mut references = tables
                .iter()
                .flat_map(|(_, child)| &child.foreign_keys)
                .filter(|tie| tie.parent == *name && tie.acts_on_update);
            let is_fixed = key.is_some_and(|key| {
                references.any(|tie| tie.parent_columns.iter().any(|column| column.eq_ignore_ascii_case(&key.column)))
            });
            for (event, rows) in EVENTS {
                let (trigger, body) =
                    (self.trigger_name(name, event), self.body(&table.schema(name), key, rows, is_fixed)?);
                // A server shows a body without its escapes, so the two are compared by this.
                let stamp = format!("guard {:08x}", crc32fast::hash(body.as_bytes()));
                if !present.iter().any(|(_, other, text)| *other == trigger && text.contains(&stamp)) {
                    let (qualified, table) =
                        (quote_table(&TableName::new(&name.database, &trigger)), quote_table(name));
                    let create =
                        format!("CREATE TRIGGER {qualified} AFTER {event} ON {table} FOR EACH ROW `{stamp}`: {body}");
                    let drop = present
                        .iter()
                        .any(|(_, other, _)| *other == trigger)
                        .then(|| format!("DROP TRIGGER {qualified}; "));
                    lacking.push((name.clone(), trigger, drop.unwrap_or_default() + &create));
                }
            }
        }
        Ok(lacking)
    }

    /// Call it after [`Self::enrol`]. It also outlasts the leases that routers took before that.
    pub async fn install(&mut self) -> Result<()> {
        let leases_end = tokio::time::sleep(LEASE);
        let statements = self.lacking().await?.into_iter().map(|(table, _, sql)| (table, sql)).collect();
        self.run_locked(statements).await?;
        leases_end.await;
        Ok(())
    }

    /// Drops the triggers, and then the rows.
    pub async fn remove(&mut self) -> Result<()> {
        let drop = |(table, trigger, _): (TableName, String, String)| {
            let sql = format!("DROP TRIGGER {}", quote_table(&TableName::new(&table.database, trigger)));
            (table, sql)
        };
        let statements = self.present().await?.into_iter().map(drop).collect();
        self.run_locked(statements).await?;
        if self.has_table().await? {
            let (link, database) = self.identity();
            self.connection.execute(format!("DELETE FROM {TABLE} WHERE link = {link} AND db = {database}")).await?;
        }
        Ok(())
    }

    /// DDL that waits behind an open transaction stalls every client, so the table is locked first, and briefly.
    async fn run_locked(&mut self, statements: Vec<(TableName, String)>) -> Result<()> {
        let mut locker = Locker::new(self.subject.connect(&self.shard).await?, TABLE_WAIT_MAX);
        for (table, sql) in statements {
            locker.lock(&mut self.connection, &[&table]).await?;
            let outcome = self.connection.execute(sql).await;
            unlock(&mut self.connection).await.and(outcome)?;
        }
        Ok(())
    }

    /// This cluster's triggers on the shard: each one's table, name and body.
    pub(super) async fn present(&mut self) -> Result<Vec<(TableName, String, String)>> {
        let database = self.subject.cluster.database_of(&self.shard);
        let sql = format!(
            "SELECT event_object_table, trigger_name, action_statement FROM information_schema.triggers WHERE trigger_schema = {}",
            quote_text(database)
        );
        let triggers: Vec<(String, String, String)> = self.connection.rows(sql).await?;
        let is_ours = |(_, trigger, body): &(String, String, String)| {
            is_guard(trigger) && body.contains(&quote_text(&self.subject.link()))
        };
        Ok(triggers
            .into_iter()
            .filter(is_ours)
            .map(|(table, trigger, body)| (TableName::new(database, table), trigger, body))
            .collect())
    }

    fn trigger_name(&self, table: &TableName, event: &str) -> String {
        let start: String = table.table.chars().take(30).collect();
        format!("{PREFIX}{start}_{:08x}_{}", crc32fast::hash(table.table.as_bytes()), event.to_lowercase())
    }

    /// A table that is everywhere has no key, and takes writes on any shard that owns something.
    fn body(&self, schema: &TableSchema, key: Option<&ShardKey>, rows: &[&str], is_fixed: bool) -> Result<String> {
        let (mut conditions, mut fixed) = (vec!["o.`index` >= 0 AND o.next_index >= 0".to_owned()], String::new());
        if let Some(key) = key {
            let column = &schema.columns[key_position(key, schema)?];
            let value = |row: &str| format!("{row}.{}", quote(&column.name));
            for number in rows.iter().map(|row| key.number_sql(&column.kind, &value(row))) {
                conditions.push(format!("{} = o.`index`", Place::index_sql(&number, "o.count")));
                conditions.push(format!("{} = o.next_index", Place::index_sql(&number, "o.next_count")));
            }
            if is_fixed && rows.len() == 2 {
                let refusal = signal("a shard key that cascades cannot change during a reshard");
                fixed = format!("IF NOT {} <=> {} THEN {refusal}; END IF; ", value("OLD"), value("NEW"));
            }
        }
        let ask = |part: Part| {
            let (rows, conditions) = (self.own_rows(), conditions.join(" AND "));
            format!(
                "SELECT COUNT(*) INTO owns FROM {TABLE} o WHERE {rows} AND part = {} AND {conditions} LOCK IN SHARE MODE",
                part as u8
            )
        };
        let (kept, granted) = (ask(Part::Kept), ask(Part::Granted));
        let refusal = signal(NOT_OWNED);
        Ok(format!(
            "BEGIN DECLARE owns INT; IF @otter_apply IS NULL THEN {fixed}{kept}; \
             IF owns = 0 THEN {granted}; IF owns = 0 THEN {refusal}; END IF; END IF; END IF; END"
        ))
    }
}

pub fn is_guard(trigger: &str) -> bool {
    trigger.starts_with(PREFIX)
}

fn signal(message: &str) -> String {
    format!("SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '{message}'")
}
