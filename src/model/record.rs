//! What is remembered about an Asset across restarts. These types are the stored format.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::{Asset, Finding, Name, Trouble, Verdict, VersionReading, between, text::some_of};

/// A generation for each upstream, sorted by name.
pub type Generations = Arc<[(Name, u64)]>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// Raised by each change.
    pub generation: u64,
    /// How many generations the next change passes by.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped: u64,
    /// The definition that it was built from, for an Asset that has one.
    pub definition: Option<String>,
    /// The Asset owes a sync while this is behind its upstreams' generations.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub built_from: Generations,
    /// The `onDrift` entry whose sync was cut off, and is owed whatever the upstreams did.
    pub unfinished: Option<usize>,
    /// Where the change that raised `generation` began.
    pub last_change: Option<Arc<Origin>>,
    pub changed_at: Option<Timestamp>,
    /// What will be a change once the checks pass, unless the version turns out the same.
    pub pending: Option<Arc<Origin>>,
    /// The data has changed whatever the version says: someone said so, or it was first read too late.
    #[serde(skip_serializing_if = "is_default")]
    pub declared: bool,

    /// Of the conditions that `readings` belong to.
    pub fingerprint: u64,
    /// One for each condition, or none before the first evaluation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub readings: Vec<Reading>,
    pub version: Option<Box<VersionReading>>,
    pub version_error: Option<String>,
    /// When the verdict last changed.
    pub since: Option<Timestamp>,

    pub running: Option<Box<Run>>,
    /// A sync that has ended and that no evaluation has judged yet.
    pub unjudged: Option<Box<Run>>,
    pub last_sync: Option<Arc<SyncSummary>>,
    /// A running mean of the successful syncs' durations.
    pub typical_millis: Option<u64>,

    /// Failed syncs in a row.
    #[serde(skip_serializing_if = "is_default")]
    pub failures: u32,
    /// Failed or futile syncs in a row, which set the cooldown's length.
    #[serde(skip_serializing_if = "is_default")]
    pub setbacks: u32,
    pub cooldown_until: Option<Timestamp>,
    pub suspension: Option<Box<Suspension>>,
}

impl Record {
    pub fn trouble(&self, asset: &Asset) -> Option<Trouble> {
        asset.trouble(|at| self.readings.get(at).map_or(Verdict::Ready, |reading| reading.finding.state))
    }

    /// `None` before the first evaluation.
    pub fn verdict(&self, asset: &Asset) -> Option<Verdict> {
        if self.readings.len() != asset.conditions.len() {
            None
        } else if let Some(trouble) = self.trouble(asset) {
            Some(trouble.verdict)
        } else if self.version_error.is_some() {
            Some(Verdict::Error)
        } else {
            (asset.version.is_none() || self.version.is_some()).then_some(Verdict::Ready)
        }
    }

    /// Whether it has drifted, and no sync will start for that by itself.
    pub fn needs_a_person(&self, asset: &Asset) -> bool {
        let drift = self.trouble(asset).filter(|trouble| trouble.verdict == Verdict::Drifted);
        drift.is_some_and(|drift| !asset.auto_sync || asset.on_drift[drift.entry].sync.is_none())
    }

    /// Why the verdict is not Ready.
    pub fn reason(&self, asset: &Asset) -> Option<String> {
        match self.trouble(asset) {
            Some(Trouble { condition, .. }) => {
                let reason = self.readings[condition].finding.reason.as_deref().unwrap_or_default();
                Some(format!("{}: {reason}", asset.conditions[condition].name))
            }
            None => self.version_error.as_ref().map(|error| format!("version: {error}")),
        }
    }

    pub fn next_generation(&self) -> u64 {
        self.generation + self.skipped + 1
    }

    /// Whether a guardrail holds anything against it.
    pub fn has_setbacks(&self) -> bool {
        self.failures > 0 || self.setbacks > 0 || self.cooldown_until.is_some() || self.suspension.is_some()
    }

    /// The last sync, and the one that is running.
    pub fn syncs_mut(&mut self) -> impl Iterator<Item = &mut SyncSummary> {
        self.last_sync.iter_mut().chain(self.running.as_mut().map(|run| &mut run.summary)).map(Arc::make_mut)
    }

    /// The sync that is running, or else the last one.
    pub fn latest_sync(&self) -> Option<&Arc<SyncSummary>> {
        self.running.as_ref().map(|run| &run.summary).or(self.last_sync.as_ref())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub finding: Finding,
    pub at: Timestamp,
}

/// Where and how a change began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub asset: Name,
    pub how: Beginning,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Beginning {
    /// The condition that drifted.
    Drift(Arc<str>),
    Version,
    Declared,
    ByHand,
    Rerun,
    Edited,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let asset = &self.asset;
        match &self.how {
            Beginning::Drift(condition) => write!(f, "{asset} drifted on `{condition}`"),
            Beginning::Version => write!(f, "{asset} got a new version"),
            Beginning::Declared => write!(f, "{asset} was declared changed"),
            Beginning::ByHand => write!(f, "{asset} was synced by hand"),
            Beginning::Edited => write!(f, "{asset} got a new definition"),
            Beginning::Rerun => write!(f, "{asset} ran an interrupted sync again"),
        }
    }
}

/// Why a sync ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Drift {
        condition: Arc<str>,
        reason: String,
    },
    Upstream {
        changed: Vec<Name>,
        origin: Option<Arc<Origin>>,
    },
    Interrupted,
    ByHand,
    /// Its definition is not the one that it was built from.
    Edited,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drift { condition, reason } => write!(f, "`{condition}` drifted ({reason})"),
            Self::Upstream { changed, origin } => {
                write!(f, "{} changed", some_of(changed))?;
                origin.iter().try_for_each(|origin| write!(f, " (origin: {origin})"))
            }
            Self::Interrupted => f.write_str("an earlier sync was interrupted"),
            Self::Edited => f.write_str("it has not been built from its present definition"),
            Self::ByHand => f.write_str("it was asked for by hand"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Succeeded,
    Failed(String),
    TimedOut(String),
    /// Cut off by a crash or a shutdown: neither success nor failure.
    Interrupted,
}

impl Outcome {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed(_) => "failed",
            Self::TimedOut(_) => "timed out",
            Self::Interrupted => "interrupted",
        }
    }

    pub fn failure(&self) -> Option<&str> {
        match self {
            Self::Failed(reason) | Self::TimedOut(reason) => Some(reason),
            Self::Succeeded | Self::Interrupted => None,
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyncSummary {
    pub id: Uuid,
    pub sync: Name,
    pub cause: Cause,
    pub started: Timestamp,
    /// `None` while it runs, as is `outcome`.
    pub ended: Option<Timestamp>,
    pub outcome: Option<Outcome>,
}

impl SyncSummary {
    pub fn duration(&self) -> Option<Duration> {
        self.ended.map(|ended| between(self.started, ended))
    }
}

/// What is needed to settle and judge a sync, whichever Controller sees it end.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub summary: Arc<SyncSummary>,
    /// What the Asset will have been built from. `None` for a sync that pays nothing.
    pub pays: Option<Generations>,
    pub definition: Option<String>,
    /// `None` if the conditions were edited meanwhile.
    pub entry: Option<usize>,
    /// The conditions that it must not break.
    pub ready_before: Vec<usize>,
    /// Of the request, for a sync by hand.
    pub ticket: Option<u64>,
    pub jobs: Option<Box<JobSites>>,
}

/// Where a sync's Jobs are, whatever the project or the machine's defaults say by the time they are looked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSites {
    pub namespaces: Vec<String>,
    /// This long after the sync's start, none is left.
    pub life: Duration,
}

/// A guardrail's suspension. A person's is a [`Halt`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspension {
    pub guardrail: Guardrail,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Guardrail {
    Failures(u32),
    /// The condition that a sync broke.
    Harm(Arc<str>),
}

impl fmt::Display for Guardrail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failures(1) => f.write_str("its sync failed"),
            Self::Failures(times) => write!(f, "its sync failed {times} times in a row"),
            Self::Harm(condition) => write!(f, "its sync broke `{condition}`, which was Ready before"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    pub reason: Option<String>,
    pub at: Timestamp,
}
