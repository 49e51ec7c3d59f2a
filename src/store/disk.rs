//! Saves the state in the journal of a local folder.

use std::{path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{StateError, Store, journal::Journal};

/// How long changes gather before a write that nobody waits for.
const GATHER: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub struct Disk {
    store: Arc<Store>,
    journal: Mutex<Journal>,
}

impl Disk {
    /// Fills `store`. The caller owns `state_dir`.
    pub(super) fn open(state_dir: &Path, store: Arc<Store>) -> Result<Self, StateError> {
        let (mut journal, state) = Journal::read(state_dir)?;
        if state.records.is_empty() && journal.wants_rewrite() {
            // If this fails, so will the first save, which reports it and tries again.
            _ = journal.rewrite(&state);
        }
        store.amend(|empty| *empty = state);
        Ok(Self { store, journal: Mutex::new(journal) })
    }

    pub(super) async fn keep_saving(self: &Arc<Self>, stop: CancellationToken) {
        loop {
            let due = async {
                match self.store.failure() {
                    Some(_) => tokio::time::sleep(RETRY_PAUSE).await,
                    None => self.store.write_is_due(GATHER).await,
                }
            };
            if stop.run_until_cancelled(due).await.is_none() {
                return;
            }
            let disk = self.clone();
            _ = tokio::task::spawn_blocking(move || disk.save()).await;
        }
    }

    /// Blocks.
    pub(super) fn save(&self) -> Result<(), String> {
        let mut journal = self.journal.lock();
        let ((mark, change), whole) = {
            let mut memory = self.store.memory.lock();
            (memory.take_unsaved(), journal.wants_rewrite().then(|| memory.state.clone()))
        };
        let written = match whole {
            _ if change.is_empty() => Ok(()),
            // A nearly full disk may have room for a line and not for a second copy.
            Some(whole) => journal.rewrite(&whole).or_else(|error| journal.append(&change).map_err(|_| error)),
            None => journal.append(&change),
        };
        let written = written.map_err(|error| format!("cannot write {}: {error}", journal.path().display()));
        if written.is_err() {
            let mut memory = self.store.memory.lock();
            memory.unsaved.extend(change.readiness.into_keys());
            memory.unsaved_halts.extend(change.halts.into_keys());
        }
        self.store.note_write(written.clone().map(|()| Some(mark)));
        written
    }
}
