//! Readiness and halts: held in memory, where Controllers commit without waiting, and saved behind them.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::Roll;
use crate::model::{Halt, Name, Record};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// Records stay when their Asset is removed, so that it still owes what it owed if it comes back.
    pub records: HashMap<Name, Arc<Record>>,
    pub halts: HashMap<Name, Halt>,
    /// Empty unless the state is in a bucket.
    pub roll: Roll,
}

impl State {
    pub(super) fn set_halt(&mut self, name: Name, halt: Option<Halt>) {
        match halt {
            Some(halt) => self.halts.insert(name, halt),
            None => self.halts.remove(&name),
        };
    }

    pub(super) fn apply(&mut self, change: Change) {
        self.records.extend(change.readiness);
        change.halts.into_iter().for_each(|(name, halt)| self.set_halt(name, halt));
    }
}

/// What one write holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Change {
    pub readiness: BTreeMap<Name, Arc<Record>>,
    /// `None` lifts a halt.
    pub halts: BTreeMap<Name, Option<Halt>>,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.readiness.is_empty() && self.halts.is_empty()
    }
}

/// A point in the order of commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

#[derive(Default)]
pub struct Store {
    pub(super) memory: Mutex<Memory>,
    saved: watch::Sender<Saved>,
    changed: Notify,
    awaited: Notify,
}

#[derive(Default)]
pub(super) struct Memory {
    pub state: State,
    mark: Mark,
    pub unsaved: HashSet<Name>,
    pub unsaved_halts: HashSet<Name>,
    /// Records in which only the time of a measurement moved. They are saved at shutdown.
    pub lagging: HashSet<Name>,
}

impl Memory {
    pub fn take_unsaved(&mut self) -> (Mark, Change) {
        let State { records, halts, .. } = &self.state;
        let readiness =
            std::mem::take(&mut self.unsaved).into_iter().map(|name| (name.clone(), records[&name].clone()));
        let halts =
            std::mem::take(&mut self.unsaved_halts).into_iter().map(|name| (name.clone(), halts.get(&name).cloned()));
        (self.mark, Change { readiness: readiness.collect(), halts: halts.collect() })
    }

    pub fn stop_lagging(&mut self) {
        self.unsaved.extend(std::mem::take(&mut self.lagging));
    }
}

#[derive(Default)]
struct Saved {
    mark: Mark,
    failure: Option<String>,
}

impl Store {
    /// For what follows from the stored state whenever it is taken up, and so needs no write.
    pub fn amend(&self, with: impl FnOnce(&mut State)) {
        with(&mut self.memory.lock().state);
    }

    pub fn look<T>(&self, at: impl FnOnce(&State) -> T) -> T {
        at(&self.memory.lock().state)
    }

    /// Stores the records as one moment. The flag says whether a record is worth a write of its own.
    pub fn commit(&self, records: impl IntoIterator<Item = (Name, Arc<Record>, bool)>) -> Mark {
        self.change(|memory| {
            let mut needs_write = false;
            for (name, record, is_news) in records {
                needs_write |= is_news;
                if is_news { &mut memory.unsaved } else { &mut memory.lagging }.insert(name.clone());
                memory.state.records.insert(name, record);
            }
            needs_write
        })
    }

    pub fn set_halts(&self, names: impl IntoIterator<Item = Name>, halt: Option<&Halt>) -> Mark {
        self.change(|memory| {
            for name in names {
                memory.unsaved_halts.insert(name.clone());
                memory.state.set_halt(name, halt.cloned());
            }
            true
        })
    }

    /// `apply` says whether a write must follow.
    pub(super) fn change(&self, apply: impl FnOnce(&mut Memory) -> bool) -> Mark {
        let mut memory = self.memory.lock();
        if apply(&mut memory) {
            memory.mark.0 += 1;
            self.changed.notify_one();
        }
        memory.mark
    }

    /// Everything committed so far.
    pub fn mark(&self) -> Mark {
        self.memory.lock().mark
    }

    /// Why the last write failed, until one succeeds.
    pub fn failure(&self) -> Option<String> {
        self.saved.borrow().failure.clone()
    }

    /// Waits until everything up to `mark` is saved, however long the disk stays full or the bucket away.
    pub async fn saved(&self, mark: Mark) {
        self.wait_for(mark, |saved| saved.mark >= mark).await;
    }

    /// As [`Self::saved`], but gives up when a write fails.
    pub async fn try_saved(&self, mark: Mark) -> Result<(), String> {
        self.wait_for(mark, |saved| saved.mark >= mark || saved.failure.is_some()).await;
        let saved = self.saved.borrow();
        saved.failure.clone().filter(|_| saved.mark < mark).map_or(Ok(()), Err)
    }

    async fn wait_for(&self, mark: Mark, done: impl FnMut(&Saved) -> bool) {
        if self.saved.borrow().mark < mark {
            self.awaited.notify_one();
            _ = self.saved.subscribe().wait_for(done).await;
        }
    }

    pub fn is_saved(&self, mark: Mark) -> bool {
        self.saved.borrow().mark >= mark
    }

    pub(super) fn has_unsaved(&self) -> bool {
        !self.is_saved(self.mark())
    }

    /// Until there is a change that someone waits for, or that has had time to `gather` others.
    pub(super) async fn write_is_due(&self, gather: Duration) {
        while !self.has_unsaved() {
            self.changed.notified().await;
        }
        _ = tokio::time::timeout(gather, self.awaited.notified()).await;
    }

    /// With the mark that a write has reached, if it has reached one.
    pub(super) fn note_write(&self, written: Result<Option<Mark>, String>) {
        self.saved.send_modify(|saved| {
            match (&saved.failure, &written) {
                (None, Err(failure)) => tracing::error!("{failure}; syncs wait until the state can be saved"),
                (Some(_), Ok(_)) => tracing::info!("the state can be saved again"),
                _ => {}
            }
            *saved = Saved { mark: written.clone().ok().flatten().unwrap_or(saved.mark), failure: written.err() };
        });
    }
}
