//! The pure state machine of one component: an input and the time go in, effects come out.
//!
//! An input changes some facts and marks the Assets that it touched. [`Machine::settle`] then asks
//! [`Machine::decide`] about each of those, upstreams first, and marks the downstreams of any whose
//! shadow (what it blocks or holds back) has moved. A step therefore costs what it touches.

mod batches;
mod changes;
mod decide;
mod dispatch;
mod dropped_edges;
mod evaluations;
mod forecast;
mod guardrails;
mod messages;
mod node;
mod queue;
mod ranks;
mod restore;
mod shares;
mod syncs;
mod timers;
mod view;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

pub use decide::Wait;
pub use dropped_edges::keep_debts_of_dropped_edges;
pub use forecast::{Forecast, PlannedSync, forecast};
use jiff::Timestamp;
pub use messages::*;
use node::{Activity, Node, Wave};
pub use queue::FairQueue;
pub use restore::{Mode, Stored};
pub use shares::{Ambition, Portion, Stake, Standing, bundles, divide};

use crate::model::{Asset, AssetId, Component, Event, Policy, Record};

pub struct Machine {
    component: Arc<Component>,
    policy: Policy,
    mode: Mode,
    nodes: Vec<Node>,
    ranks: ranks::Ranks,
    started: Timestamp,
    now: Timestamp,
    last_wave: Wave,
    /// How many Assets have a change under way in or above them.
    in_waves: usize,
    touched: BTreeSet<AssetId>,
    timers: BTreeSet<(Timestamp, AssetId)>,
    evaluation_queue: VecDeque<AssetId>,
    sync_queue: FairQueue<AssetId>,
    /// Syncs that hold their locks and lack only a slot.
    granted: VecDeque<AssetId>,
    batches: batches::Batches,
    evaluations: usize,
    sync_slots: usize,
    /// Syncs that are being prepared or are running.
    syncs: usize,
    draining: bool,
    considered: u64,
    edited: Vec<AssetId>,
    output: Output,
}

impl Machine {
    pub fn step(&mut self, input: Input, now: Timestamp) -> Output {
        self.now = now;
        match input {
            Input::Tick => self.fire_timers(),
            Input::ClockStepped(by) => self.shift_times(by),
            Input::Drain => {
                self.draining = true;
                self.touched.extend(self.component.ids());
            }
            Input::Asset(id, input) => self.apply(id, input),
        }
        self.settle();
        self.take_output()
    }

    /// Takes an input in, and leaves what follows from it to the next step.
    pub fn apply(&mut self, id: AssetId, input: AssetInput) {
        self.touched.insert(id);
        let node = &mut self.nodes[id.index()];
        match input {
            AssetInput::Evaluated(evaluation) => self.finish_evaluation(id, evaluation),
            AssetInput::Obstructed(obstacle) => self.note_obstacle(id, obstacle),
            AssetInput::Sited(sites) => {
                if let Activity::Preparing(preparing) = &mut node.activity {
                    preparing.jobs = Some(Box::new(sites));
                }
            }
            AssetInput::Granted(execution) => self.note_grant(id, execution),
            AssetInput::SyncEnded(outcome) => self.finish_sync(id, outcome),
            AssetInput::Halted(halted) => node.halted = halted,
            AssetInput::Resume => self.resume(id),
            AssetInput::Trigger { changed } => self.trigger(id, changed),
            AssetInput::Evaluate(ticket) => node.requests().evaluations.push(ticket),
            AssetInput::Reserve(ticket) => node.requests().reservations.push(ticket),
            AssetInput::SyncByHand(order) => {
                node.requests().reservations.retain(|&ticket| ticket != order.ticket);
                node.requests().syncs.push(order);
            }
            AssetInput::Withdraw(withdrawn) => {
                node.requests().reservations.retain(|&ticket| ticket != withdrawn);
                node.requests().syncs.retain(|order| order.ticket != withdrawn);
            }
        }
    }

    fn settle(&mut self) {
        while !self.touched.is_empty() {
            while let Some(id) = self.touched.pop_first() {
                self.considered += 1;
                self.act_on(id);
                self.recast_shadow(id);
            }
            self.dispatch();
        }
        self.ranks.refresh(&self.component, self.in_waves == 0);
    }

    fn take_output(&mut self) -> Output {
        let mut output = std::mem::take(&mut self.output);
        for id in std::mem::take(&mut self.edited) {
            let node = &mut self.nodes[id.index()];
            output.records.extend(node.edited.take().map(|urgency| (id, node.record.clone(), urgency)));
        }
        output
    }

    pub fn component(&self) -> &Arc<Component> {
        &self.component
    }

    pub fn record(&self, id: AssetId) -> &Arc<Record> {
        &self.node(id).record
    }

    /// When to send the next [`Input::Tick`].
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.first().map(|&(at, _)| at)
    }

    /// Whether nothing is running, queued or waiting for a lock.
    pub fn is_idle(&self) -> bool {
        self.evaluations == 0 && !self.is_syncing()
    }

    /// How many decisions it has made, which is the measure of its work.
    pub fn assets_considered(&self) -> u64 {
        self.considered
    }

    pub fn is_evaluating(&self) -> bool {
        self.evaluations > 0
    }

    pub fn is_syncing(&self) -> bool {
        self.syncs > 0
    }

    /// How many syncs are being prepared or are running.
    pub fn syncs(&self) -> usize {
        self.syncs
    }

    fn asset(&self, id: AssetId) -> &Arc<Asset> {
        self.component.asset(id)
    }

    fn node(&self, id: AssetId) -> &Node {
        &self.nodes[id.index()]
    }

    fn node_mut(&mut self, id: AssetId) -> &mut Node {
        &mut self.nodes[id.index()]
    }

    /// The only way to change a record, so that no change goes unsaved.
    fn edit(&mut self, id: AssetId, urgency: Urgency) -> &mut Record {
        let node = &mut self.nodes[id.index()];
        if node.edited.is_none() {
            self.edited.push(id);
        }
        node.edited = node.edited.max(Some(urgency));
        Arc::make_mut(&mut node.record)
    }

    /// The only way to change an activity, so that the counts of limited work stay right.
    fn set_activity(&mut self, id: AssetId, activity: Activity) -> Activity {
        let (evaluations, syncs, slots) = activity.load();
        let before = std::mem::replace(&mut self.node_mut(id).activity, activity);
        let (evaluations_before, syncs_before, slots_before) = before.load();
        self.evaluations = self.evaluations + evaluations - evaluations_before;
        self.syncs = self.syncs + syncs - syncs_before;
        self.sync_slots = self.sync_slots + slots - slots_before;
        self.count_for_batches(id);
        before
    }

    fn emit(&mut self, id: AssetId, effect: Effect) {
        self.output.effects.push((id, effect));
    }

    fn report(&mut self, id: AssetId, event: Event) {
        self.emit(id, Effect::Report(event));
    }
}
