//! Transitions of an Asset, for the log and the history. A poll that finds nothing new makes none.

use std::{fmt, sync::Arc, time::Duration};

use uuid::Uuid;

use super::{Guardrail, Origin, Outcome, Record, SyncSummary, Verdict, roughly};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Verdict {
        from: Option<Verdict>,
        to: Verdict,
        reason: Option<String>,
    },
    /// A `severity: warn` condition began to fail, or (with no reason) passes again.
    Warning {
        condition: Arc<str>,
        reason: Option<String>,
    },
    Changed {
        origin: Arc<Origin>,
        downstreams: usize,
    },
    /// The version came out the same, so the wave stops here.
    CutOff,
    SyncStarted(Arc<SyncSummary>),
    SyncEnded(Arc<SyncSummary>),
    /// A halt or a shutdown came before its first step, or its batch passed it over.
    SyncCalledOff(Uuid),
    /// The first evaluation after a sync has finished.
    Judged(Arc<SyncSummary>),
    Cooldown {
        length: Duration,
        futile: bool,
    },
    Suspended(Guardrail),
    Lifted,
    /// It has drifted, and no sync will start for that by itself.
    NeedsRepair(String),
    /// What its sync has long been waiting for, or `None` when that is over.
    LockWait(Option<String>),
    /// Why the component that is named after it gave up, or `None` when it is back.
    GaveUp(Option<String>),
    /// This replica now holds it, as another left it.
    TakenOver(Arc<Record>),
}

impl Event {
    /// A name that programs can rely on.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Verdict { .. } => "verdict",
            Self::Warning { .. } => "warning",
            Self::Changed { .. } => "changed",
            Self::CutOff => "cutOff",
            Self::SyncStarted(_) => "syncStarted",
            Self::SyncEnded(_) => "syncEnded",
            Self::SyncCalledOff(_) => "syncCalledOff",
            Self::Judged(_) => "judged",
            Self::Cooldown { .. } => "cooldown",
            Self::Suspended(_) => "suspended",
            Self::Lifted => "lifted",
            Self::NeedsRepair(_) => "needsRepair",
            Self::LockWait(_) => "lockWait",
            Self::GaveUp(_) => "gaveUp",
            Self::TakenOver(_) => "takenOver",
        }
    }

    /// Whether it needs a person's attention.
    pub fn is_trouble(&self) -> bool {
        match self {
            Self::Verdict { to, .. } => *to == Verdict::Error,
            Self::Warning { reason, .. } | Self::LockWait(reason) | Self::GaveUp(reason) => reason.is_some(),
            Self::SyncEnded(sync) => sync.outcome != Some(Outcome::Succeeded),
            Self::Cooldown { .. } | Self::Suspended(_) | Self::NeedsRepair(_) => true,
            _ => false,
        }
    }

    /// Whether it only repeats what the lines around it say.
    pub fn is_detail(&self) -> bool {
        matches!(
            self,
            Self::Judged(_) | Self::TakenOver(_) | Self::LockWait(None) | Self::Changed { downstreams: 0, .. }
        )
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Verdict { from, to, reason } => {
                from.iter().try_for_each(|from| write!(f, "{from} -> "))?;
                write!(f, "{to}")?;
                reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
            }
            Self::Warning { condition, reason: Some(reason) } => write!(f, "warning: {condition}: {reason}"),
            Self::Warning { condition, reason: None } => write!(f, "the warning on `{condition}` has cleared"),
            Self::Changed { origin, downstreams } => {
                write!(f, "changed, passing it to {} ({origin})", super::text::count(*downstreams, "downstream"))
            }
            Self::CutOff => f.write_str("same version as before, nothing to pass on"),
            Self::SyncStarted(sync) => write!(f, "sync `{}` started because {}", sync.sync, sync.cause),
            Self::SyncEnded(sync) => {
                let took = roughly(sync.duration().unwrap_or_default());
                match &sync.outcome {
                    Some(Outcome::Succeeded) => write!(f, "sync `{}` succeeded in {took}", sync.sync),
                    Some(outcome @ (Outcome::Failed(reason) | Outcome::TimedOut(reason))) => {
                        write!(f, "sync `{}` {} after {took}: {reason}", sync.sync, outcome.word())
                    }
                    Some(Outcome::Interrupted) | None => {
                        write!(f, "sync `{}` was interrupted and stays owed", sync.sync)
                    }
                }
            }
            Self::SyncCalledOff(_) => f.write_str("sync called off before it did anything"),
            Self::Judged(_) => f.write_str("evaluated after its sync"),
            Self::Cooldown { length, futile: true } => {
                write!(f, "still Drifted after its sync, cooling down for {}", roughly(*length))
            }
            Self::Cooldown { length, futile: false } => write!(f, "cooling down for {}", roughly(*length)),
            Self::Suspended(guardrail) => write!(f, "suspended: {guardrail}"),
            Self::NeedsRepair(_) => f.write_str("no sync will start for this drift by itself"),
            Self::LockWait(Some(obstacle)) => write!(f, "waits for {obstacle}"),
            Self::LockWait(None) => f.write_str("no longer waits for its lock"),
            Self::GaveUp(Some(reason)) => write!(f, "its component gave up and {reason}"),
            Self::GaveUp(None) => f.write_str("its component is back"),
            Self::TakenOver(_) => f.write_str("now held by this replica"),
            Self::Lifted => f.write_str("no longer suspended"),
        }
    }
}
