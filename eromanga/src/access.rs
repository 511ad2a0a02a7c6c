//! Tokens, and what each may do.

use std::sync::Arc;

use cdc_config::Secret;
use subtle::ConstantTimeEq;

use crate::subscription::Stored;

pub struct Access(Vec<(Secret, Arc<Grant>)>);

#[derive(Default)]
pub struct Grant {
    /// `None` for an admin.
    pub name: Option<String>,
    pub monitors: bool,
    is_otter: bool,
    publish: Vec<String>,
    subscribe: Vec<String>,
}

impl Access {
    pub fn new(config: &cdc_config::Broker) -> Self {
        let listed = config.tokens.iter().map(|(name, token)| {
            let (publish, subscribe) = (token.publish.clone(), token.subscribe.clone());
            (
                token.token.clone(),
                Arc::new(Grant {
                    name: (!token.admin).then(|| name.clone()),
                    monitors: token.monitor,
                    is_otter: token.otter,
                    publish,
                    subscribe,
                }),
            )
        });
        // The first match counts, so `token` is an admin's only if it is not listed.
        Self(listed.chain(config.token.clone().map(|token| (token, Arc::default()))).collect())
    }

    pub fn has_tokens(&self) -> bool {
        !self.0.is_empty()
    }

    /// The grant of the token that `derive` turns into `proof`. Without tokens, everyone is an admin.
    pub fn grant(&self, proof: &[u8], derive: impl Fn(&[u8]) -> Vec<u8>) -> Option<Arc<Grant>> {
        let is_proven = |token: &Secret| bool::from(derive(token.expose().as_bytes()).ct_eq(proof));
        let found = self.0.iter().find(|(token, _)| is_proven(token)).map(|(_, grant)| grant.clone());
        found.or_else(|| (!self.has_tokens()).then(Arc::default))
    }
}

impl Grant {
    pub fn is_admin(&self) -> bool {
        self.name.is_none()
    }

    pub fn speaks_as_otter(&self) -> bool {
        self.is_admin() || self.is_otter
    }

    pub fn may_publish(&self, topic: &str) -> bool {
        self.covers(&self.publish, topic)
    }

    pub fn may_subscribe(&self, topic: &str) -> bool {
        self.covers(&self.subscribe, topic)
    }

    pub fn may_see(&self, topic: &str) -> bool {
        self.may_subscribe(topic) || self.may_publish(topic)
    }

    /// A subscriber cannot read or move what another has created.
    pub fn may_use(&self, stored: &Stored) -> bool {
        self.may_subscribe(&stored.definition.topic)
            && (self.is_admin() || stored.creator.is_none() || stored.creator == self.name)
    }

    /// What an admin has set up, a subscriber can only read.
    pub fn may_change(&self, stored: &Stored) -> bool {
        self.is_admin() || (self.may_use(stored) && stored.creator == self.name && stored.definition.push.is_none())
    }

    fn covers(&self, topics: &[String], topic: &str) -> bool {
        self.is_admin() || topics.iter().any(|listed| listed == "*" || listed == topic)
    }
}
