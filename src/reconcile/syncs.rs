//! A sync's life in the machine: prepared, begun, ended.

use std::sync::Arc;

use uuid::Uuid;

use super::{
    Effect, Machine, Obstacle, Urgency,
    decide::{Choice, Motive},
    node::{Activity, Debt, Need, Preparing},
};
use crate::model::{AssetId, Cause, Check, DbtTest, Event, Outcome, Run, Stage, SyncSummary, Verdict};

impl Machine {
    pub(super) fn note_obstacle(&mut self, id: AssetId, obstacle: Obstacle) {
        if let Activity::Preparing(preparing) = &self.node(id).activity {
            let waiting = Preparing { has_slot: false, obstacle: Some(obstacle), ..(**preparing).clone() };
            self.set_activity(id, Activity::Preparing(Box::new(waiting)));
        }
    }

    pub(super) fn note_grant(&mut self, id: AssetId, execution: Uuid) {
        if let Activity::Preparing(preparing) = &mut self.nodes[id.index()].activity {
            preparing.obstacle = None;
            preparing.granted = Some(execution);
            if preparing.has_slot { self.granted.push_front(id) } else { self.granted.push_back(id) }
        }
    }

    pub(super) fn refuse_hand_syncs_if_halted(&mut self, id: AssetId) {
        let node = self.node_mut(id);
        if node.halted && node.hand_sync().is_some() {
            for order in std::mem::take(&mut node.requests().syncs) {
                self.emit(id, Effect::Refuse(order.ticket));
            }
        }
    }

    /// `promised` are the upstreams that its batch builds first. Returns the effect that starts it.
    pub(super) fn begin_sync(
        &mut self,
        id: AssetId,
        Choice { entry, motive }: Choice,
        execution: Uuid,
        promised: &[AssetId],
        leads: bool,
    ) -> Effect {
        let asset = self.asset(id).clone();
        let mut by_hand = None;
        if motive == Motive::ByHand {
            // A batch may get to an Asset while it is only reserved.
            let requests = self.node_mut(id).requests();
            if requests.syncs.is_empty() {
                requests.reservations.clear()
            } else {
                by_hand = Some(requests.syncs.remove(0))
            }
        }
        let readings = &self.record(id).readings;
        let sync = asset.on_drift[entry].sync.as_ref().expect("only an entry with a sync is chosen");
        let (cause, ready_before) = match motive {
            Motive::Drift { condition } => {
                let must_hold = |&at: &usize| {
                    let condition = &asset.conditions[at];
                    // Data grows old by itself, so Freshness cannot show that a sync did harm.
                    condition.counts()
                        && !matches!(
                            condition.check,
                            Check::Freshness { .. } | Check::Test(DbtTest { reads_beside: true, .. })
                        )
                        && readings[at].finding.state == Verdict::Ready
                };
                let reason = readings[condition].finding.reason.clone().unwrap_or_default();
                let cause = Cause::Drift { condition: asset.conditions[condition].name.clone(), reason };
                (cause, (0..readings.len()).filter(must_hold).collect())
            }
            Motive::Owed if Some(entry) != asset.owed_entry() => (Cause::Interrupted, Vec::new()),
            Motive::Owed if !promised.is_empty() => (self.cause_in_batch(promised), Vec::new()),
            Motive::Owed => (self.cause_of_debt(id), Vec::new()),
            Motive::ByHand => (Cause::ByHand, Vec::new()),
        };
        // Another entry's repair (of grants, say) may not read the upstreams at all.
        let is_whole = by_hand.as_ref().is_none_or(|order| order.stages.contains(&Stage::Run));
        let pays = is_whole && asset.owed_entry().is_some_and(|owed| asset.on_drift[owed].sync.as_ref() == Some(sync));
        let summary = Arc::new(SyncSummary {
            id: execution,
            sync: sync.name.clone(),
            cause,
            started: self.now,
            ended: None,
            outcome: None,
        });
        let run = Run {
            summary: summary.clone(),
            pays: pays.then(|| self.generations_after(id, promised)),
            definition: asset.definition().cloned(),
            entry: Some(entry),
            ready_before,
            ticket: by_hand.as_ref().map(|order| order.ticket.0),
            jobs: if let Activity::Preparing(preparing) = &self.node(id).activity {
                preparing.jobs.clone()
            } else {
                None
            },
        };
        let precedes_first_version = asset.version.is_some() && self.record(id).version.is_none();
        let can_be_worked_out = motive == Motive::Owed && asset.min_sync_interval.is_none() && !precedes_first_version;
        self.edit(id, if can_be_worked_out { Urgency::Soon } else { Urgency::BeforeSyncs }).running =
            Some(Box::new(run));

        // It never comes to owe the change that its batch brings it, and must still hold up what is below.
        self.carry(id, promised.iter().filter_map(|&upstream| self.node(upstream).own_wave()).min());
        if motive == Motive::ByHand {
            let wave = self.new_wave(id);
            self.carry(id, Some(wave));
        }
        self.node_mut(id).rechecked = false;
        let debt = self.node_mut(id).debt.take_if(|_| pays);
        self.set_activity(
            id,
            Activity::Syncing { has_slot: leads, debt, ticket: by_hand.as_ref().map(|order| order.ticket) },
        );
        self.touched.insert(id);
        self.report(id, Event::SyncStarted(summary.clone()));
        if leads { Effect::Begin { summary, by_hand } } else { Effect::Join { summary, by_hand } }
    }

    pub(super) fn finish_sync(&mut self, id: AssetId, outcome: Option<Outcome>) {
        let Activity::Syncing { debt, ticket, .. } = self.set_activity(id, Activity::Idle) else {
            panic!("{} is not syncing", self.asset(id).name);
        };
        let mut run = self.edit(id, Urgency::Soon).running.take().expect("a syncing Asset records its run");
        let pays = run.pays.take();
        let node = self.node_mut(id);
        node.requests.iter_mut().for_each(|requests| requests.evaluations.extend(ticket));
        if outcome != Some(Outcome::Succeeded) {
            node.debt = Debt::merge(node.debt, debt);
        }
        let Some(outcome) = outcome else {
            node.carrying = node.carrying.filter(|_| node.record.pending.is_some());
            return self.report(id, Event::SyncCalledOff(run.summary.id));
        };

        let summary = Arc::make_mut(&mut run.summary);
        summary.ended = Some(self.now);
        summary.outcome = Some(outcome.clone());
        self.edit(id, Urgency::Soon).last_sync = Some(run.summary.clone());
        self.report(id, Event::SyncEnded(run.summary.clone()));
        match outcome {
            Outcome::Succeeded => {
                let origin = self.origin_of(id, &run.summary.cause);
                self.edit(id, Urgency::Soon).pending.get_or_insert(origin);
                self.carry(id, debt.map(|debt| debt.wave));
                let sync_of = |entry: Option<usize>| self.asset(id).on_drift.get(entry?)?.sync.as_ref();
                if run.entry.is_none() || sync_of(self.record(id).unfinished) == sync_of(run.entry) {
                    self.edit(id, Urgency::Soon).unfinished = None;
                    self.recount_debt(id);
                }
                if let Some(generations) = pays {
                    self.edit(id, Urgency::Soon).definition = run.definition.take();
                    self.pay(id, generations);
                    self.note_duration(id, run.summary.duration().unwrap_or_default());
                }
                self.note_success(id);
            }
            Outcome::Failed(_) | Outcome::TimedOut(_) => self.note_failure(id),
            // No evaluation is forced before the next sync: what was cut off may still be running.
            Outcome::Interrupted => return self.owe_again(id, run.entry),
        }
        self.edit(id, Urgency::Soon).unjudged = Some(run);
        self.node_mut(id).require(Need::Full);
    }

    fn owe_again(&mut self, id: AssetId, entry: Option<usize>) {
        self.node_mut(id).require(Need::Start);
        if let Some(entry) = entry.or(self.asset(id).owed_entry()) {
            self.edit(id, Urgency::Soon).unfinished.get_or_insert(entry);
            let horizon = self.last_wave;
            let node = self.node_mut(id);
            node.owes = true;
            node.debt = Debt::merge(node.debt, Some(Debt { wave: node.carrying.unwrap_or(horizon), horizon }));
        }
    }
}
