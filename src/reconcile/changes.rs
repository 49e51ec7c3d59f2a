//! How a change is made, passed down and paid for.

use std::sync::Arc;

use super::{
    Machine, Urgency, Wait,
    decide::Decision,
    node::{Activity, Debt, FIRST_WAVE, Need, Shadow, Wave, oldest},
};
use crate::model::{AssetId, Beginning, Cause, Event, Generations, Origin};

/// A cause names at most this many of the upstreams that changed.
pub const UPSTREAMS_NAMED: usize = 20;

impl Machine {
    /// Notes a change that begins in this Asset. It goes down once the checks pass.
    pub(super) fn begin_change(&mut self, id: AssetId, how: Beginning) {
        if self.record(id).pending.is_none() {
            let origin = self.origin_here(id, how);
            self.edit(id, Urgency::BeforeSyncs).pending = Some(origin);
        }
        self.break_promise(id);
        let wave = self.new_wave(id);
        self.carry(id, Some(wave));
    }

    pub(super) fn origin_here(&self, id: AssetId, how: Beginning) -> Arc<Origin> {
        Arc::new(Origin { asset: self.asset(id).name.clone(), how, at: self.now })
    }

    /// What the first look at an Asset finds was under way before the machine started.
    pub(super) fn new_wave(&mut self, id: AssetId) -> Wave {
        if self.node(id).unconfirmed {
            return FIRST_WAVE;
        }
        self.wave_shown_early(id).unwrap_or_else(|| {
            self.last_wave += 1;
            self.last_wave
        })
    }

    /// A view shows a change as soon as it is made above, so a look at it can find one before its turn.
    pub(super) fn wave_shown_early(&self, id: AssetId) -> Option<Wave> {
        let node = self.node(id);
        oldest(node.debt.map(|debt| debt.wave), node.oldest_wave_above())
            .filter(|_| self.asset(id).owed_entry().is_none())
    }

    pub(super) fn carry(&mut self, id: AssetId, wave: Option<Wave>) {
        let node = self.node_mut(id);
        node.carrying = oldest(node.carrying, wave);
    }

    pub(super) fn trigger(&mut self, id: AssetId, changed: bool) {
        let node = self.node_mut(id);
        node.require(Need::Trigger);
        if changed {
            if let Activity::Evaluating(evaluating) = &mut node.activity {
                evaluating.overtaken = true;
            }
            self.begin_change(id, Beginning::Declared);
            self.edit(id, Urgency::BeforeSyncs).declared = true;
        }
    }

    /// Rules 1 and 2: the Asset has changed, and each direct downstream owes a sync.
    pub(super) fn pass_change_down(&mut self, id: AssetId, origin: Arc<Origin>) {
        let now = self.now;
        let record = self.edit(id, Urgency::Soon);
        let generation = record.next_generation();
        (record.generation, record.skipped) = (generation, 0);
        record.changed_at = Some(now);
        record.last_change = Some(origin.clone());
        let wave = self.node(id).carrying.unwrap_or_else(|| self.new_wave(id));
        let debt = Debt { wave, horizon: self.last_wave };
        let mut downstreams = 0;
        for (downstream, place) in self.component.downstreams_with_places(id) {
            let node = &mut self.nodes[downstream.index()];
            if node.record.built_from.get(place).is_some_and(|&(_, built)| built >= generation) {
                continue;
            }
            node.owes = true;
            node.debt = Debt::merge(node.debt, Some(debt));
            self.touched.insert(downstream);
            downstreams += 1;
        }
        let readers = self.asset(id).generated.iter().flat_map(|generated| &generated.read_by_tests_of);
        for reader in readers.filter_map(|name| self.component.find(name)).collect::<Vec<_>>() {
            self.trigger(reader, false);
            self.touched.insert(reader);
        }
        self.report(id, Event::Changed { origin, downstreams });
    }

    /// Rules 7 and 8. A view takes the change over; an Asset that is synced by hand keeps owing.
    pub(super) fn evaluate_instead(&mut self, id: AssetId) {
        let debt = self.node_mut(id).debt.take();
        self.node_mut(id).require(Need::Full);
        self.carry(id, debt.map(|debt| debt.wave));
        if self.asset(id).owed_entry().is_none() {
            let origin = self.origin_of(id, &self.cause_of_debt(id));
            self.edit(id, Urgency::Soon).pending.get_or_insert(origin);
            self.pay(id, self.upstream_generations(id));
        }
    }

    pub(super) fn pay(&mut self, id: AssetId, generations: Generations) {
        // A batch may already have built it from a generation that is yet to come.
        let built_from = &mut self.edit(id, Urgency::Soon).built_from;
        let newer =
            generations.iter().zip(built_from.iter()).map(|((name, new), (_, old))| (name.clone(), *new.max(old)));
        *built_from = newer.collect();
        self.recount_debt(id);
    }

    pub(super) fn is_behind(&self, id: AssetId) -> bool {
        self.record(id).unfinished.is_some() || self.is_edited(id) || self.changed_upstreams(id).next().is_some()
    }

    pub fn is_edited(&self, id: AssetId) -> bool {
        self.asset(id).definition().is_some_and(|definition| self.record(id).definition.as_ref() != Some(definition))
    }

    pub(super) fn recount_debt(&mut self, id: AssetId) {
        let owes = self.is_behind(id);
        let node = self.node_mut(id);
        node.owes = owes;
        node.debt = node.debt.filter(|_| owes);
    }

    pub(super) fn upstream_generations(&self, id: AssetId) -> Generations {
        let of = |upstream| (self.asset(upstream).name.clone(), self.record(upstream).generation);
        self.component.upstreams(id).map(of).collect()
    }

    /// The upstreams that have changed since this Asset was built.
    pub fn changed_upstreams(&self, id: AssetId) -> impl Iterator<Item = AssetId> {
        let built_from = self.component.upstreams(id).zip(self.record(id).built_from.iter());
        built_from.filter(|&(upstream, &(_, built))| self.record(upstream).generation > built).map(|(id, _)| id)
    }

    pub(super) fn cause_of_debt(&self, id: AssetId) -> Cause {
        let changed: Vec<AssetId> = self.changed_upstreams(id).take(UPSTREAMS_NAMED).collect();
        if changed.is_empty() {
            return if self.is_edited(id) { Cause::Edited } else { Cause::Interrupted };
        }
        let origins = changed.iter().filter_map(|&upstream| self.record(upstream).last_change.clone());
        Cause::Upstream {
            origin: origins.min_by_key(|origin| origin.at),
            changed: changed.iter().map(|&upstream| self.asset(upstream).name.clone()).collect(),
        }
    }

    /// The origin of the change that a sync with this cause makes.
    pub(super) fn origin_of(&self, id: AssetId, cause: &Cause) -> Arc<Origin> {
        match cause {
            Cause::Upstream { origin: Some(origin), .. } => origin.clone(),
            Cause::Drift { condition, .. } => self.origin_here(id, Beginning::Drift(condition.clone())),
            Cause::Edited => self.origin_here(id, Beginning::Edited),
            Cause::ByHand => self.origin_here(id, Beginning::ByHand),
            Cause::Upstream { origin: None, .. } | Cause::Interrupted => self.origin_here(id, Beginning::Rerun),
        }
    }

    /// Keeps each downstream's count of what lies above it, for rules 3 and 4.
    pub(super) fn recast_shadow(&mut self, id: AssetId) {
        let is_held =
            |wait| matches!(wait, Wait::Halted | Wait::Suspended | Wait::Cooldown(_) | Wait::MinSyncInterval(_));
        let owes = self.node(id).selected && self.node(id).debt.is_some();
        let stuck = owes && matches!(self.decide_on_repair(id), Decision::Wait(wait) if is_held(wait.clone()));
        let node = self.node_mut(id);
        let shadow = Shadow {
            stuck: stuck || node.stuck_above > 0,
            blocks: node.blocks() || node.blockers > 0,
            wave: oldest(node.own_wave(), node.oldest_wave_above()),
        };
        let before = std::mem::replace(&mut node.shadow, shadow);
        if before == shadow {
            return;
        }
        self.in_waves = self.in_waves + usize::from(shadow.wave.is_some()) - usize::from(before.wave.is_some());
        for downstream in self.component.downstreams(id) {
            let node = &mut self.nodes[downstream.index()];
            node.blockers = node.blockers + u32::from(shadow.blocks) - u32::from(before.blocks);
            node.stuck_above = node.stuck_above + u32::from(shadow.stuck) - u32::from(before.stuck);
            if let Some(wave) = shadow.wave {
                *node.waves_above.entry(wave).or_default() += 1;
            }
            if let Some(wave) = before.wave {
                match node.waves_above.remove(&wave) {
                    Some(count @ 2..) => _ = node.waves_above.insert(wave, count - 1),
                    // An emptied map keeps its allocation.
                    _ if node.waves_above.is_empty() => node.waves_above = Default::default(),
                    _ => {}
                }
            }
            self.touched.insert(downstream);
        }
    }
}
