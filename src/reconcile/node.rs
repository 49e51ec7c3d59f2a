//! All that the machine knows about one Asset.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use uuid::Uuid;

use super::{HandSync, Obstacle, Ticket, Urgency, batches::Part};
use crate::model::{Generations, JobSites, Record, Verdict};

/// Numbers changes in the order in which they began. A change keeps its number all the way down.
pub type Wave = u64;

/// Whatever began before this machine did.
pub const FIRST_WAVE: Wave = 0;

#[derive(Default)]
pub struct Node {
    pub record: Arc<Record>,
    pub edited: Option<Urgency>,
    pub selected: bool,
    pub halted: bool,
    pub activity: Activity,
    pub in_evaluation_queue: bool,
    pub in_sync_queue: bool,
    /// Out of the queue, until its batch has gathered.
    pub parked: bool,
    pub part: Part,
    /// Rare, so kept apart.
    pub requests: Option<Box<Requests>>,

    /// The record's verdict.
    pub verdict: Option<Verdict>,
    /// The verdict dates from an earlier run, and this one must look for itself.
    pub unconfirmed: bool,
    pub need: Need,
    /// The conditions measured since the Asset last had to wait, sorted. A repair needs them all.
    pub fresh: Vec<usize>,
    /// One for each condition, and a last one for the version.
    pub due: Vec<Due>,
    /// A trigger has already made the sync that is waiting give way to an evaluation.
    pub rechecked: bool,
    pub errors: u32,
    pub retry_at: Option<Timestamp>,
    pub timer: Option<Timestamp>,

    /// Whether the record is behind its upstreams, or unfinished.
    pub owes: bool,
    /// What it owes and has not yet begun to act on.
    pub debt: Option<Debt>,
    /// The oldest change that the next passing evaluation will settle.
    pub carrying: Option<Wave>,

    /// The newest change that had begun anywhere when it was found Drifted.
    pub drift_horizon: Wave,

    /// How many upstreams cast a change that is stuck.
    pub stuck_above: u32,
    /// How many upstreams cast a block.
    pub blockers: u32,
    /// How many upstreams cast each wave.
    pub waves_above: BTreeMap<Wave, u32>,
    pub shadow: Shadow,
}

/// What an Asset means to those below it, its ancestors included.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Shadow {
    pub blocks: bool,
    /// A change waits for a person or a timer.
    pub stuck: bool,
    /// The oldest change under way.
    pub wave: Option<Wave>,
}

#[derive(Clone, Copy)]
pub struct Debt {
    /// The oldest change in it.
    pub wave: Wave,
    /// The newest change that had begun anywhere when it arose. It waits for none after that.
    pub horizon: Wave,
}

impl Debt {
    pub const RESTORED: Self = Self { wave: FIRST_WAVE, horizon: FIRST_WAVE };

    pub fn merge(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.into_iter().chain(b).reduce(|a, b| Self { wave: a.wave.min(b.wave), horizon: a.horizon.min(b.horizon) })
    }
}

pub fn oldest(a: Option<Wave>, b: Option<Wave>) -> Option<Wave> {
    a.into_iter().chain(b).min()
}

#[derive(Clone, Copy, Default)]
pub struct Due {
    pub interval: Option<Timestamp>,
    pub check_at: Option<Timestamp>,
}

impl Due {
    pub fn next(&self) -> Option<Timestamp> {
        self.interval.into_iter().chain(self.check_at).min()
    }
}

/// An evaluation that no timer asks for. Later ones include earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Eq, Ord)]
pub enum Need {
    #[default]
    Nothing,
    /// At start. This and the next two give way to a sync, which is followed by an evaluation anyway.
    Version,
    /// At start: every condition that the cache does not answer.
    Start,
    /// In full, and never from the cache.
    Trigger,
    /// The conditions that are not fresh.
    Rest,
    Full,
}

#[derive(Default)]
pub enum Activity {
    #[default]
    Idle,
    Evaluating(Box<Evaluating>),
    Preparing(Box<Preparing>),
    Syncing {
        /// A batch takes one slot.
        has_slot: bool,
        debt: Option<Debt>,
        /// Answered by the evaluation that follows.
        ticket: Option<Ticket>,
    },
}

impl Activity {
    /// What it counts as: evaluations, syncs, and slots under `maxSyncConcurrency`.
    pub fn load(&self) -> (usize, usize, usize) {
        match self {
            Self::Idle => (0, 0, 0),
            Self::Evaluating(_) => (1, 0, 0),
            Self::Preparing(preparing) => (0, 1, usize::from(preparing.has_slot)),
            Self::Syncing { has_slot, .. } => (0, 1, usize::from(*has_slot)),
        }
    }
}

pub struct Evaluating {
    pub need: Need,
    pub started: Timestamp,
    pub tickets: Vec<Ticket>,
    /// A declared change was waiting for it when it started.
    pub declared: bool,
    /// A change was declared after it started, so it has not checked that data.
    pub overtaken: bool,
    /// What a repair from outside pays, for an Asset that is synced by hand only.
    pub repair_pays: Option<Generations>,
}

#[derive(Clone)]
pub struct Preparing {
    pub entry: usize,
    pub has_slot: bool,
    pub obstacle: Option<Obstacle>,
    pub granted: Option<Uuid>,
    pub jobs: Option<Box<JobSites>>,
}

#[derive(Default)]
pub struct Requests {
    pub evaluations: Vec<Ticket>,
    pub reservations: Vec<Ticket>,
    pub syncs: Vec<HandSync>,
}

impl Node {
    pub fn requests(&mut self) -> &mut Requests {
        self.requests.get_or_insert_default()
    }

    pub fn hand_sync(&self) -> Option<&HandSync> {
        self.requests.as_ref()?.syncs.first()
    }

    pub fn is_asked_to_evaluate(&self) -> bool {
        self.requests.as_ref().is_some_and(|requests| !requests.evaluations.is_empty())
    }

    pub fn is_reserved(&self) -> bool {
        self.requests.as_ref().is_some_and(|requests| !requests.reservations.is_empty())
    }

    pub fn require(&mut self, need: Need) {
        self.need = match (self.need, need) {
            (Need::Trigger, Need::Rest) | (Need::Rest, Need::Trigger) => Need::Full,
            (before, _) => before.max(need),
        };
    }

    /// Whether it blocks those below on its own account.
    pub fn blocks(&self) -> bool {
        self.selected && (self.unconfirmed || self.verdict != Some(Verdict::Ready))
    }

    /// The oldest change that is under way in this Asset itself.
    pub fn own_wave(&self) -> Option<Wave> {
        let paying = match self.activity {
            Activity::Syncing { debt, .. } => debt,
            _ => None,
        };
        let owed = Debt::merge(self.debt, paying).map(|debt| debt.wave);
        oldest(owed, self.carrying).filter(|_| self.selected)
    }

    pub fn oldest_wave_above(&self) -> Option<Wave> {
        self.waves_above.keys().next().copied()
    }
}
