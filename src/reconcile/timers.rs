//! When each Asset next wakes. An Asset that could do nothing on waking has no timer.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{
    Machine, Mode, Urgency, Wait,
    node::{Activity, Due},
};
use crate::model::{Asset, AssetId, between, fingerprint, next_poll};

impl Machine {
    pub(super) fn polls(&self) -> bool {
        matches!(self.mode, Mode::Serve | Mode::Look)
    }

    /// The earliest interval, `checkAt` or retry.
    pub(super) fn next_poll(&self, id: AssetId) -> Option<Timestamp> {
        let node = self.node(id);
        node.due.iter().filter_map(Due::next).chain(node.retry_at).min().filter(|_| self.polls())
    }

    /// `wait` is `None` for an Asset that is queued.
    pub(super) fn arm_timer(&mut self, id: AssetId, wait: Option<Wait>) {
        let at = match wait {
            _ if self.mode == Mode::Once => None,
            None | Some(Wait::Evaluating | Wait::Syncing | Wait::Blocked | Wait::Unselected | Wait::Shutdown) => None,
            Some(Wait::Cooldown(end) | Wait::MinSyncInterval(end)) => self.next_poll(id).into_iter().chain([end]).min(),
            Some(_) => self.next_poll(id),
        };
        let before = std::mem::replace(&mut self.node_mut(id).timer, at);
        if before != at {
            before.map(|before| self.timers.remove(&(before, id)));
            self.timers.extend(at.map(|at| (at, id)));
        }
    }

    /// For each timer that is due, how long it has been.
    pub fn overdue(&self, now: Timestamp) -> impl Iterator<Item = Duration> {
        self.timers.iter().take_while(move |(at, _)| *at <= now).map(move |(at, _)| between(*at, now))
    }

    pub(super) fn fire_timers(&mut self) {
        while let Some(&(at, id)) = self.timers.first()
            && at <= self.now
        {
            self.timers.pop_first();
            self.node_mut(id).timer = None;
            self.touched.insert(id);
        }
    }

    /// Moves on every timer that is due, however many ticks it missed, and restarts the interval of
    /// each condition that is about to run.
    pub(super) fn reschedule(&mut self, id: AssetId, running: &[usize]) {
        let (asset, now) = (self.asset(id).clone(), self.now);
        let phase = fingerprint(&asset.name);
        for (at, due) in self.node_mut(id).due.iter_mut().enumerate() {
            let has_come = |moment: Option<Timestamp>| moment.is_none_or(|moment| moment <= now);
            if has_come(due.interval) || running.binary_search(&at).is_ok() {
                due.interval = asset.interval(at).map(|interval| next_poll(now, *interval, phase));
            }
            if has_come(due.check_at) {
                due.check_at = next_check_at(&asset, at, now);
            }
        }
    }

    /// Timers for conditions that were last measured in an earlier run.
    pub(super) fn restore_schedule(&mut self, id: AssetId) {
        let (asset, now) = (self.asset(id).clone(), self.now);
        let node = self.node_mut(id);
        let due = |at: usize| match node.record.readings.get(at) {
            Some(reading) => Due {
                interval: asset.interval(at).map(|interval| reading.at.min(now) + *interval),
                check_at: next_check_at(&asset, at, reading.at.min(now)),
            },
            None => Due::default(),
        };
        node.due = (0..asset.conditions.len() + usize::from(asset.version.is_some())).map(due).collect();
    }

    /// Lengths of time stay as they were. Only `checkAt` belongs to the wall clock.
    pub(super) fn shift_times(&mut self, by: SignedDuration) {
        let shift = |moment: &mut Timestamp| *moment = moment.saturating_add(by).unwrap_or(*moment);
        shift(&mut self.started);
        for id in self.component.ids() {
            let (asset, now) = (self.asset(id).clone(), self.now);
            let record = self.edit(id, Urgency::Soon);
            record.readings.iter_mut().for_each(|reading| shift(&mut reading.at));
            record.since.iter_mut().chain(&mut record.cooldown_until).for_each(shift);
            for sync in record.syncs_mut() {
                sync.ended.iter_mut().chain([&mut sync.started]).for_each(shift);
            }
            let node = self.node_mut(id);
            node.retry_at.iter_mut().for_each(shift);
            if let Activity::Evaluating(evaluating) = &mut node.activity {
                shift(&mut evaluating.started);
            }
            for (at, due) in node.due.iter_mut().enumerate() {
                due.interval.iter_mut().for_each(shift);
                due.check_at = due.check_at.min(next_check_at(&asset, at, now));
            }
            self.touched.insert(id);
        }
    }
}

fn next_check_at(asset: &Asset, at: usize, after: Timestamp) -> Option<Timestamp> {
    let condition = asset.conditions.get(at)?;
    condition.check_at.as_ref()?.next_after(after, &condition.timezone)
}
