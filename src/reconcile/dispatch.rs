//! Turns decisions into queued work, and starts as much of it as the limits allow.

use super::{
    Effect, Machine, Mode, Wait,
    decide::Decision,
    node::{Activity, Preparing},
};
use crate::model::AssetId;

impl Machine {
    pub(super) fn act_on(&mut self, id: AssetId) {
        if self.mode == Mode::Look {
            return;
        }
        self.refuse_hand_syncs_if_halted(id);
        let mut wait = None;
        loop {
            let decision = self.decide(id);
            if let Activity::Preparing(preparing) = &self.node(id).activity {
                if matches!(decision, Decision::Sync(choice) if choice.entry == preparing.entry) {
                    break;
                }
                self.set_activity(id, Activity::Idle);
                self.emit(id, Effect::Abandon);
                continue;
            }
            match decision {
                Decision::EvaluateInstead => self.evaluate_instead(id),
                // An evaluation with nothing to run takes no slot and ends at once.
                Decision::Evaluate(need) if self.selection(id, need) == (Vec::new(), false) => {
                    self.start_evaluation(id, need);
                }
                Decision::Evaluate(_) => {
                    if !std::mem::replace(&mut self.node_mut(id).in_evaluation_queue, true) {
                        self.evaluation_queue.push_back(id);
                    }
                    break;
                }
                Decision::Sync(_) => {
                    if !std::mem::replace(&mut self.node_mut(id).in_sync_queue, true) {
                        self.sync_queue.push(id, self.ranks.remaining_path(id));
                    }
                    break;
                }
                Decision::Wait(reason) => {
                    wait = Some(reason);
                    break;
                }
            }
        }
        if wait.as_ref().is_some_and(|wait| *wait != Wait::Evaluating) {
            self.node_mut(id).fresh = Vec::new();
        }
        self.arm_timer(id, wait);
    }

    /// Queues are not purged when a decision changes: each entry is decided again as it comes out.
    pub(super) fn dispatch(&mut self) {
        while let Some(&id) = self.granted.front() {
            let activity = &self.node(id).activity;
            if let (Activity::Preparing(preparing), Decision::Sync(choice)) = (activity, self.decide(id))
                && let Some(execution) = preparing.granted
            {
                if !preparing.has_slot && self.sync_slots >= self.policy.max_syncs {
                    break;
                }
                if self.asset(id).is_batched(choice.entry) {
                    self.begin_batch(id, choice, execution);
                } else {
                    let begin = self.begin_sync(id, choice, execution, &[], true);
                    self.emit(id, begin);
                }
            }
            self.granted.pop_front();
        }
        while self.evaluations < self.policy.max_evaluations
            && let Some(id) = self.evaluation_queue.pop_front()
        {
            self.node_mut(id).in_evaluation_queue = false;
            if let (Activity::Idle, Decision::Evaluate(need)) = (&self.node(id).activity, self.decide(id)) {
                self.start_evaluation(id, need);
            }
            self.touched.insert(id);
        }
        self.dispatch_syncs();
        if self.touched.is_empty() && self.release_batches() {
            self.dispatch_syncs();
        }
    }

    fn dispatch_syncs(&mut self) {
        while self.sync_slots < self.policy.max_syncs
            && let Some(id) = self.sync_queue.pop()
        {
            self.node_mut(id).in_sync_queue = false;
            match (matches!(self.node(id).activity, Activity::Idle), self.decide(id)) {
                (true, Decision::Sync(choice)) if self.parks(id, choice.entry) => {}
                (true, Decision::Sync(choice)) => {
                    let preparing =
                        Preparing { entry: choice.entry, has_slot: true, obstacle: None, granted: None, jobs: None };
                    self.set_activity(id, Activity::Preparing(Box::new(preparing)));
                    let remaining_path = self.ranks.remaining_path(id);
                    let force = self.node(id).hand_sync().is_some_and(|order| order.force);
                    self.emit(id, Effect::Prepare { entry: choice.entry, remaining_path, force });
                }
                _ => _ = self.touched.insert(id),
            }
        }
    }
}
