//! What the running otter has told the brokers about a sync.

use cdc_change::Patterns;
use cdc_config::{Config, Hop};
use cdc_link::{BrokerClient, State, SubscriptionStatus};
use cdc_program::{Fault, Result, print_line};
use serde::Serialize;

use crate::{counted, subscription_name, sync::hops};

#[derive(Clone, Serialize)]
pub struct Summary {
    sync: String,
    #[serde(flatten)]
    ends: Option<Ends>,
    pub state: State,
    /// In the topic and not yet applied.
    events_behind: Option<u64>,
    lag_seconds: Option<f64>,
    tables_left: Option<usize>,
    pub fault: Option<Fault>,
    /// Why the topic itself may be behind the source.
    pub capture_fault: Option<Fault>,
    /// Of a sync of several sites, or to several shards.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    links: Vec<Summary>,
}

#[derive(Clone, Serialize)]
struct Ends {
    from: String,
    to: String,
}

pub async fn of_hop(config: &Config, hop: &Hop) -> Result<Option<SubscriptionStatus>> {
    BrokerClient::new(config, &hop.from).subscription(&subscription_name(&hop.name), None).await
}

/// An erosa that has not read the configuration since it changed may lack some of the sync's tables.
pub fn outdated_capture(config: &Config, hop: &Hop, status: &SubscriptionStatus) -> Option<Fault> {
    let captured = config.servers.get(&hop.from)?.capture.0.iter();
    let needed = captured.filter(|pattern| hop.tables.0.iter().any(|tables| tables.overlaps(pattern)));
    let needed = Patterns(needed.cloned().collect());
    let lacking = cdc_config::uncovered(&needed, status.topic.tables.as_ref()?)?;
    Some(Fault::retry(format!("the running erosa does not capture `{lacking}`"), "restart `erosa run`"))
}

impl Summary {
    pub fn new(config: &Config, hop: &Hop, status: Option<&SubscriptionStatus>) -> Self {
        let (state, fault) = status.map_or((State::NotRunning, None), SubscriptionStatus::state);
        let tables_left = status.and_then(SubscriptionStatus::tables_left);
        Self {
            sync: hop.sync.clone(),
            ends: (hop.name != hop.sync).then(|| Ends { from: hop.from.clone(), to: hop.to.clone() }),
            links: Vec::new(),
            state,
            events_behind: status.map(|status| status.lag_events),
            // A target that lacks rows is not just behind.
            lag_seconds: status.and_then(|status| status.lag_seconds).filter(|_| tables_left.is_none()),
            tables_left,
            fault,
            capture_fault: status.and_then(|status| status.topic.obstacle().or(outdated_capture(config, hop, status))),
        }
    }

    /// The worst state, and the whole backlog.
    fn of_links(links: Vec<Self>) -> Self {
        let worst = links.iter().max_by_key(|link| link.state).expect("a sync has links").clone();
        Self {
            ends: None,
            events_behind: links.iter().map(|link| link.events_behind).sum(),
            lag_seconds: links.iter().try_fold(0.0, |most, link| link.lag_seconds.map(|lag| lag.max(most))),
            capture_fault: links.iter().find_map(|link| link.capture_fault.clone()),
            links,
            ..worst
        }
    }

    fn text(&self) -> String {
        let details: Vec<_> = match self.links.is_empty() {
            true => self.fault.iter().chain(&self.capture_fault).map(Fault::to_string).collect(),
            false => self.links.iter().map(|link| link.text().replace('\n', "\n  ")).collect(),
        };
        let subject = self.ends.as_ref().map_or(self.sync.clone(), |Ends { from, to }| format!("{from} to {to}"));
        details.iter().fold(format!("{subject}: {}", self.line()), |text, detail| format!("{text}\n  {detail}"))
    }

    fn line(&self) -> String {
        let behind =
            self.events_behind.map(|events| format!(", {} behind", counted(events, "event"))).unwrap_or_default();
        let lag = self.lag_seconds.map(|seconds| format!(", lag {seconds:.1} s")).unwrap_or_default();
        match self.state {
            State::NotRunning => format!("not running{behind}{lag}"),
            State::Copying => {
                format!("copying, {} left", counted(self.tables_left.unwrap_or_default(), "table"))
            }
            State::Following => format!("following{behind}{lag}"),
            State::Retrying => format!("connecting{behind}{lag}"),
            State::Paused => format!("paused{behind}{lag}"),
            State::Stopped => format!("stopped{behind}{lag}"),
        }
    }

    pub fn obstacle(self) -> Fault {
        let fix = match self.state {
            State::NotRunning => "start `otter run`".to_owned(),
            State::Paused => format!("run `otter resume {}`", self.sync),
            _ => "wait longer, with a larger --timeout".to_owned(),
        };
        let plain = Fault::retry(format!("it is {}", self.line()), fix);
        self.fault.or(self.capture_fault).unwrap_or(plain)
    }
}

pub async fn status(config: &Config, syncs: &[String], as_json: bool) -> Result<()> {
    for sync in syncs {
        let (hops, mut links) = (hops(config, sync).await?, Vec::new());
        for hop in &hops {
            let summary = match of_hop(config, hop).await {
                Ok(status) => Summary::new(config, hop, status.as_ref()),
                // What is known of the other links matters most when a site is cut off.
                Err(fault) if hops.len() > 1 => Summary { fault: Some(fault), ..Summary::new(config, hop, None) },
                Err(fault) => return Err(fault),
            };
            links.push(summary);
        }
        let summary = match links.len() {
            0 => continue,
            1 if hops[0].name == *sync => links.remove(0),
            _ => Summary::of_links(links),
        };
        let text = if as_json { serde_json::to_string(&summary).expect("it is plain data") } else { summary.text() };
        print_line(text)?;
    }
    Ok(())
}
