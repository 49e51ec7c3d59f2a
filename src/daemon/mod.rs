//! Controllers that carry out the machine's effects, and the tree that keeps them running.

mod batch_task;
mod clock;
mod controller;
mod division;
mod errands;
mod evaluation_task;
mod gate;
mod manager;
mod preparation;
mod requests;
mod roster;
mod running;
mod seat;
mod sharing;
mod sync_task;
mod tree;

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
pub use requests::{Gone, HandOutcome, Nudge, Reservation};
pub use roster::{Post, Roster, stored};
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;
pub use tree::{FrontEnds, Shutdown};

use crate::{
    model::{Asset, Event, Name, Place, Project},
    process::Tenure,
    reconcile::{Mode, Ticket, keep_debts_of_dropped_edges},
    store::{Backend, Role, StateError, Store, history::History},
    supervise::{Node, Outline, Pool, Tolerance},
    work::Workshop,
};

/// A subscriber that falls this far behind misses events, and holds nothing up.
const EVENTS_KEPT: usize = 1_024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Serve,
    Once,
    /// Stands in for a daemon while a command runs, and does only what it is asked.
    Command,
}

type Observer = Box<dyn Fn(&Asset, &Event) + Send + Sync>;

pub struct Daemon {
    pub purpose: Purpose,
    pub store: Arc<Store>,
    pub backend: Backend,
    pub history: History,
    pub workshop: Workshop,
    /// Cancelled when nothing new may start.
    pub draining: CancellationToken,
    /// Cancelled when running syncs must end.
    pub abort: CancellationToken,
    /// A live daemon that holds what `--once` was to converge.
    pub rival: OnceLock<String>,
    /// Told how late each timer fires.
    pub on_timer: OnceLock<Box<dyn Fn(Duration) + Send + Sync>>,
    roster: RwLock<Arc<Roster>>,
    holding: Mutex<roster::Holding>,
    /// Keeps `--once` going until it holds its Assets.
    unseated: Mutex<Option<Busy>>,
    running: running::RunningSyncs,
    /// Kept here too, so that a Controller that starts in the middle of a `nagi sync` knows of them.
    reservations: Mutex<HashMap<Ticket, (HashSet<Name>, Timestamp)>>,
    /// The Asset of each errand that it is running for another member.
    errands: Mutex<HashMap<uuid::Uuid, Name>>,
    gates: gate::Gates,
    tolerance: Tolerance,
    syncs: Pool,
    evaluations: Pool,
    components: Pool,
    manager: manager::Inbox,
    root: OnceLock<Arc<Node>>,
    events: broadcast::Sender<(Name, Event)>,
    observers: RwLock<Vec<Observer>>,
    busy: watch::Sender<usize>,
    serial: AtomicU64,
}

/// While one is held, a daemon that runs until it is idle keeps running.
pub struct Busy(watch::Sender<usize>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.send_if_modified(|holders| {
            *holders -= 1;
            *holders == 0
        });
    }
}

impl Daemon {
    /// Without a bucket, the caller owns the project's state folder.
    pub async fn new(project: Arc<Project>, selected: &[Place], purpose: Purpose) -> Result<Arc<Self>, StateError> {
        let config = &project.config;
        let tolerance = Tolerance::new(config.restart_intensity, config.restart_period);
        let (store, abort) = (Arc::<Store>::default(), CancellationToken::new());
        let role = if purpose == Purpose::Serve { Role::Serve } else { Role::Command };
        let backend = Backend::open(config, role, &store, &abort).await?;
        let is_shared = backend.replica().is_some();
        let holding = match is_shared {
            true => roster::Holding { tenure: None, assets: Some(HashSet::new()) },
            false => {
                store
                    .amend(|state| keep_debts_of_dropped_edges(project.assets(), &mut state.records, Timestamp::now()));
                roster::Holding { tenure: Some(Tenure::unlimited(&abort)), assets: None }
            }
        };
        let daemon = Arc::new(Self {
            purpose,
            store,
            backend,
            history: History::new(&config.state_dir, config.retention, is_shared),
            workshop: Workshop::new(&project),
            rival: OnceLock::new(),
            on_timer: OnceLock::new(),
            holding: Mutex::new(holding),
            unseated: Mutex::default(),
            draining: CancellationToken::new(),
            abort,
            roster: RwLock::new(Arc::new(Roster { project: project.clone(), posts: Vec::new() })),
            running: running::RunningSyncs::default(),
            reservations: Mutex::default(),
            errands: Mutex::default(),
            gates: gate::Gates::default(),
            syncs: Pool::new(&tolerance),
            evaluations: Pool::new(&tolerance),
            components: Pool::new(&tolerance),
            tolerance,
            manager: manager::Inbox::default(),
            root: OnceLock::new(),
            events: broadcast::Sender::new(EVENTS_KEPT),
            observers: RwLock::default(),
            busy: watch::Sender::new(0),
            serial: AtomicU64::new(0),
        });
        *daemon.unseated.lock() = (is_shared && purpose == Purpose::Once).then(|| daemon.hold());
        daemon.install(daemon.plan_roster(project, selected));
        Ok(daemon)
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.roster.read().clone()
    }

    /// False for an Asset that another replica holds, or none.
    pub fn answers_for(&self, asset: &Name) -> bool {
        self.backend.replica().is_none_or(|replica| self.store.look(|state| state.roll.holds(replica.id, asset)))
    }

    pub fn root(&self) -> Option<&Arc<Node>> {
        self.root.get()
    }

    pub fn subscribe(&self) -> broadcast::Receiver<(Name, Event)> {
        self.events.subscribe()
    }

    /// Unlike a subscriber, an observer misses nothing. It runs inside a Controller, so it may only take a note.
    pub fn observe(&self, observer: impl Fn(&Asset, &Event) + Send + Sync + 'static) {
        self.observers.write().push(Box::new(observer));
    }

    fn announce(&self, asset: &Asset, event: Event) {
        let name = &asset.name;
        if event.is_trouble() {
            tracing::warn!(target: "nagi::transition", asset = %name, "{event}");
        } else if event.is_detail() {
            tracing::debug!(target: "nagi::transition", asset = %name, "{event}");
        } else {
            tracing::info!(target: "nagi::transition", asset = %name, "{event}");
        }
        self.observers.read().iter().for_each(|observe| observe(asset, &event));
        if self.events.receiver_count() > 0 {
            _ = self.events.send((name.clone(), event));
        }
    }

    /// The tree, with the components that have given up, which their pool forgets.
    pub fn outline(&self) -> Option<Outline> {
        let (mut tree, roster) = (self.root()?.outline(), self.roster());
        tree.visit(&mut |outline| {
            if outline.id == "components" {
                outline.children = roster
                    .posts
                    .iter()
                    .filter(|post| post.is_held())
                    .map(|post| post.subtree.node().outline())
                    .collect();
            }
        });
        Some(tree)
    }

    /// Its children refer back to it, so it is freed only after this.
    pub fn dismantle(&self) {
        let project = self.roster().project.clone();
        *self.roster.write() = Arc::new(Roster { project, posts: Vec::new() });
    }

    pub fn hold(&self) -> Busy {
        self.busy.send_if_modified(|holders| {
            *holders += 1;
            false
        });
        Busy(self.busy.clone())
    }

    /// Until no Controller has work and no request is open.
    pub async fn idle(&self) {
        _ = self.busy.subscribe().wait_for(|&holders| holders == 0).await;
    }

    fn mode(&self) -> Mode {
        if self.purpose == Purpose::Serve { Mode::Serve } else { Mode::Once }
    }

    /// A number that is never given twice.
    fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }
}
