//! Which shards the stream reads, as the notes of each reshard have it at the places that are read.

use cdc_change::Cursor;
use cdc_config::Config;
use cdc_link::BrokerClient;
use cdc_program::{Fault, Result};
use cdc_shard::{Handover, Place, Shard, ShardMap};
use serde::{Deserialize, Serialize};

use super::input::{Beginning, Input};

#[derive(Serialize, Deserialize)]
pub struct Roster {
    /// Of the map whose shards these are.
    pub version: u64,
    pub members: Vec<Member>,
    /// For the servers of a map that is to come, a place before their grants.
    starts: Vec<(String, Cursor)>,
    /// Their subscriptions are yet to be deleted.
    pub departed: Vec<Shard>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub shard: Shard,
    /// All before it is published or left out. `None` is the beginning of its server's topic.
    pub cursor: Option<Cursor>,
    pub standing: Standing,
    /// The tables that are everywhere come from this one.
    pub gives_copies: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    Owning,
    /// It has released its keys in this job, and other givers are yet to.
    Released {
        job: u64,
        leaves: bool,
    },
    /// It is in the old map and in the new, and its grant lies ahead.
    Taking,
    /// It is new, and its grant lies ahead.
    Joining,
}

pub enum Heeded {
    Passed,
    /// These givers must be read past their releases first.
    Awaits(Vec<Shard>),
    /// The members are others now. The note is to be read again.
    Switched,
}

impl Member {
    /// Whether what its topic holds here are the cluster's changes.
    pub fn counts(&self) -> bool {
        self.standing != Standing::Joining && !self.has_left()
    }

    pub fn has_left(&self) -> bool {
        matches!(self.standing, Standing::Released { leaves: true, .. })
    }

    fn has_released(&self, in_job: u64) -> bool {
        matches!(self.standing, Standing::Released { job, .. } if job == in_job)
    }
}

/// The present map, from the ends of its shards' topics.
pub async fn at_the_ends(config: &Config, cluster: &str) -> Result<Roster> {
    let broker = BrokerClient::new(config, cluster);
    let record = broker.cluster(None).await?;
    let mut roster = Roster::new(&record.map);
    for member in &mut roster.members {
        // What a new shard wrote before its grant may not have been captured yet.
        BrokerClient::new(config, &member.shard.server).barrier(fastrand::u64(..)).await?;
        member.cursor = Some(Input::open(config, cluster, &member.shard, Beginning::End).await?.1);
    }
    // In a switch, some notes could be behind these places and others ahead.
    let records = [broker.cluster(None).await?, record];
    let is_switching = |job: &serde_json::Value| job["phase"] == "switching";
    if records[0].map != records[1].map || records.iter().any(|record| record.job.as_ref().is_some_and(is_switching)) {
        return Err(Fault::retry("a reshard is switching", format!("let `otter reshard run {cluster}` end")));
    }
    Ok(roster)
}

impl Roster {
    pub fn new(map: &ShardMap) -> Self {
        let member = |(index, shard): (usize, &Shard)| Member {
            shard: shard.clone(),
            cursor: None,
            standing: Standing::Owning,
            gives_copies: index == 0,
        };
        let members = map.shards.iter().enumerate().map(member).collect();
        Self { version: map.version, members, starts: Vec::new(), departed: Vec::new() }
    }

    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.members.iter().map(|member| &member.shard)
    }

    pub fn place(&self, index: usize) -> Place {
        Place { count: self.members.len() as u32, index: index as u32 }
    }

    /// Whether no switch is under way at the places that are read.
    pub fn is_settled(&self) -> bool {
        self.members.iter().all(|member| member.standing == Standing::Owning)
    }

    pub fn replace(&mut self, new: Self) {
        let Self { members, mut departed, .. } = std::mem::replace(self, new);
        departed.extend(members.into_iter().map(|member| member.shard));
        departed.retain(|shard| self.shards().all(|member| member != shard));
        self.departed = departed;
    }

    /// A topic also holds the notes of other shards: of its server's other databases, and on a standby of its primary.
    pub fn heed(&mut self, index: usize, note: Handover) -> Heeded {
        let member = &mut self.members[index];
        match note {
            Handover::Released { job, shard, map, starts } if shard == member.shard && map.version > self.version => {
                member.standing = Standing::Released { job, leaves: !map.shards.contains(&shard) };
                member.gives_copies &= map.shards.first() == Some(&shard);
                self.starts = starts;
                // Otherwise some member stays, and its grant says who the givers are.
                if self.members.iter().all(|member| member.has_released(job)) {
                    return self.switch(&map);
                }
            }
            Handover::Granted { job, shard, mut givers, map }
                if shard == member.shard && map.version > self.version =>
            {
                givers
                    .retain(|giver| !self.members.iter().any(|other| other.shard == *giver && other.has_released(job)));
                return if givers.is_empty() { self.switch(&map) } else { Heeded::Awaits(givers) };
            }
            Handover::Granted { shard, map, .. } if shard == member.shard && map.version == self.version => {
                if matches!(member.standing, Standing::Taking | Standing::Joining) {
                    (member.standing, member.gives_copies) = (Standing::Owning, index == 0);
                }
            }
            Handover::Cancelled { job, shard } if shard == member.shard && member.has_released(job) => {
                (member.standing, member.gives_copies) = (Standing::Owning, index == 0);
            }
            _ => {}
        }
        Heeded::Passed
    }

    fn switch(&mut self, map: &ShardMap) -> Heeded {
        let mut new = Self::new(map);
        for member in &mut new.members {
            let start = self.starts.iter().find(|(server, _)| *server == member.shard.server);
            *member = match self.members.iter().find(|old| old.shard == member.shard) {
                Some(old) => Member { standing: Standing::Taking, ..old.clone() },
                None => Member {
                    shard: member.shard.clone(),
                    cursor: start.map(|(_, cursor)| *cursor),
                    standing: Standing::Joining,
                    gives_copies: false,
                },
            };
        }
        self.replace(new);
        Heeded::Switched
    }
}
