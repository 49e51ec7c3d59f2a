//! What goes into the machine and what comes out.

use std::{fmt, sync::Arc, time::Duration};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::{AssetId, Evaluation, Event, JobSites, Name, Outcome, Record, Stage, SyncSummary};

#[derive(Debug)]
pub enum Input {
    /// Time has passed.
    Tick,
    /// The wall clock jumped by this much, with no time passing.
    ClockStepped(SignedDuration),
    /// Start nothing more.
    Drain,
    Asset(AssetId, AssetInput),
}

#[derive(Debug)]
pub enum AssetInput {
    /// Answers [`Effect::Evaluate`].
    Evaluated(Evaluation),
    /// A sync that is being prepared has to wait, and gives its slot up meanwhile.
    Obstructed(Obstacle),
    /// Where the Jobs of the sync that is being prepared will run.
    Sited(JobSites),
    /// Answers [`Effect::Prepare`], with the id that the sync will have.
    Granted(Uuid),
    /// Answers [`Effect::Begin`]. `None` if the sync backed out before its first step.
    SyncEnded(Option<Outcome>),
    Halted(bool),
    /// Lift a guardrail's suspension and forget the failures.
    Resume,
    Trigger {
        changed: bool,
    },
    /// A person asks for a full evaluation, blocked or not.
    Evaluate(Ticket),
    /// A sync by hand is coming, so do not start one that it would repeat.
    Reserve(Ticket),
    SyncByHand(HandSync),
    /// Cancels a reservation, or a sync by hand that has not begun.
    Withdraw(Ticket),
}

/// Ties an answer to a person's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandSync {
    pub ticket: Ticket,
    pub entry: usize,
    pub stages: Vec<Stage>,
    /// It does not wait for dbt Cloud.
    pub force: bool,
}

/// What a sync waits for outside its Controller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Obstacle {
    Pool(Name),
    /// Another sync is at work in the database file of this Connection.
    Turn(Name),
    /// A sync that outlived its daemon, with its process id if that is known.
    Lock(Option<u32>),
    /// File descriptors or processes.
    Resources,
    Disk(String),
    /// A dbt Cloud job, or why it is not known whether one runs.
    DbtCloud(String),
    /// A Kubernetes Job that an earlier sync left.
    Job(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(pool) => write!(f, "a place in the pool `{pool}`"),
            Self::Turn(connection) => write!(f, "its turn in the database file of `{connection}`"),
            Self::Lock(Some(pid)) => write!(f, "its lock, held by a sync that outlived its daemon (process {pid})"),
            Self::Lock(None) => f.write_str("its lock, held by a sync that outlived its daemon"),
            Self::Resources => f.write_str("free file descriptors or processes"),
            Self::Job(job) => write!(f, "the Job {job}, which an earlier sync left"),
            Self::DbtCloud(what) => write!(f, "dbt Cloud: {what}"),
            Self::Disk(cause) => write!(f, "the state to be writable: {cause}"),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Run these conditions, and if `version` is set and they all pass, read the version.
    Evaluate {
        conditions: Vec<usize>,
        version: bool,
    },
    /// Take what this entry's sync needs: its pool, its turn and the lock. Longer paths go first.
    Prepare {
        entry: usize,
        remaining_path: Duration,
        force: bool,
    },
    /// Give up what was prepared.
    Abandon,
    /// Run what was prepared, once everything [`Urgency::BeforeSyncs`] so far is on disk.
    Begin {
        summary: Arc<SyncSummary>,
        by_hand: Option<HandSync>,
    },
    /// This Asset is built by the sync of the next `Begin`, and reports its own end.
    Join {
        summary: Arc<SyncSummary>,
        by_hand: Option<HandSync>,
    },
    /// The evaluation for this ticket has finished.
    Answer(Ticket),
    /// This sync by hand met a halt.
    Refuse(Ticket),
    Report(Event),
}

/// How soon an edited record must be on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Only the time of a measurement moved.
    AtLeisure,
    /// A restart could work it out again from what is on disk.
    Soon,
    /// A restart could not, so a sync that relied on it might hide a change.
    BeforeSyncs,
}

/// The records must be stored together, and before the effects are carried out.
#[derive(Debug, Default)]
pub struct Output {
    pub records: Vec<(AssetId, Arc<Record>, Urgency)>,
    pub effects: Vec<(AssetId, Effect)>,
}
