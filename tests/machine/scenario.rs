//! What a simulated world holds, and what can happen to it.

use std::{sync::Arc, time::Duration};

use nagi::model::{
    Action, Asset, Check, Command, Condition, Config, DbtNode, DbtProject, Entry, Generated, Name, Period, Policy,
    Project, Repair, Severity, Stage, Step, Version, VersionSource, Zone,
};

/// Times are in milliseconds.
#[derive(Clone, Debug)]
pub struct Spec {
    /// Earlier Assets, by position.
    pub upstreams: Vec<usize>,
    pub role: Role,
    pub interval: Option<u64>,
    pub versioned: bool,
    pub min_sync_interval: Option<u64>,
    pub sync_takes: u64,
    pub check_takes: u64,
    /// Its sync reads its upstreams and always writes the same.
    pub constant: bool,
    /// One run of a tool builds it with all others that are.
    pub batched: bool,
    /// For what the fields above cannot say. Conditions that it adds are numbered from 1.
    pub edit: Option<fn(&mut Asset)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Auto,
    Manual,
    /// No sync. Below other Assets it is a view of them.
    Watched,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Happening {
    /// New input arrives, and the check fails until a sync has loaded it.
    Drift(usize),
    /// The check fails, and a sync rebuilds the same data.
    Break(usize),
    /// Someone else loads the input. Only after Nagi has had the time to record the drift.
    RepairOutside(usize),
    /// The data changes and stays healthy.
    Feed(usize),
    /// As `Feed`, announced by `trigger --changed`.
    Announce(usize),
    Trigger(usize),
    SyncByHand(usize),
    FailSyncs(usize, bool),
    FailChecks(usize, bool),
    Halt(usize),
    Resume(usize),
    /// Adds the edge from the first to the second, or removes it, and reloads.
    ToggleEdge(usize, usize),
    RestartControllers,
    /// `kill -9`. Running syncs die with the daemon, or outlive it.
    Crash {
        syncs_survive: bool,
        down_for: u64,
    },
    /// The wall clock jumps by this many seconds.
    StepClock(i64),
}

pub fn asset(upstreams: &[usize]) -> Spec {
    Spec {
        upstreams: upstreams.to_vec(),
        role: Role::Auto,
        interval: None,
        versioned: false,
        min_sync_interval: None,
        sync_takes: 100,
        check_takes: 10,
        constant: false,
        batched: false,
        edit: None,
    }
}

/// A root that is polled every second.
pub fn root() -> Spec {
    Spec { interval: Some(1_000), ..asset(&[]) }
}

pub fn policy() -> Policy {
    Config::default().policy
}

pub fn period(millis: u64) -> Period {
    Period::new(Duration::from_millis(millis))
}

/// Sorts as its number does.
pub fn name(number: usize) -> Name {
    format!("a{number:06}").parse().unwrap()
}

pub fn number(name: &str) -> usize {
    name[1..].parse().unwrap()
}

fn command() -> Command {
    Command { args: ["simulated"].into_iter().collect(), env: Default::default() }
}

/// Adds an `onDrift` entry with one condition and, if it is named, a sync.
pub fn add_entry(asset: &mut Asset, interval: Option<u64>, sync: Option<&str>) {
    let at = asset.conditions.len();
    asset.conditions.push(Condition {
        name: format!("c{at}").into(),
        check: Check::Command(command()),
        interval: interval.map(period),
        check_at: None,
        timeout: period(1_000),
        evaluate_cache_ttl: None,
        timezone: Zone::UTC,
        severity: Severity::Error,
    });
    let steps = vec![Step { stage: Stage::Run, action: Action::Command(command()), timeout: period(1_000) }];
    let sync = sync.map(|name| Repair { name: name.parse().unwrap(), steps, timeout: None, pool: None });
    asset.on_drift.push(Entry { conditions: "checks".parse().unwrap(), range: at..at + 1, sync });
}

fn build_in_batches(asset: &mut Asset) {
    let origin: Name = "tool".parse().unwrap();
    let project = DbtProject {
        origin: origin.clone(),
        dir: Default::default(),
        profiles_dir: Default::default(),
        work_dir: Default::default(),
        profile: String::new(),
        target: String::new(),
        env: Default::default(),
        threads: None,
        cloud_credentials: None,
        file: None,
    };
    let node = DbtNode { project: Arc::new(project), unique_id: String::new(), selector: String::new(), children: 0 };
    asset.on_drift[0].sync.as_mut().unwrap().steps[0].action = Action::Dbt(Box::new(node));
    let ordered_after = asset.upstreams.clone();
    let generated = Generated {
        origin,
        entry: 0,
        ordered_after,
        definition: None,
        unverifiable: false,
        read_by_tests_of: Vec::new(),
    };
    asset.generated = Some(Box::new(generated));
}

pub fn project(specs: &[Spec], policy: Policy) -> Project {
    let assets = specs.iter().enumerate().map(|(at, spec)| {
        let mut asset = Asset::new(name(at));
        asset.upstreams = spec.upstreams.iter().copied().map(name).collect();
        asset.upstreams.sort();
        asset.auto_sync = spec.role != Role::Manual;
        asset.min_sync_interval = spec.min_sync_interval.map(period);
        let (source, interval) = (VersionSource::Command(command()), spec.interval.map(period));
        asset.version =
            spec.versioned.then(|| Box::new(Version { source, interval, timeout: period(1_000), checked: false }));
        add_entry(&mut asset, spec.interval, (spec.role != Role::Watched).then_some("build"));
        if spec.batched && spec.role != Role::Watched {
            build_in_batches(&mut asset);
        }
        spec.edit.iter().for_each(|edit| edit(&mut asset));
        Arc::new(asset)
    });
    Project::new("/".into(), Config { policy, ..Config::default() }, assets.collect()).unwrap()
}
