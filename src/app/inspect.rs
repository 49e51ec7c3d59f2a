//! `nagi inspect`: an Asset's past.

use serde::{Deserialize, Serialize};

use super::{Access, Request, Result, Scene};
use crate::{
    model::{Name, Outcome},
    store::history::{ConditionState, Reader, SyncEntry, VerdictEntry},
};

#[derive(Serialize, Deserialize)]
pub struct Inspect {
    pub asset: String,
    pub limit: usize,
    /// Only syncs after which a verdict or the number of rows differed.
    pub changed_only: bool,
}

/// Newest first.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub asset: Name,
    pub syncs: Vec<SyncEntry>,
    pub verdicts: Vec<VerdictEntry>,
}

pub(super) async fn history(scene: &Scene) -> Result<Reader> {
    if let Some(daemon) = scene.host() {
        daemon.history.flush().await;
    }
    Ok(Reader::open(&scene.project.config.state_dir).await?)
}

fn made_a_difference(entry: &SyncEntry) -> bool {
    let states = |states: &Vec<ConditionState>| states.iter().map(|condition| condition.state).collect::<Vec<_>>();
    let verdicts_differ =
        entry.after.is_some() && entry.before.as_ref().map(states) != entry.after.as_ref().map(states);
    verdicts_differ || entry.work.as_ref().is_some_and(|work| work.rows_before != work.rows_after)
}

impl Request for Inspect {
    const NAME: &str = "inspect";
    const ACCESS: Access = Access::Project;
    type Report = Report;

    async fn run(self, scene: &Scene) -> Result<Report> {
        let asset = scene.project.asset(scene.project.find(&self.asset)?).name.clone();
        let mut history = history(scene).await?;
        let wanted = |entry: &SyncEntry| !self.changed_only || made_a_difference(entry);
        let mut syncs = history.syncs(&asset, self.limit, wanted).await?;
        if let Some(archive) = scene.archive()? {
            syncs.extend(archive.syncs(&asset, self.limit, wanted).await?);
            // Of two entries for one sync, the one that knows most stays.
            syncs.sort_by_key(|it| std::cmp::Reverse((it.summary.id, it.after.is_some(), it.work.is_some())));
            syncs.dedup_by_key(|entry| entry.summary.id);
            syncs.truncate(self.limit);
        }
        // With no owner of the state, nothing will ever end a sync that is still open.
        let is_unowned = scene.host().is_none() && scene.project.config.bucket.is_none();
        for entry in syncs.iter_mut().filter(|entry| entry.summary.outcome.is_none() && is_unowned) {
            std::sync::Arc::make_mut(&mut entry.summary).outcome = Some(Outcome::Interrupted);
        }
        Ok(Report { syncs, verdicts: history.verdicts(&asset, self.limit).await?, asset })
    }
}
