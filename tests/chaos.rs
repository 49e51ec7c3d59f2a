//! The real binary under random kills, restarts and reloads while waves run.
//! `NAGI_FAULTS` sets how many, and `NAGI_SEED` the graph and the order.

use std::{thread::sleep, time::Duration};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Project, step, until, with};

const ASSETS: usize = 14;
const ROOTS: usize = 3;

pub fn faults_and_dice(default_faults: u64) -> (u64, Rng) {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    (setting("NAGI_FAULTS", default_faults), Rng::with_seed(setting("NAGI_SEED", 1)))
}

/// A root holds the last input that it loaded. Any other Asset holds the lines of its upstreams,
/// and its check cannot tell old data from new, so only propagation keeps it right.
pub struct Waves<'a> {
    project: &'a Project,
    /// The upstreams of each Asset.
    graph: Vec<Vec<usize>>,
    /// A sync lasts from one to nine times this.
    millis: usize,
}

impl<'a> Waves<'a> {
    pub fn declare(project: &'a Project, graph: Vec<Vec<usize>>, millis: usize) -> Self {
        let waves = Self { project, graph, millis };
        (0..waves.graph.len()).for_each(|asset| waves.edit(asset, 0));
        (0..ROOTS).for_each(|root| waves.feed(root, 0));
        waves
    }

    fn edit(&self, asset: usize, edition: u64) {
        let upstreams: Vec<String> = self.graph[asset].iter().map(|upstream| format!("a{upstream}")).collect();
        let (reads, check) = match asset {
            ..ROOTS => (
                format!("a{asset}.input"),
                json!({"run": ["cmp", "-s", format!("a{asset}.input"), format!("a{asset}.data")], "interval": "50ms"}),
            ),
            _ => (upstreams.join(".data ") + ".data", json!({"run": ["test", "-e", format!("a{asset}.data")]})),
        };
        let seconds = ((asset % 9 + 1) * self.millis) as f64 / 1e3;
        let work = format!("sort -u {reads} > a{asset}.new; sleep {seconds}; mv a{asset}.new a{asset}.data");
        let script = format!("flock -n -E 99 a{asset}.busy sh -c '{work}'; [ $? != 99 ] || touch doubled # {edition}");
        let version = (asset % 4 == 3).then(|| json!({"type": "Files", "paths": [format!("a{asset}.data")]}));
        let (spec, check) =
            (json!({"upstreams": upstreams, "version": version}), with(check, json!({"type": "Command"})));
        self.project.watch(&format!("a{asset}"), spec, check, json!({"run": step(&script)}));
    }

    pub fn feed(&self, root: usize, number: u64) {
        self.project.write(&format!("a{root}.input"), format!("a{root} {number}\n"));
    }

    pub fn have_arrived(&self) -> bool {
        let read = |asset: usize, ending: &str| self.project.read(&format!("a{asset}.{ending}"));
        self.graph.iter().enumerate().all(|(asset, upstreams)| {
            let inputs: Vec<String> = upstreams.iter().map(|&upstream| read(upstream, "data")).collect();
            let lines: std::collections::BTreeSet<&str> = inputs.iter().flat_map(|input| input.lines()).collect();
            read(asset, "data") == if asset < ROOTS { read(asset, "input") } else { Vec::from_iter(lines).join("\n") }
        })
    }
}

#[test]
fn random_faults_lose_no_change_and_double_no_sync() {
    let ((faults, mut dice), project) = (faults_and_dice(40), Project::new());
    project.configure(json!({"cooldownInitialSecs": 1, "cooldownMaxSecs": 1, "supervision": {"intensity": 1_000}}));
    let upstreams = |asset: usize| {
        if asset < ROOTS { Vec::new() } else { vec![dice.usize(0..asset), dice.usize(asset.saturating_sub(4)..asset)] }
    };
    let waves = Waves::declare(&project, (0..ASSETS).map(upstreams).collect(), 10);

    let mut daemon = project.serve("");
    for fault in 1..=faults {
        waves.feed(dice.usize(0..ROOTS), fault);
        sleep(Duration::from_millis(dice.u64(0..300)));
        match dice.u8(0..4) {
            0 | 1 => {
                drop(daemon);
                daemon = project.serve("");
            }
            2 => {
                let id = dice
                    .choice(["controller:a0", "controller:a0", "manager", "evaluations", "state", "syncs"])
                    .unwrap();
                project.run(&format!("serve restart {id}")).exits(0);
            }
            _ => {
                waves.edit(dice.usize(0..ASSETS), fault);
                // A new Asset under two others may merge their components, and removing it splits them again.
                project.declare(
                    "Asset",
                    "bridge",
                    json!({"upstreams": if dice.bool() { vec!["a0", "a1", "a2"] } else { vec![] }}),
                );
                daemon.signal(Signal::HUP);
            }
        }
        // A later change would cover up a lost one, so look often.
        if fault % 4 == 0 {
            until(&format!("every Asset holds the newest data after fault {fault}"), || waves.have_arrived());
        }
    }
    assert!(!project.has("doubled"), "two syncs of one Asset ran at once");
}
