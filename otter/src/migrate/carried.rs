//! Carries the table's own triggers over, so that each fires exactly once for every client's write.
//!
//! A trigger's name is unique in its database, and no statement moves or renames one. So the new table gets a stand-in
//! for each, which fires only while the real one is not on the table that has the user's name. Before the switch the
//! real one is, and the stand-in ignores the copy. After it the stand-in does the work, until the real one has been
//! created anew. No crash can leave both at work, or neither.

use cdc_change::{Charset, TableName, hex};
use cdc_mysql::{Connection, quote, quote_table, quote_text};
use cdc_program::{Fault, Result};
use serde::{Deserialize, Serialize};

use super::{
    state::{Names, working_name},
    triggers::{self, NewTrigger},
    words::words,
};
use crate::{
    job::{Locker, crash_point, unlock},
    verify::{Definition, values},
};

#[derive(Serialize, Deserialize)]
pub struct Trigger {
    pub name: String,
    pub created: String,
    /// As in `BEFORE INSERT`.
    when: String,
    definer: String,
    settings: String,
    body: String,
}

pub async fn read(connection: &mut Connection, table: &TableName) -> Result<Vec<Trigger>> {
    let mut own = Vec::new();
    for (name, created) in
        triggers::listed(connection, table).await?.into_iter().filter(|(name, _)| !triggers::is_otters(name))
    {
        let facts = format!(
            "SELECT CONCAT(action_timing, ' ', event_manipulation), definer FROM information_schema.triggers \
             WHERE trigger_schema = {} AND trigger_name = {}",
            quote_text(&table.database),
            quote_text(&name)
        );
        let (when, definer): (String, String) = connection.one(facts).await?;
        // information_schema has the body with its escapes undone.
        let shown =
            values(connection, format!("SHOW CREATE TRIGGER {}.{}", quote(&table.database), quote(&name))).await?;
        let cell = |index: usize| shown.first().and_then(|row| row.get(index)?.as_deref()).unwrap_or_default();
        let text = |index: usize| String::from_utf8_lossy(cell(index));
        let create =
            Charset::from_name(&text(3)).and_then(|charset| charset.decode(cell(2))).unwrap_or_else(|| text(2));
        let words = words(&create);
        let Some(head) = words.windows(3).find(|head| head.iter().map(|word| &word.text).eq(["for", "each", "row"]))
        else {
            return Err(Fault::stop(
                format!("trigger {} cannot be read", quote(&name)),
                "drop it, migrate, and create it again",
            ));
        };
        let (user, host) = definer.rsplit_once('@').unwrap_or((&definer, ""));
        own.push(Trigger {
            definer: if host.is_empty() { quote(user) } else { format!("{}@{}", quote(user), quote(host)) },
            settings: format!("sql_mode = {}, collation_connection = {}", quote_text(&text(1)), quote_text(&text(4))),
            body: create[head[2].span.end..].trim().trim_end_matches(';').to_owned(),
            name,
            created,
            when,
        });
    }
    Ok(own)
}

/// A server checks a body's names only as it runs, when a client would get the error.
pub fn refuse_broken(own: &[Trigger], old: &Definition, heirs: &[Option<String>]) -> Result<()> {
    let columns = old.table.columns.iter().map(|column| column.name.to_lowercase()).zip(heirs);
    let gone: Vec<_> =
        columns.filter(|(name, heir)| heir.as_ref().is_none_or(|heir| heir.to_lowercase() != *name)).collect();
    for trigger in own {
        let words = words(&trigger.body);
        let reads_table = words.iter().any(|word| word.text == old.name.table.to_lowercase());
        let is_used = |name: &str| {
            words
                .windows(3)
                .any(|use_| use_[2].text == name && (reads_table || ["new", "old"].contains(&&*use_[0].text)))
        };
        if let Some((name, _)) = gone.iter().find(|(name, _)| is_used(name)) {
            let error =
                format!("trigger {} uses {}, which --alter renames or drops", quote(&trigger.name), quote(name));
            return Err(Fault::stop(error, "drop the trigger, migrate, and create it again for the new columns"));
        }
    }
    Ok(())
}

impl Trigger {
    pub fn is_before_insert(&self) -> bool {
        self.when == "BEFORE INSERT"
    }

    fn with(&self, name: &str, table: &TableName, body: &str) -> NewTrigger {
        let Self { definer, when, .. } = self;
        let (database, table) = (quote(&table.database), quote_table(table));
        let create = format!(
            "CREATE DEFINER = {definer} TRIGGER {database}.{} {when} ON {table} FOR EACH ROW {body}",
            quote(name)
        );
        NewTrigger {
            name: name.to_owned(),
            own_name: Some(self.name.clone()),
            settings: Some(self.settings.clone()),
            create,
        }
    }
}

fn stand_in_name(table: &TableName, number: usize) -> String {
    working_name(table, &format!("own{number}")).table
}

pub fn stand_ins(own: &[Trigger], table: &TableName, new: &TableName) -> Vec<NewTrigger> {
    // These mean the same in any `sql_mode`.
    let literal = |text: &str| format!("_utf8mb4 x'{}'", hex(text.as_bytes()));
    let stand_in = |(number, trigger): (usize, &Trigger)| {
        let body = format!(
            "IF NOT EXISTS (SELECT 1 FROM information_schema.triggers WHERE event_object_schema = {} \
             AND event_object_table = {} AND trigger_name = {}) THEN {}\n; END IF",
            literal(&table.database),
            literal(&table.table),
            literal(&trigger.name),
            trigger.body
        );
        trigger.with(&stand_in_name(table, number), new, &body)
    };
    own.iter().enumerate().map(stand_in).collect()
}

/// After the switch, puts each real trigger in its stand-in's place.
pub async fn restore(connection: &mut Connection, locker: &mut Locker, own: &[Trigger], names: &Names) -> Result<()> {
    for (number, trigger) in own.iter().enumerate() {
        let (table, stand_in) = (&names.table, stand_in_name(&names.table, number));
        let present = triggers::listed(connection, table).await?;
        let has = |wanted: &str| present.iter().any(|(name, _)| name == wanted);
        if !has(&stand_in) {
            continue;
        }
        if !has(&trigger.name) {
            connection.execute(triggers::drop_statement(&names.old, &trigger.name)).await?;
        }
        locker.lock(connection, &[table]).await?;
        let swap = async {
            if !has(&trigger.name) {
                let body = format!("PRECEDES {} {}", quote(&stand_in), trigger.body);
                trigger.with(&trigger.name, table, &body).create(connection).await?;
            }
            crash_point("trigger-restored");
            connection.execute(triggers::drop_statement(table, &stand_in)).await
        };
        let outcome = swap.await;
        unlock(connection).await.and(outcome)?;
    }
    Ok(())
}
