//! Moves a cluster to other shards while clients write.
//!
//! At no moment do two shards take writes to one key. The servers enforce that themselves ([`guards`]), so it holds for
//! a client with any map, and whenever otter dies:
//!
//! 1. Guards go on every shard. The rows that move are copied and followed, by a sync's hops or by a standby's own
//!    replication ([`carriers`]), and verified.
//! 2. Each giver's writers are held, and all that they wrote is applied. If otter dies here, they simply go on.
//! 3. Each giver commits its release. From then on nobody takes the keys that it gives.
//! 4. Once all have, each new shard commits its grant, and the map is published ([`switch`]).
//!
//! What has been released and granted is read from the servers, under the locks that wait for any commit of an earlier
//! run. So running again always completes the job, and it can be cancelled until the last release.

mod carriers;
mod ending;
mod guards;
mod hook;
mod job;
mod numbering;
mod promote;
mod replication;
mod run;
mod runner;
mod schema;
mod standbys;
mod status;
mod survey;
mod switch;

use cdc_change::TableName;
use cdc_config::{Cluster, Config, Hop};
use cdc_mysql::{Connection, list_tables};
use cdc_program::{Fault, Result, until_signal};
use cdc_shard::Shard;
use clap::{Args, Subcommand};
pub use run::release;
pub use standbys::{standby_checks, standby_watch};

use crate::{job::Limits, target};

#[derive(Subcommand)]
pub enum Command {
    /// Copy, chase, verify and switch; run it again to resume
    Run(Order),
    /// Show the map, and how far a job is
    Status {
        cluster: String,
        #[arg(long)]
        json: bool,
    },
    /// Switch a job that was started with --hold
    Switch {
        cluster: String,
        #[command(flatten)]
        manner: Manner,
    },
    /// End a job before its switch, and remove what it has copied
    Cancel { cluster: String },
    /// Delete the rows that have moved from their old shards, and remove the guards
    Finish {
        cluster: String,
        /// Go on refusing writes to keys that a shard does not own
        #[arg(long)]
        keep_guards: bool,
        #[command(flatten)]
        limits: Limits,
    },
    /// Give every shard a new standby, which `otter run` then keeps
    Seed {
        cluster: String,
        /// One for each shard, in the map's order
        #[arg(long, value_name = "SHARDS", value_delimiter = ',', required = true)]
        standbys: Vec<Shard>,
    },
    /// Put the standby of a dead shard in its place
    Promote {
        cluster: String,
        shard: Shard,
        /// Your word that a server which does not answer at all cannot take writes
        #[arg(long)]
        machine_is_off: bool,
    },
}

#[derive(Args)]
pub struct Order {
    cluster: String,
    /// The new list of shards, such as s0,s1,s2,s3/app_3
    #[arg(long, value_name = "SHARDS", value_delimiter = ',', required_unless_present = "double")]
    to: Vec<Shard>,
    /// Make each shard's standby a shard of its own, and copy nothing
    #[arg(long, conflicts_with = "to")]
    double: bool,
    /// With --double: trust the standbys, as `otter check CLUSTER` has just compared them
    #[arg(long, conflicts_with = "to")]
    no_verify: bool,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Stay caught up until `otter reshard switch`
    #[arg(long)]
    hold: bool,
    #[command(flatten)]
    manner: Manner,
}

#[derive(Args)]
pub struct Manner {
    /// A shell command to run after the switch, with the new map as JSON on its standard input
    #[arg(long, value_name = "COMMAND")]
    on_switch: Option<String>,
    #[command(flatten)]
    limits: Limits,
}

/// A cluster by its name.
#[derive(Clone, Copy)]
struct Subject<'a> {
    config: &'a Config,
    name: &'a str,
    cluster: &'a Cluster,
}

impl<'a> Subject<'a> {
    fn new(config: &'a Config, name: &'a str) -> Result<Self> {
        Ok(Self { config, name, cluster: config.cluster(name)? })
    }

    /// Its writes pass the guards.
    async fn connect(&self, shard: &Shard) -> Result<Connection> {
        let connect = async { target::connect_to_primary(&self.config.server(&shard.server)?.urls).await };
        let mut connection = connect.await.map_err(|fault| fault.about(format_args!("shard `{shard}`")))?;
        connection.execute(format!("SET wait_timeout = {}", crate::job::IDLE_SECONDS_MAX)).await?;
        Ok(connection)
    }

    async fn tables(&self, connection: &mut Connection, shard: &Shard) -> Result<Vec<TableName>> {
        let patterns = self.cluster.tables_of(shard);
        list_tables(connection, |name| patterns.covers(name)).await
    }

    /// Refuses a shard whose topic lacks some of what is to be copied from it.
    fn check_whole_topic(&self, shard: &Shard) -> Result<()> {
        self.config.check_captured(self.cluster, std::slice::from_ref(shard))?;
        let (tables, excluded) = (self.cluster.tables_of(shard), &self.config.server(&shard.server)?.exclude_columns);
        let Some((pattern, column)) =
            excluded.iter().find(|(pattern, _)| tables.0.iter().any(|own| own.overlaps(pattern)))
        else {
            return Ok(());
        };
        let error =
            format!("`{pattern}.{column}` is excluded from the topic of `{}`, so a copy would lack it", shard.server);
        Err(Fault::reconfigure(error, "take it out of `exclude_columns`, and restart erosa"))
    }

    /// The syncs that keep the cluster as a view. They copy it anew for a new map, so its reshard moves no row.
    fn feeders(&self) -> Vec<Hop> {
        self.config.all_hops().filter(|hop| hop.to == self.name).collect()
    }

    fn link(&self) -> String {
        cdc_shard::housekeeping_link(self.name)
    }

    fn has_stream(&self) -> bool {
        self.config.has_stream(self.name)
    }
}

fn list(shards: &[Shard]) -> String {
    shards.iter().map(Shard::to_string).collect::<Vec<_>>().join(",")
}

impl Command {
    pub async fn run(self, config: &Config) -> Result<()> {
        let subject = |name| Subject::new(config, name);
        let work = async {
            match &self {
                Self::Run(order) => run::start(subject(&order.cluster)?, order).await,
                Self::Status { cluster, json } => status::print_status(subject(cluster)?, *json).await,
                Self::Switch { cluster, manner } => run::order_switch(subject(cluster)?, manner).await,
                Self::Cancel { cluster } => ending::cancel(subject(cluster)?).await,
                Self::Finish { cluster, keep_guards, limits } => {
                    ending::finish(subject(cluster)?, *keep_guards, limits).await
                }
                Self::Seed { cluster, standbys } => standbys::seed(subject(cluster)?, standbys).await,
                Self::Promote { cluster, shard, machine_is_off } => {
                    promote::promote(subject(cluster)?, shard, *machine_is_off).await
                }
            }
        };
        let mut outcome = Err(Fault::stop("it was interrupted", "run the same command again to go on"));
        let complete = async {
            outcome = work.await;
            Ok(())
        };
        until_signal(complete).await.and(outcome)
    }
}
