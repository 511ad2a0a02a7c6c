//! `otter route`. The router itself is a crate of its own.

use cdc_config::Config;
use cdc_program::{Result, until_signal};

use crate::reshard::standby_watch;

#[derive(clap::Args)]
pub struct RouteCommand {
    cluster: String,
    /// Where clients connect
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7406")]
    listen: String,
    #[command(flatten)]
    metrics: cdc_monitor::MetricsOption,
}

impl RouteCommand {
    pub async fn run(self, config: &Config) -> Result<()> {
        let standbys = standby_watch(config, &self.cluster)?;
        self.metrics.serve().await?;
        until_signal(otter_route::serve(config, &self.cluster, &self.listen, &standbys)).await
    }
}
