//! Data, a disk and a daemon around the real machines. The data is modelled apart from the
//! machines' records, so that the one can be checked against the other.

mod happenings;
mod syncs;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use nagi::{
    model::{
        Cause, Evaluation, Event, Finding, Outcome, Place, Policy, Project, Record, Stage, State, SyncSummary, Verdict,
        VersionReading, fingerprint,
    },
    reconcile::{AssetInput, Effect, HandSync, Input, Machine, Mode, Obstacle, Stored, Ticket, Urgency, Wait},
};
use uuid::Uuid;

use super::{
    oracle::Oracle,
    scenario::{Happening, Role, Spec, number, project},
};

/// 2027-01-01T00:00:00Z.
const EPOCH_MILLIS: i64 = 1_798_761_600_000;
/// The state on disk is at most this old.
const SAVE_LAG: u64 = 1_000;
const FSYNC_TAKES: u64 = 3;

#[derive(Clone, Default)]
pub struct Table {
    pub content: u64,
    /// What each upstream held when this was built.
    pub read: BTreeMap<usize, u64>,
    pub input: u64,
    pub loaded: u64,
    /// Conditions that fail. A sync mends the one of its own entry.
    pub broken: BTreeSet<usize>,
    pub syncs_fail: bool,
    pub checks_fail: bool,
    /// Its sync succeeds and mends nothing.
    pub futile: bool,
    /// Its sync breaks this condition.
    pub harms: Option<usize>,
    drift_seen_at: Option<u64>,
    sync: Option<RunningSync>,
}

#[derive(Clone)]
struct RunningSync {
    entry: usize,
    /// `None` until the state is saved and the first step starts.
    reads: Option<(u64, BTreeMap<usize, u64>)>,
    /// The sync that takes its slot, which is another's if it has joined a batch.
    leader: Uuid,
    /// Its daemon has died.
    orphaned: bool,
}

enum Due {
    Evaluated {
        life: u64,
        asset: usize,
        evaluation: Evaluation,
    },
    TryLock {
        asset: usize,
        attempt: u64,
    },
    /// By the id of its leader.
    SyncStarts(Uuid),
    SyncEnds(Uuid),
    Save,
    Start,
}

#[derive(Clone, Default)]
struct Disk {
    records: Vec<Option<Arc<Record>>>,
    verdicts: Vec<Option<Verdict>>,
}

pub struct World {
    pub specs: Vec<Spec>,
    pub tables: Vec<Table>,
    pub selected: Vec<bool>,
    pub mode: Mode,
    pub now: u64,
    /// When each thing happened, to which Asset: `check 0,1`, `sync build`, `done`, `failed`.
    pub story: Vec<(u64, usize, String)>,
    pub causes: Vec<(usize, Cause)>,
    pub writes: usize,
    /// How many syncs have begun, counting a batch as one.
    pub runs: usize,
    pub oracle: Oracle,
    pub project: Project,
    pub machines: Vec<Machine>,
    policy: Policy,
    wall_offset: i64,
    agenda: BTreeMap<(u64, u64), Due>,
    serial: u64,
    life: u64,
    /// The attempt and the entry of each sync that is being prepared.
    preparing: BTreeMap<usize, (u64, usize)>,
    boarding: Vec<(usize, Arc<SyncSummary>, bool)>,
    halted: Vec<bool>,
    memory: Vec<Option<Arc<Record>>>,
    disk: Disk,
    save_is_due: bool,
    must_save: bool,
}

impl World {
    /// Every table is built and healthy, and Nagi has not started.
    pub fn healthy(specs: Vec<Spec>, policy: Policy) -> Self {
        let size = specs.len();
        let mut world = Self {
            tables: vec![Table::default(); size],
            selected: vec![true; size],
            mode: Mode::Serve,
            now: 0,
            story: Vec::new(),
            causes: Vec::new(),
            writes: 0,
            runs: 0,
            oracle: Oracle::new(size),
            project: project(&specs, policy),
            specs,
            machines: Vec::new(),
            policy,
            wall_offset: EPOCH_MILLIS,
            agenda: BTreeMap::new(),
            serial: 0,
            life: 0,
            preparing: BTreeMap::new(),
            boarding: Vec::new(),
            halted: vec![false; size],
            memory: vec![None; size],
            disk: Disk { records: vec![None; size], verdicts: vec![None; size] },
            save_is_due: false,
            must_save: false,
        };
        (0..size).for_each(|asset| world.build(asset, 0, world.upstream_contents(asset)));
        world
    }

    /// Nagi has started on healthy tables and come to rest, and the story is empty.
    pub fn at_rest(specs: Vec<Spec>, policy: Policy) -> Self {
        let mut world = Self::healthy(specs, policy);
        world.start();
        world.run_for(5_000);
        world.story.clear();
        world
    }

    pub fn content(&self, asset: usize) -> u64 {
        let spec = &self.specs[asset];
        match spec.role {
            Role::Watched => fingerprint(&(self.tables[asset].loaded, self.upstream_contents(asset))),
            Role::Auto | Role::Manual => self.tables[asset].content,
        }
    }

    pub fn upstream_contents(&self, asset: usize) -> BTreeMap<usize, u64> {
        self.specs[asset].upstreams.iter().map(|&upstream| (upstream, self.content(upstream))).collect()
    }

    fn build(&mut self, asset: usize, input: u64, read: BTreeMap<usize, u64>) {
        let table = &mut self.tables[asset];
        table.content = fingerprint(&(input, Some(&read).filter(|_| !self.specs[asset].constant)));
        (table.loaded, table.read) = (input, read);
    }

    pub fn wall_clock(&self) -> Timestamp {
        Timestamp::from_millisecond(self.wall_offset + self.now as i64).unwrap()
    }

    pub fn place(&self, asset: usize) -> Place {
        self.project.places()[asset]
    }

    pub fn state(&self, asset: usize) -> State {
        self.machines[self.place(asset).component].state(self.place(asset).id)
    }

    pub fn wait(&self, asset: usize) -> Wait {
        self.machines[self.place(asset).component].wait(self.place(asset).id)
    }

    /// What happened to one Asset, in order.
    pub fn told(&self, asset: usize) -> String {
        self.story.iter().filter(|line| line.1 == asset).map(|line| line.2.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub fn times(&self, asset: usize, what: &str) -> Vec<u64> {
        self.story.iter().filter(|line| line.1 == asset && line.2.starts_with(what)).map(|line| line.0).collect()
    }

    /// How many syncs each Asset has started.
    pub fn syncs(&self) -> Vec<usize> {
        let mut counts = vec![0; self.specs.len()];
        self.story.iter().filter(|line| line.2.starts_with("sync")).for_each(|line| counts[line.1] += 1);
        counts
    }

    pub fn is_quiet(&self) -> bool {
        let is_settled = |machine: &Machine| {
            machine.component().ids().all(|id| machine.is_settled(id) || machine.wait(id) == Wait::Person)
        };
        !self.machines.is_empty()
            && self.tables.iter().all(|table| table.sync.is_none())
            && self.machines.iter().all(is_settled)
    }

    fn after(&mut self, delay: u64, due: Due) {
        self.serial += 1;
        self.agenda.insert((self.now + delay, self.serial), due);
    }

    /// Starts every Controller from what the store holds in memory.
    pub fn start(&mut self) {
        self.life += 1;
        self.preparing.clear();
        self.project = project(&self.specs, self.policy);
        let restore = |component: &Arc<nagi::model::Component>| {
            let stored = component.assets().map(|asset| number(&asset.name)).map(|asset| Stored {
                record: self.memory[asset].clone(),
                selected: self.selected[asset],
                halted: self.halted[asset],
                sync_is_alive: self.tables[asset].sync.as_ref().is_some_and(|sync| !sync.orphaned),
            });
            Machine::restore(component.clone(), self.policy, self.mode, self.wall_clock(), stored.collect())
        };
        self.machines = self.project.components.iter().map(restore).collect();
        (0..self.machines.len()).for_each(|component| self.step(component, Input::Tick));
    }

    fn start_from_disk(&mut self) {
        let name = |asset| self.project.asset(self.place(asset)).name.clone();
        let stored = self.memory.iter().enumerate().filter_map(|(asset, record)| Some((name(asset), record.clone()?)));
        let mut records = stored.collect();
        nagi::reconcile::keep_debts_of_dropped_edges(self.project.assets(), &mut records, self.wall_clock());
        records.into_iter().for_each(|(name, record)| self.memory[number(&name)] = Some(record));
        self.start();
    }

    pub fn send(&mut self, asset: usize, input: AssetInput) {
        let Place { component, id } = self.place(asset);
        self.step(component, Input::Asset(id, input));
    }

    pub fn step(&mut self, component: usize, input: Input) {
        let now = self.wall_clock();
        let Some(machine) = self.machines.get_mut(component) else { return };
        let (output, assets) = (machine.step(input, now), machine.component().clone());
        for (id, record, urgency) in output.records {
            self.memory[number(&assets.asset(id).name)] = Some(record);
            self.must_save |= urgency == Urgency::BeforeSyncs;
            if urgency > Urgency::AtLeisure && !std::mem::replace(&mut self.save_is_due, true) {
                self.after(SAVE_LAG, Due::Save);
            }
        }
        output.effects.into_iter().for_each(|(id, effect)| self.carry_out(number(&assets.asset(id).name), effect));
    }

    fn save(&mut self) {
        self.disk = Disk { records: self.memory.clone(), verdicts: self.oracle.verdicts.clone() };
        self.writes += usize::from(self.save_is_due);
        (self.save_is_due, self.must_save) = (false, false);
    }

    fn carry_out(&mut self, asset: usize, effect: Effect) {
        match effect {
            Effect::Evaluate { conditions, version } => {
                let is_syncing = self.tables[asset].sync.as_ref().is_some_and(|sync| !sync.orphaned);
                self.oracle.evaluation_starts(asset, is_syncing, &self.specs, &self.selected);
                let names: Vec<String> = conditions.iter().map(usize::to_string).collect();
                self.story.push((
                    self.now,
                    asset,
                    if names.is_empty() { "version".to_owned() } else { format!("check {}", names.join("+")) },
                ));
                let evaluation = self.evaluate(asset, conditions, version);
                self.after(self.specs[asset].check_takes, Due::Evaluated { life: self.life, asset, evaluation });
            }
            Effect::Prepare { entry, .. } => {
                self.serial += 1;
                self.preparing.insert(asset, (self.serial, entry));
                self.after(0, Due::TryLock { asset, attempt: self.serial });
            }
            Effect::Abandon => assert!(self.preparing.remove(&asset).is_some(), "{asset} abandons nothing"),
            Effect::Join { summary, by_hand } => self.boarding.push((asset, summary, by_hand.is_some())),
            Effect::Begin { summary, by_hand } => {
                let (_, entry) = self.preparing.remove(&asset).expect("it begins unprepared");
                let leader = summary.id;
                self.boarding.push((asset, summary, by_hand.is_some()));
                self.begin(leader, entry);
            }
            Effect::Report(Event::Changed { .. }) => self.oracle.change_is_passed_on(asset, &self.specs),
            Effect::Answer(_) | Effect::Refuse(_) => self.oracle.requests[asset] -= 1,
            Effect::Report(_) => {}
        }
    }

    /// Looks at the data now, and answers later.
    fn evaluate(&self, asset: usize, conditions: Vec<usize>, version: bool) -> Evaluation {
        let (table, declared) = (&self.tables[asset], self.project.asset(self.place(asset)));
        let finding = |at: usize| match table.broken.contains(&at) || (at == 0 && table.loaded != table.input) {
            _ if table.checks_fail => Finding::error("outage"),
            true => Finding::drifted("broken"),
            false => Finding::READY,
        };
        let findings: Vec<_> = conditions.into_iter().map(|at| (at, finding(at))).collect();
        let passes =
            findings.iter().all(|(at, found)| found.state == Verdict::Ready || !declared.conditions[*at].counts());
        let reading = VersionReading { value: self.content(asset).to_string(), stamp: None };
        Evaluation {
            findings,
            version: (version && passes).then(|| if table.checks_fail { Err("outage".into()) } else { Ok(reading) }),
        }
    }

    pub fn run_for(&mut self, millis: u64) {
        let end = self.now + millis;
        let mut steps_without_time = 0;
        loop {
            let deadlines =
                self.machines.iter().enumerate().filter_map(|(at, machine)| Some((machine.next_deadline()?, at)));
            // Rounded up, as a real timer is.
            let timer = deadlines.min().map(|(at, machine)| {
                (((at.as_nanosecond() + 999_999) / 1_000_000 - i128::from(self.wall_offset)).max(0) as u64, machine)
            });
            let event = self.agenda.keys().next().map(|&(at, _)| at);
            let Some(next) = event.into_iter().chain(timer.map(|(at, _)| at)).min().filter(|&next| next <= end) else {
                break;
            };
            steps_without_time = if next > self.now { 0 } else { steps_without_time + 1 };
            assert!(steps_without_time < 1_000 * self.specs.len(), "the machine spins");
            self.now = self.now.max(next);
            match timer.filter(|_| event != Some(next)) {
                Some((_, machine)) => self.step(machine, Input::Tick),
                None => self.agenda.pop_first().into_iter().for_each(|(_, due)| self.handle(due)),
            }
        }
        self.now = end;
    }

    fn handle(&mut self, due: Due) {
        match due {
            Due::Evaluated { life, asset, evaluation } if life == self.life => {
                let drifted = self.oracle.evaluation_ends(asset, &evaluation, self.project.asset(self.place(asset)));
                let seen = &mut self.tables[asset].drift_seen_at;
                *seen = drifted.then(|| seen.unwrap_or(self.now));
                self.send(asset, AssetInput::Evaluated(evaluation));
            }
            Due::TryLock { asset, attempt }
                if self.preparing.get(&asset).is_some_and(|current| current.0 == attempt) =>
            {
                let needs_lock =
                    |other: usize| other == asset || (self.specs[asset].batched && self.specs[other].batched);
                if self
                    .tables
                    .iter()
                    .enumerate()
                    .any(|(other, table)| table.sync.as_ref().is_some_and(|sync| sync.orphaned) && needs_lock(other))
                {
                    self.after(50, Due::TryLock { asset, attempt });
                    return self.send(asset, AssetInput::Obstructed(Obstacle::Lock(None)));
                }
                self.send(asset, AssetInput::Granted(Uuid::from_u64_pair(attempt, 0)));
            }
            Due::SyncStarts(leader) => self.start_sync(leader),
            Due::SyncEnds(leader) => self.end_sync(leader),
            Due::Save if self.save_is_due => self.save(),
            Due::Start if self.machines.is_empty() => self.start_from_disk(),
            _ => {}
        }
    }

    /// Machines that have the stored state, for a forecast.
    pub fn for_forecast(&self) -> Vec<Machine> {
        let restore = |component: &Arc<nagi::model::Component>| {
            let record = |asset: &Arc<nagi::model::Asset>| self.memory[number(&asset.name)].clone();
            let stored =
                component.assets().map(|asset| Stored { record: record(asset), selected: true, ..Stored::default() });
            Machine::restore(component.clone(), self.policy, Mode::Forecast, self.wall_clock(), stored.collect())
        };
        self.project.components.iter().map(restore).collect()
    }

    /// The Asset that `why` ends at.
    pub fn root_cause(&self, asset: usize) -> usize {
        let machine = &self.machines[self.place(asset).component];
        let root = &machine.component().asset(*machine.trace(self.place(asset).id).last().unwrap()).name;
        number(root)
    }
}
