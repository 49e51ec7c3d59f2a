//! What a use case works on: a project, with a daemon or with the stored state.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Error, Result};
use crate::{
    daemon::{Daemon, Purpose, Roster, stored},
    model::{Halt, Name, Place, Project, Selection, fingerprint},
    reconcile::{Machine, Mode, Stored},
    store::{Archive, Member, Role, State},
    supervise::Node,
};

/// What a request needs when no daemon is running.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Only the files.
    Project,
    /// The stored state too.
    Look,
    /// Something to stand in for the daemon.
    Act,
    /// It cannot be done.
    Daemon,
}

pub trait Request: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &str;
    const ACCESS: Access;
    /// Whether it waits for another command to finish, and does not run in that one's environment.
    const NEEDS_OWN_STAND_IN: bool = false;
    type Report: Serialize + DeserializeOwned + Send;

    fn run(self, scene: &Scene) -> impl Future<Output = Result<Self::Report>> + Send;
}

#[derive(Serialize, Deserialize)]
pub enum Progress {
    Count { done: usize, total: usize },
    Note { asset: Name, text: String, is_trouble: bool },
}

pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

pub struct Scene {
    pub project: Arc<Project>,
    pub progress: OnProgress,
    source: Source,
    doomed: OnceLock<Arc<Node>>,
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.doomed.get().map(|node| node.crash());
    }
}

enum Source {
    Live(Arc<Daemon>, Arc<Roster>),
    Stored(State),
}

impl Scene {
    pub fn live(daemon: &Arc<Daemon>, progress: OnProgress) -> Self {
        let roster = daemon.roster();
        Self {
            project: roster.project.clone(),
            progress,
            source: Source::Live(daemon.clone(), roster),
            doomed: OnceLock::new(),
        }
    }

    pub(super) fn stored(project: Arc<Project>, state: State, progress: OnProgress) -> Self {
        Self { project, progress, source: Source::Stored(state), doomed: OnceLock::new() }
    }

    /// Crashes a child of the tree once this request has been answered.
    pub(super) fn crash_afterwards(&self, node: Arc<Node>) {
        _ = self.doomed.set(node);
    }

    pub(super) fn host(&self) -> Option<&Arc<Daemon>> {
        match &self.source {
            Source::Live(daemon, _) => Some(daemon),
            Source::Stored(_) => None,
        }
    }

    pub(super) fn daemon(&self) -> Result<&Arc<Daemon>> {
        self.host().ok_or_else(no_daemon)
    }

    /// Whether something will act on what is waiting.
    pub(super) fn is_served(&self) -> bool {
        self.is_in_daemon() || self.state(|state| state.roll.members.values().any(|member| self.is_serving(member)))
    }

    /// A daemon evicts the dead, so it need not guess.
    pub(super) fn is_serving(&self, member: &Member) -> bool {
        member.role == Role::Serve && (self.is_in_daemon() || member.seems_alive())
    }

    pub(super) fn is_in_daemon(&self) -> bool {
        self.host().is_some_and(|daemon| daemon.purpose != Purpose::Command)
    }

    pub(super) fn state<T>(&self, at: impl FnOnce(&State) -> T) -> T {
        match &self.source {
            Source::Live(daemon, _) => daemon.store.look(at),
            Source::Stored(state) => at(state),
        }
    }

    /// The name of the daemon that holds the Asset in a bucket.
    pub(super) fn replica_of(&self, asset: &Name) -> Option<String> {
        self.state(|state| Some(state.roll.holder(asset).filter(|(_, member)| self.is_serving(member))?.1.name.clone()))
    }

    /// Whether its state is read from a bucket, and not from a Controller in this process.
    pub(super) fn is_remote(&self, asset: &Name) -> bool {
        self.project.config.bucket.is_some() && !matches!(&self.source, Source::Live(_, roster) if roster.holds(asset))
    }

    /// Where syncs that ran on other machines are recorded.
    pub(super) fn archive(&self) -> Result<Option<Archive>> {
        let config = &self.project.config;
        Ok(match self.host().and_then(|daemon| daemon.backend.replica()) {
            Some(replica) => Some(replica.archive.clone()),
            None => config.bucket.as_ref().map(|bucket| Archive::connect(bucket, &config.state_dir)).transpose()?,
        })
    }

    pub(super) fn acts_on(&self, place: Place) -> bool {
        matches!(&self.source, Source::Live(_, roster) if roster.posts[place.component].is_selected(place.id)) || {
            let asset = &self.project.asset(place).name;
            self.is_remote(asset) && self.replica_of(asset).is_some()
        }
    }

    /// Whether the component has given up, and waits to be brought back.
    pub(super) fn is_down(&self, component: usize) -> bool {
        let Source::Live(daemon, roster) = &self.source else { return false };
        let subtree = roster.posts[component].subtree.node();
        subtree.starts() > 0 && !subtree.is_running() && !daemon.draining.is_cancelled()
    }

    pub(super) fn look<T>(&self, component: usize, at: impl FnOnce(&Machine) -> T) -> T {
        match &self.source {
            Source::Live(daemon, roster) => daemon.look(&roster.posts[component], at),
            Source::Stored(_) => at(&self.restore(component, Mode::Look, Timestamp::now(), |_| true)),
        }
    }

    /// Visits `places` one component at a time, and gives the results in the order of `places`.
    pub(super) fn survey<T>(&self, places: &[Place], mut each: impl FnMut(&Machine, &[Place]) -> Vec<T>) -> Vec<T> {
        let mut order: Vec<usize> = (0..places.len()).collect();
        order.sort_by_key(|&at| places[at].component);
        let mut results: Vec<Option<T>> = places.iter().map(|_| None).collect();
        for group in order.chunk_by(|&a, &b| places[a].component == places[b].component) {
            let together: Vec<Place> = group.iter().map(|&at| places[at]).collect();
            let found = self.look(together[0].component, |machine| each(machine, &together));
            group.iter().zip(found).for_each(|(&at, result)| results[at] = Some(result));
        }
        results.into_iter().flatten().collect()
    }

    /// A machine of its own, which nothing else sees.
    pub(super) fn restore(
        &self,
        number: usize,
        mode: Mode,
        now: Timestamp,
        selected: impl Fn(Place) -> bool,
    ) -> Machine {
        let (component, policy) = (&self.project.components[number], self.project.config.policy);
        let selected = |id| selected(Place { component: number, id });
        match &self.source {
            Source::Live(daemon, _) => daemon.restore(component, policy, mode, now, selected),
            Source::Stored(state) => {
                let stored = |id| Stored { selected: selected(id), ..stored(state, component.asset(id), None) };
                Machine::restore(component.clone(), policy, mode, now, component.ids().map(stored).collect())
            }
        }
    }

    pub(super) fn halt(&self, asset: &Name) -> Option<Halt> {
        self.state(|state| state.halts.get(asset).cloned())
    }

    pub(super) fn names(&self, places: &[Place]) -> Vec<Name> {
        places.iter().map(|&place| self.project.asset(place).name.clone()).collect()
    }

    /// Resolves a selection that is about to be run, and refuses if the caller's files define it otherwise.
    pub(super) fn select_as_defined(&self, selection: &Selection, expected: Option<u64>) -> Result<Vec<Place>> {
        let places = selection.resolve(&self.project);
        if expected.is_some() && places.as_ref().ok().map(|places| definitions(&self.project, places)) != expected {
            return Err(Error::Outdated);
        }
        Ok(places?)
    }
}

pub(super) fn definitions(project: &Project, places: &[Place]) -> u64 {
    fingerprint(&places.iter().map(|&place| project.asset(place)).collect::<Vec<_>>())
}

pub(super) fn no_daemon() -> Error {
    Error::with_hint(
        "no daemon is running for this project on this machine",
        "start one with `nagi serve`, or run this where one runs",
    )
}
