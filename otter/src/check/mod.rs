//! `otter check`: compares a sync's tables under live writes, names the rows that differ, and repairs them.
//!
//! `scan` finds suspects with no lock and no help from the sync, `trial` clears those that were only on their way, and
//! `repair` mends the rest.

mod pairings;
mod repair;
mod report;
mod scan;
mod tables;
mod trial;

use std::{collections::BTreeMap, time::Duration};

use cdc_change::{TableName, TableSchema};
use cdc_config::{Config, Hop};
use cdc_program::{Fault, Result, print_line};
use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, try_join_all},
};
use scan::Scan;

use crate::{counted, target::connect_to_primary, verify::Pair};

const SILENT_WAIT_MAX: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct CheckCommand {
    /// A sync, or a cluster whose standbys to compare
    sync: String,
    #[command(flatten)]
    treatment: Treatment,
    /// Connections to each server
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=16))]
    threads: u8,
    /// How long the sync may take to catch up
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

/// What is done with the rows that differ.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct Treatment {
    /// Give each row that differs the source's version, or the higher site's
    #[arg(long = "repair")]
    repairs: bool,
    /// One JSON object a line
    #[arg(long = "json")]
    as_json: bool,
}

enum Verdict {
    Differs,
    Repaired,
}

#[derive(Default)]
struct Tally {
    differing: usize,
    repaired: usize,
    /// Rows that changed too often to be compared.
    restless: usize,
}

/// Returns once all that was committed before the call is on the target, or fails after that long.
pub type Settle<'a> = &'a dyn Fn(Duration) -> LocalBoxFuture<'a, Result<()>>;

/// Given a source's table: a condition on the rows of both sides, or `None` to leave the table out.
pub type Filter = Box<dyn Fn(&TableSchema) -> Option<String>>;

/// What to compare.
pub struct Pairing {
    pub hop: Hop,
    /// What the user calls its source and its target: servers, or shards.
    pub sides: [String; 2],
    pub filter: Option<Filter>,
}

/// Of one hop.
struct Check<'a> {
    config: &'a Config,
    pairing: &'a Pairing,
    hop: &'a Hop,
    settle: Settle<'a>,
    repairs: bool,
    as_json: bool,
    timeout: Duration,
    pairs: Vec<Pair>,
    /// Why the sync does not catch up, once that is known.
    obstacle: Option<Fault>,
    /// The last reason, for each table, why a row could not be repaired.
    unrepaired: BTreeMap<TableName, Fault>,
    tally: Tally,
}

impl CheckCommand {
    pub async fn run(self, config: &Config) -> Result<()> {
        if config.clusters.contains_key(&self.sync) {
            return Fault::combine(crate::reshard::standby_checks(config, &self.sync, self.treatment).await?);
        }
        let (mut problems, pairings) = (Vec::new(), pairings::of_sync(config, &self.sync).await?);
        let settle = |timeout| crate::commands::wait(config, &self.sync, timeout).boxed_local();
        for pairing in &pairings {
            problems.extend(compare(config, pairing, &settle, self.treatment, self.threads, self.timeout).await?);
        }
        Fault::combine(problems)
    }
}

/// Prints the rows that differ and a summary. Returns why the two sides do not pass, if they do not.
pub async fn compare<'a>(
    config: &'a Config,
    pairing: &'a Pairing,
    settle: Settle<'a>,
    Treatment { repairs, as_json }: Treatment,
    threads: u8,
    timeout: Duration,
) -> Result<Vec<Fault>> {
    let ((unrepaired, tally, pairs), hop) = (Default::default(), &pairing.hop);
    Check { config, pairing, hop, settle, repairs, as_json, timeout, pairs, obstacle: None, unrepaired, tally }
        .run(threads)
        .await
}

impl Check<'_> {
    async fn run(&mut self, threads: u8) -> Result<Vec<Fault>> {
        let (mut rows, mut faults) = self.compare(threads, |_| true).await?;
        // DDL that is on its way makes a table look missing or wrong.
        if !faults.is_empty() && self.tally.differing == 0 {
            self.settle().await;
            let again = self.compare(threads, |name| faults.contains_key(name)).await?;
            rows.extend(again.0);
            faults = again.1;
        }

        let (sync, [from, to]) = (&self.hop.sync, &self.pairing.sides);
        let Tally { differing, repaired, restless } = &self.tally;
        let notes = [
            (repaired, "repaired"),
            (restless, "changed too often to be compared"),
            (&faults.len(), "tables not compared"),
        ];
        let notes: String =
            notes.iter().filter(|(count, _)| **count > 0).map(|(count, note)| format!(", {count} {note}")).collect();
        let json = serde_json::json!({
            "from": from, "to": to, "tables": rows.len(), "rows": rows.values().sum::<u64>(), "differing": differing,
            "repaired": repaired, "rows_not_compared": restless, "tables_not_compared": faults.len(),
        });
        let (tables, rows) = (counted(rows.len(), "table"), counted(rows.values().sum::<u64>(), "row"));
        let verb = if *differing == 1 { "differs" } else { "differ" };
        let text = format!("`{from}` and `{to}`: {rows} in {tables}, {differing} {verb}{notes}");
        print_line(if self.as_json { json.to_string() } else { text })?;

        let mut problems: Vec<_> = faults.into_iter().map(|(name, fault)| fault.about(name)).collect();
        if *differing > 0 {
            let error = format!("{} {verb} between `{from}` and `{to}`", counted(*differing, "row"));
            problems.extend(std::mem::take(&mut self.unrepaired).into_iter().map(|(name, fault)| fault.about(name)));
            problems.push(match self.obstacle.take() {
                Some(fault) => Fault::stop(format!("{error}, or are yet to be synced: {}", fault.error), fault.fix),
                None if self.repairs => Fault::stop(
                    error,
                    format!("repair again, or copy their tables with `otter recopy {sync} --tables`"),
                ),
                None => Fault::stop(error, format!("run `otter check {sync} --repair`")),
            });
        } else if *restless > 0 {
            problems.extend(self.obstacle.take());
        }
        Ok(problems)
    }

    /// Returns how many rows each table has, and why some could not be compared.
    async fn compare(
        &mut self,
        threads: u8,
        is_wanted: impl Fn(&TableName) -> bool,
    ) -> Result<(BTreeMap<TableName, u64>, BTreeMap<TableName, Fault>)> {
        let (from, to) = (&self.config.server(&self.hop.from)?.urls, &self.config.server(&self.hop.to)?.urls);
        let connect = |_| async move {
            let (source, target) = tokio::try_join!(connect_to_primary(from), connect_to_primary(to))?;
            Ok::<_, Fault>(Pair { source, remote: Some(target) })
        };
        self.pairs = try_join_all((0..threads).map(connect)).await?;
        let mut tables = tables::list(&mut self.pairs[0].source, self.config, self.hop).await?;
        tables.retain(|(name, _)| is_wanted(name));
        let mut scan = Scan::new(self.config, self.pairing, tables);
        while !scan.is_done() {
            scan.advance(&mut self.pairs).await;
            self.try_suspects(std::mem::take(&mut scan.suspects).into_values().collect()).await?;
        }
        Ok((scan.rows, scan.faults))
    }

    /// A sync that does not catch up is not waited for again. Its rows are then named as they stand.
    async fn settle(&mut self) {
        if self.obstacle.is_some() {
            return;
        }
        let mut wait = (self.settle)(self.timeout);
        let outcome = match tokio::time::timeout(SILENT_WAIT_MAX, &mut wait).await {
            Ok(outcome) => outcome,
            Err(_) => {
                tracing::warn!("waiting for the sync to catch up; see `otter status` if it is paused or stopped");
                wait.await
            }
        };
        self.obstacle = outcome.err();
    }
}
