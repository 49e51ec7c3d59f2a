//! The project that is running, and the subtree of each of its components.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Daemon, Purpose, controller, seat::Seat};
use crate::{
    model::{Asset, AssetId, Component, Name, Place, Policy, Project},
    process::Tenure,
    reconcile::{Machine, Mode, Stored},
    store::{MemberId, State},
    supervise::{Allowance, Child, Restart, Strategy, Supervisor},
};

pub struct Roster {
    pub project: Arc<Project>,
    /// One for each of the project's components.
    pub posts: Vec<Post>,
}

/// What this process may run.
#[derive(Clone)]
pub(super) struct Holding {
    pub tenure: Option<Arc<Tenure>>,
    /// `None` for all.
    pub assets: Option<HashSet<Name>>,
}

fn is_same_tenure(a: Option<&Arc<Tenure>>, b: Option<&Arc<Tenure>>) -> bool {
    a.map(Arc::as_ptr) == b.map(Arc::as_ptr)
}

impl PartialEq for Holding {
    fn eq(&self, other: &Self) -> bool {
        is_same_tenure(self.tenure.as_ref(), other.tenure.as_ref()) && self.assets == other.assets
    }
}

impl Holding {
    fn tenure_of(&self, component: &Component) -> Option<&Arc<Tenure>> {
        let has_all = |assets: &HashSet<Name>| component.ids().all(|id| assets.contains(&component.asset(id).name));
        self.tenure.as_ref().filter(|_| self.assets.as_ref().is_none_or(has_all))
    }
}

#[derive(Clone)]
pub struct Post {
    pub(super) seat: Arc<Seat>,
    pub subtree: Child,
}

impl Post {
    pub fn name(&self) -> &Name {
        self.seat.component.name()
    }

    /// The one that it is named after.
    pub(super) fn first_asset(&self) -> &Asset {
        let component = &self.seat.component;
        component.asset(component.find(component.name()).expect("a component is named after one of its Assets"))
    }

    pub fn is_selected(&self, id: AssetId) -> bool {
        self.seat.selected[id.index()]
    }

    /// Whether its Controller is this process's to run.
    pub fn is_held(&self) -> bool {
        self.seat.tenure.is_some()
    }

    /// Whether it is held, and the lease has not lapsed since.
    pub(super) fn is_leased(&self) -> bool {
        self.seat.tenure.as_ref().is_some_and(|tenure| !tenure.has_lapsed())
    }

    /// Returns once its Controller is between steps.
    pub fn wait_for_step(&self) {
        drop(self.seat.machine.lock());
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.seat, &other.seat)
    }
}

impl Roster {
    pub(super) fn by_post(&self, assets: &[Name]) -> impl Iterator<Item = (&Post, Vec<AssetId>)> + use<'_> {
        let mut groups: BTreeMap<usize, Vec<AssetId>> = BTreeMap::new();
        for place in assets.iter().filter_map(|name| self.project.place(name)) {
            groups.entry(place.component).or_default().push(place.id);
        }
        groups.into_iter().map(|(component, ids)| (&self.posts[component], ids))
    }

    pub(super) fn selected(&self) -> Vec<Place> {
        self.project
            .places()
            .iter()
            .copied()
            .filter(|place| self.posts[place.component].is_selected(place.id))
            .collect()
    }

    pub fn holds(&self, asset: &str) -> bool {
        self.locate(asset).is_some_and(|(post, _)| post.is_held())
    }

    pub(super) fn locate(&self, asset: &str) -> Option<(&Post, AssetId)> {
        self.project.place(asset).map(|place| (&self.posts[place.component], place.id))
    }
}

/// What a machine starts from. An Asset that another member holds is shown as that member has it.
pub fn stored(state: &State, asset: &Asset, me: Option<MemberId>) -> Stored {
    let holder = state.roll.holder(&asset.name).filter(|(id, _)| Some(*id) != me).map(|(_, member)| member);
    let mut record = state.records.get(&asset.name).cloned();
    // Its fingerprint may hold paths of its machine.
    if let Some(record) = record.as_mut().filter(|it| holder.is_some() && it.readings.len() == asset.conditions.len())
        && record.fingerprint != asset.conditions_fingerprint()
    {
        Arc::make_mut(record).fingerprint = asset.conditions_fingerprint();
    }
    let halted = state.halts.contains_key(&asset.name);
    Stored {
        record,
        selected: true,
        halted,
        sync_is_alive: holder.is_some_and(|holder| me.is_some() || holder.seems_alive()),
    }
}

impl Daemon {
    /// Keeps the post of every component that is the same as the running one.
    pub(super) fn plan_roster(self: &Arc<Self>, project: Arc<Project>, places: &[Place]) -> Roster {
        let current = self.roster();
        let running: HashMap<&Name, &Post> = current.posts.iter().map(|post| (post.name(), post)).collect();
        let mut selected: Vec<Vec<bool>> =
            project.components.iter().map(|component| vec![false; component.size()]).collect();
        places.iter().for_each(|place| selected[place.component][place.id.index()] = true);
        let (policy, holding) = (project.config.policy, self.holding.lock());
        let posts = project.components.iter().zip(selected).map(|(component, selected)| {
            let tenure = holding.tenure_of(component);
            let is_unchanged = |Post { seat, .. }: &&Post| {
                seat.policy == policy
                    && seat.selected == selected
                    && is_same_tenure(seat.tenure.as_ref(), tenure)
                    && (Arc::ptr_eq(&seat.component, component) || seat.component == *component)
            };
            let busy = || (tenure.is_some() && self.purpose != Purpose::Command).then(|| self.hold());
            let kept = running.get(component.name()).copied().filter(is_unchanged).cloned();
            kept.unwrap_or_else(|| {
                self.new_post(Seat::new(component.clone(), policy, selected, tenure.cloned(), busy()))
            })
        });
        Roster { posts: posts.collect(), project }
    }

    fn new_post(self: &Arc<Self>, seat: Seat) -> Post {
        let seat = Arc::new(seat);
        let name = seat.component.name();
        let (daemon, its_seat) = (self.clone(), seat.clone());
        let run = move |context| controller::run(daemon.clone(), its_seat.clone(), context);
        // At shutdown it stays to record its running syncs, and the grace period bounds those.
        let controller = Child::worker(format!("controller:{name}"), run).allowance(Allowance::Unlimited);
        let subtree = Supervisor::new(Strategy::OneForOne, &self.tolerance, vec![controller]);
        Post { subtree: subtree.named(format!("component:{name}")).restart(Restart::Temporary), seat }
    }

    pub(super) fn install(&self, roster: Roster) {
        let config = &roster.project.config;
        self.tolerance.set(config.restart_intensity, config.restart_period);
        self.history.set_retention(config.retention);
        self.gates.resize_pools(&config.pools);
        *self.roster.write() = Arc::new(roster);
    }

    /// A machine as the store has it now.
    pub fn restore(
        &self,
        component: &Arc<Component>,
        policy: Policy,
        mode: Mode,
        now: Timestamp,
        selected: impl Fn(AssetId) -> bool,
    ) -> Machine {
        let me = self.backend.replica().map(|replica| replica.id);
        let stored: Vec<Stored> = self.store.look(|state| {
            let stored = |id| {
                let asset = component.asset(id);
                let mut stored = Stored { selected: selected(id), ..stored(state, asset, me) };
                let running = stored.record.as_ref().and_then(|record| record.running.as_ref());
                stored.sync_is_alive &= matches!(mode, Mode::Look | Mode::Forecast);
                stored.sync_is_alive |= running.is_some_and(|run| self.running.knows(&asset.name, run.summary.id));
                stored
            };
            component.ids().map(stored).collect()
        });
        Machine::restore(component.clone(), policy, mode, now, stored)
    }

    /// Shows the Controller's own machine or, where there is none that acts, one made for the purpose.
    pub fn look<T>(&self, post: &Post, at: impl FnOnce(&Machine) -> T) -> T {
        let Seat { component, policy, machine, .. } = &*post.seat;
        let stands_in = self.purpose == Purpose::Command;
        if let Some(machine) = machine.lock().as_ref().filter(|_| !stands_in) {
            return at(machine);
        }
        at(&self.restore(component, *policy, Mode::Look, Timestamp::now(), |id| {
            stands_in || !post.is_held() || post.is_selected(id)
        }))
    }
}
