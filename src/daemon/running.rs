//! The syncs that are running, and the outcomes that no Controller has stored yet.
//!
//! This outlives any Controller, which is how a restart or a reload neither loses nor repeats a sync.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use uuid::Uuid;

use super::{Daemon, Post, seat::Message};
use crate::{
    model::{AssetId, Name, Outcome},
    reconcile::{AssetInput, Input, Mode},
};

#[derive(Default)]
pub struct RunningSyncs(Mutex<HashMap<Name, Entry>>);

struct Entry {
    id: Uuid,
    /// `None` while it runs.
    end: Option<End>,
}

#[derive(Clone)]
pub enum End {
    /// `None` if it never began.
    Outcome(Option<Outcome>),
    /// Nothing in this process follows it, and its Job may still run.
    Detached,
}

impl RunningSyncs {
    pub fn knows(&self, asset: &Name, id: Uuid) -> bool {
        self.0.lock().get(asset).is_some_and(|entry| entry.id == id)
    }

    pub fn is_running(&self, asset: &Name) -> bool {
        self.0.lock().get(asset).is_some_and(|entry| entry.end.is_none())
    }

    pub fn end(&self, asset: &Name, id: Uuid) -> Option<End> {
        self.0.lock().get(asset).filter(|entry| entry.id == id)?.end.clone()
    }

    /// For a sync with Jobs that an earlier process began.
    pub fn inherit(&self, asset: &Name, id: Uuid) {
        if !self.knows(asset, id) {
            self.0.lock().insert(asset.clone(), Entry { id, end: Some(End::Detached) });
        }
    }

    pub fn forget(&self, asset: &Name, id: Uuid) {
        let mut entries = self.0.lock();
        if entries.get(asset).is_some_and(|entry| entry.id == id) {
            entries.remove(asset);
        }
    }
}

/// Reports a sync's end when it is dropped, so that even a task that is killed does.
pub struct EndReport {
    daemon: Arc<Daemon>,
    asset: Name,
    id: Uuid,
    pub outcome: Option<Outcome>,
    /// Whether an interruption leaves a Job behind, from which the sync goes on.
    pub can_resume: bool,
}

impl Daemon {
    pub(super) fn register_sync(self: &Arc<Self>, asset: &Name, id: Uuid) -> EndReport {
        self.running.0.lock().insert(asset.clone(), Entry { id, end: None });
        EndReport { daemon: self.clone(), asset: asset.clone(), id, outcome: None, can_resume: false }
    }

    /// Before Assets are given up: syncs may have ended since their Controller stopped.
    pub(super) fn record_leftover_outcomes(&self, Post { seat, .. }: &Post, ids: Vec<AssetId>) {
        let (now, mut machine) = (jiff::Timestamp::now(), None);
        for id in ids {
            let asset = &seat.component.asset(id).name;
            let execution = self.store.look(|state| Some(state.records.get(asset)?.running.as_ref()?.summary.id));
            let Some(execution) = execution else { continue };
            if let Some(End::Outcome(outcome)) = self.running.end(asset, execution) {
                let machine = machine
                    .get_or_insert_with(|| self.restore(&seat.component, seat.policy, Mode::Look, now, |_| true));
                machine.step(Input::Asset(id, AssetInput::SyncEnded(outcome)), now);
                self.store.commit([(asset.clone(), machine.record(id).clone(), true)]);
            }
            self.running.forget(asset, execution);
        }
    }

    /// Also on another replica.
    pub fn is_syncing(&self, asset: &Name) -> bool {
        let me = self.backend.replica().map(|replica| replica.id);
        self.running.is_running(asset)
            || self.store.look(|state| {
                state.roll.holder(asset).is_some_and(|(holder, _)| Some(holder) != me)
                    && state.records.get(asset).is_some_and(|record| record.running.is_some())
            })
    }

    /// In this process. Sorted.
    pub fn syncing(&self) -> Vec<Name> {
        let entries = self.running.0.lock();
        let mut names: Vec<Name> =
            entries.iter().filter(|(_, it)| it.end.is_none()).map(|(name, _)| name.clone()).collect();
        names.sort_unstable();
        names
    }
}

impl EndReport {
    pub fn is_detached(&self) -> bool {
        self.can_resume && self.outcome == Some(Outcome::Interrupted)
    }
}

impl Drop for EndReport {
    fn drop(&mut self) {
        if let Some(entry) = self.daemon.running.0.lock().get_mut(&self.asset).filter(|entry| entry.id == self.id) {
            entry.end = Some(if self.is_detached() { End::Detached } else { End::Outcome(self.outcome.clone()) });
        }
        // A Controller that starts after this finds the outcome by itself.
        if let Some((post, id)) = self.daemon.roster().locate(&self.asset) {
            post.seat.send(Message::SyncEnded(id));
        }
    }
}
