//! Before `finish` drops the old table: the signs that it holds the only copy of some rows.

use std::time::Duration;

use cdc_change::TableName;
use cdc_program::{Fault, Recovery, Result};
use erosa::Watch;

use super::{Halt, Outcome, feed::Feed, run::Migration, state::State};

impl Migration<'_> {
    pub async fn refuse_loss(&mut self, old: &TableName, new: &TableName) -> Result<()> {
        let sign = match self.sign_of_loss(old, new).await {
            Ok(None) => return Ok(()),
            Ok(Some(sign)) => sign,
            Err(Halt::Fault(fault)) if fault.recovery == Recovery::Retry => return Err(fault),
            Err(Halt::Fault(fault) | Halt::Doomed(fault)) => fault.error,
        };
        Err(Fault::stop(
            format!("{old} on {} may hold the only copy of some rows: {sign}", self.pair.source.url),
            "if the new table has all that you need, run `otter migrate finish --force`",
        ))
    }

    async fn sign_of_loss(&mut self, old: &TableName, new: &TableName) -> Outcome<Option<String>> {
        if !self.pair.target().has_table(new).await? {
            return Ok(Some("the new table is gone".to_owned()));
        }
        if self.state.spec.to.is_none() {
            return Ok(None);
        }
        Self::require_unchanged(&mut self.pair.source, &self.names, self.state).await?;
        if self.pair.source.has_rows(old).await? && !self.pair.target().has_rows(new).await? {
            return Ok(Some("the new table is empty".to_owned()));
        }
        if old == new && self.record.load::<State>(self.pair.target()).await?.is_some() {
            return Ok(Some(
                "the other server seems to replicate this one, and would drop the new table too".to_owned(),
            ));
        }
        if self.state.spec.is_audited() { self.missed_write().await } else { Ok(None) }
    }

    /// The old table has taken writes since the audit ended.
    async fn missed_write(&mut self) -> Outcome<Option<String>> {
        let (plan, from) = (self.plan().await?, self.state.bookmark.clone());
        let mut feed =
            Feed::Binlog(Box::new(Watch::open(&self.pair.source.url, &plan.old.name, &plan.old.table, from).await?));
        self.pair.execute(&plan.set_zone).await?;
        loop {
            let (keys, is_all) = feed.hear(&mut self.pair.source, &plan, Duration::MAX).await?;
            let differences = self.pair.differences(&plan.comparison, &keys).await?;
            if is_all || !differences.is_empty() {
                let shown = differences.keys().next().map(|key| plan.source().key.show(key));
                return Ok(
                    shown.map(|row| format!("rows such as ({row}) were written there after the audit, and differ"))
                );
            }
        }
    }
}
