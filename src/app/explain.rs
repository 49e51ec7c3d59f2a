//! The machine's reason for waiting, in words, with what a person can do about it.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Scene;
use crate::{
    model::{AssetId, Cause, Outcome, State, Verdict, between, roughly, text::some_of},
    reconcile::{Machine, Wait},
};

#[derive(Serialize, Deserialize)]
pub struct NextStep {
    pub purpose: String,
    pub command: String,
}

pub struct Explainer<'a> {
    scene: &'a Scene,
    machine: &'a Machine,
    now: Timestamp,
    /// The Asset at the top of each block, remembered so that a deep chain is walked once.
    roots: HashMap<AssetId, AssetId>,
}

impl<'a> Explainer<'a> {
    pub fn new(scene: &'a Scene, machine: &'a Machine) -> Self {
        Self { scene, machine, now: Timestamp::now(), roots: HashMap::new() }
    }

    fn name(&self, id: AssetId) -> &'a str {
        &self.machine.component().asset(id).name
    }

    fn root_of_block(&mut self, id: AssetId) -> AssetId {
        let (mut path, mut here) = (Vec::new(), id);
        let root = loop {
            if let Some(&root) = self.roots.get(&here) {
                break root;
            }
            match self.machine.is_blocked(here).then(|| self.machine.waits_on(here)).flatten() {
                Some(upstream) => path.push(std::mem::replace(&mut here, upstream)),
                None => break here,
            }
        };
        self.roots.extend(path.into_iter().map(|below| (below, root)));
        root
    }

    /// What is wrong with the Asset itself.
    pub fn trouble(&self, id: AssetId) -> Option<String> {
        let (asset, record) = (self.machine.component().asset(id), self.machine.record(id));
        if let Some(run) = &record.running {
            return Some(format!("because {}", run.summary.cause));
        }
        record.reason(asset).or_else(|| {
            let changed = some_of(self.machine.changed_upstreams(id).map(|upstream| self.name(upstream)));
            match (changed.is_empty(), record.unfinished.is_some()) {
                (false, _) => Some(format!("{changed} changed since it was built")),
                (true, true) => Some("its last sync was interrupted".to_owned()),
                (true, false) => self.machine.is_edited(id).then(|| Cause::Edited.to_string()),
            }
        })
    }

    /// Why it does not simply go ahead. `None` if there is nothing to say.
    pub fn waiting(&mut self, id: AssetId) -> Option<String> {
        let (name, record) = (&self.machine.component().asset(id).name, self.machine.record(id));
        let left = |until| roughly(between(self.now, until));
        let failure = record.last_sync.as_ref().and_then(|sync| sync.outcome.as_ref()?.failure());
        let last_failure = failure.map_or(String::new(), |failure| format!(": {failure}"));
        Some(match self.machine.wait(id) {
            Wait::Nothing => return None,
            Wait::Evaluating if self.machine.state(id) == State::Ready => return None,
            Wait::Evaluating => "being evaluated".to_owned(),
            Wait::Syncing => {
                let sync = &record.running.as_ref()?.summary;
                format!("`{}` has been running for {}", sync.sync, roughly(between(sync.started, self.now)))
            }
            Wait::EvaluationSlot | Wait::SyncSlot if !self.scene.is_served() => match record
                .verdict(self.machine.component().asset(id))
            {
                None => "not evaluated yet".to_owned(),
                Some(Verdict::Ready) if self.machine.state(id) == State::Ready => return None,
                Some(_) if failure.is_some() => format!("no daemon is running, and its last sync failed{last_failure}"),
                Some(_) => "no daemon is running".to_owned(),
            },
            Wait::EvaluationSlot | Wait::SyncSlot if self.scene.is_remote(name) => match self.scene.replica_of(name) {
                Some(_) if self.machine.state(id) == State::Ready => return None,
                Some(replica) => format!("it is next in line at {replica}"),
                None => "no live replica holds it".to_owned(),
            },
            Wait::EvaluationSlot => "waits for a slot under maxEvaluateConcurrency".to_owned(),
            Wait::SyncSlot => "its sync waits for a slot under maxSyncConcurrency".to_owned(),
            Wait::Batch => "its sync waits for the next run of dbt".to_owned(),
            Wait::Obstacle(obstacle) => format!("its sync waits for {obstacle}"),
            Wait::Blocked => {
                let root = self.root_of_block(id);
                let verdict = self.machine.record(root).verdict(self.machine.component().asset(root));
                let state = match verdict {
                    Some(Verdict::Drifted) => "is Drifted",
                    Some(Verdict::Error) => "is in Error",
                    Some(Verdict::Ready) | None => "has not been evaluated yet",
                };
                format!("blocked by {}, which {state}", self.name(root))
            }
            Wait::ChangeAbove => {
                format!("waits for a change that is still on its way through {}", self.name(self.machine.waits_on(id)?))
            }
            Wait::Halted => {
                let reason = self.scene.halt(&self.machine.component().asset(id).name).and_then(|halt| halt.reason);
                format!("halted by a person{}", reason.map_or(String::new(), |reason| format!(": {reason}")))
            }
            Wait::Suspended => format!("suspended, as {}{last_failure}", record.suspension.as_ref()?.guardrail),
            Wait::Cooldown(until) if failure.is_some() => {
                format!("tries again in {}, as its sync failed{last_failure}", left(until))
            }
            Wait::Cooldown(until) => {
                format!("tries again in {}, as its sync succeeded and did not repair it", left(until))
            }
            Wait::MinSyncInterval(until) => format!("minSyncInterval holds its sync for another {}", left(until)),
            Wait::Reserved => "a `nagi sync` is about to get to it".to_owned(),
            Wait::Person => "autoSync is off".to_owned(),
            Wait::OutsideRepair => "no sync is declared for this drift".to_owned(),
            Wait::Retry => "its check cannot run, and an Error starts no sync".to_owned(),
            Wait::Unselected => "outside the daemon's selection".to_owned(),
            Wait::Shutdown => "the daemon is shutting down".to_owned(),
        })
    }

    /// For the Asset that is the root cause. The first is the one to take now.
    pub fn next_steps(&self, id: AssetId) -> Vec<NextStep> {
        let (name, record) = (self.name(id), self.machine.record(id));
        let step = |purpose: &str, command: String| NextStep { purpose: purpose.to_owned(), command };
        let logs = || step("see what its sync printed", format!("nagi logs {name}"));
        let sync = |purpose| step(purpose, format!("nagi sync --select {name}"));
        let resume = |purpose| step(purpose, format!("nagi serve resume --select {name}"));
        let has_failed =
            record.last_sync.as_ref().is_some_and(|sync| sync.outcome.as_ref().and_then(Outcome::failure).is_some());
        let is_ready = self.machine.state(id) == State::Ready;
        match self.machine.wait(id) {
            Wait::Halted => vec![resume("lift the halt")],
            Wait::Suspended => vec![
                logs(),
                resume(if self.scene.is_served() {
                    "once the cause is fixed (and, if you edited the project, after `nagi serve reload`)"
                } else {
                    "once the cause is fixed"
                }),
            ],
            Wait::Cooldown(_) => vec![logs(), sync("once the cause is fixed, without waiting")],
            Wait::MinSyncInterval(_) => vec![sync("sync it without waiting")],
            Wait::Person | Wait::Unselected => vec![sync("sync it by hand")],
            Wait::OutsideRepair => vec![step("once the data has been repaired", format!("nagi trigger {name}"))],
            Wait::Retry => vec![step("run its checks again", format!("nagi evaluate --select {name}"))],
            Wait::Syncing => vec![step("watch its sync", format!("nagi logs {name} --follow"))],
            _ if is_ready && self.scene.halt(&self.machine.component().asset(id).name).is_some() => {
                vec![resume("lift the halt")]
            }
            _ if is_ready => vec![step("as nothing is wrong, see its past syncs", format!("nagi inspect {name}"))],
            _ if self.scene.is_served() => {
                vec![step("as it goes on by itself, see what is ahead", "nagi plan".to_owned())]
            }
            _ => {
                let converge = step("bring everything up to date", "nagi serve --once".to_owned());
                has_failed.then(logs).into_iter().chain([converge]).collect()
            }
        }
    }
}
