//! An error as the user sees it: what happened, and how to go on.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// Who can end a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    /// Time may: connect again and go on from the last durable position.
    Retry,
    /// Going on could lose or spoil data, so a person must act.
    Stop,
    /// The command, the configuration or a server's settings are wrong.
    Reconfigure,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub recovery: Recovery,
    pub error: String,
    pub fix: String,
}

impl Fault {
    pub fn retry(error: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { recovery: Recovery::Retry, error: error.into(), fix: fix.into() }
    }

    pub fn stop(error: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { recovery: Recovery::Stop, ..Self::retry(error, fix) }
    }

    pub fn reconfigure(error: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { recovery: Recovery::Reconfigure, ..Self::retry(error, fix) }
    }

    /// Says what the fault happened to.
    #[must_use]
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self { error: format!("{subject}: {}", self.error), ..self }
    }

    /// Several problems as one fault, so that a user learns of them all in one run. The last one sets the recovery.
    pub fn combine(problems: Vec<Self>) -> Result<()> {
        let combined =
            problems.into_iter().reduce(|all, next| Self { error: format!("{all}\n{}", next.error), ..next });
        combined.map_or(Ok(()), Err)
    }

    /// Why none of a server's candidates will do. It is worth a retry if any of them may yet come back.
    pub fn of_candidates(mut faults: Vec<Self>) -> Self {
        faults.sort_by_key(|fault| fault.recovery == Recovery::Retry);
        Self::combine(faults).expect_err("a server has at least one URL")
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  fix: {}", self.error, self.fix)
    }
}

impl std::error::Error for Fault {}
