//! One run of dbt for several Assets. Each has its own lock, halt, log and result.

use std::{collections::HashSet, time::Duration};

use super::{
    Daemon,
    preparation::{Prepared, take_lock},
    sync_task::{Order, Share},
};
use crate::{
    model::{Asset, Outcome, Stage},
    process::Tenure,
    reconcile::Obstacle,
    store::{
        AssetLock,
        history::{StageDone, WorkDone},
    },
    work::dbt::{Build, Built, cloud},
};

impl Daemon {
    /// Waits while a job that covers one of the Assets runs, and while that cannot be known.
    pub(super) async fn wait_for_dbt_cloud(&self, assets: &[&Asset], waits_for: impl Fn(Obstacle)) {
        let mut told = None;
        loop {
            let project = self.roster().project.clone();
            let Some(what) = cloud::job_in_the_way(&project, assets).await.unwrap_or_else(Some) else { return };
            let obstacle = Obstacle::DbtCloud(what);
            if told.replace(obstacle.clone()).as_ref() != Some(&obstacle) {
                tracing::warn!(asset = %assets[0].name, "waits for {obstacle}");
                waits_for(obstacle);
            }
            tokio::time::sleep(project.config.lock_retry.longest_pause).await;
        }
    }

    pub(super) async fn run_batch(&self, prepared: Prepared, order: &mut Order, tenure: &Tenure, asks_cloud: bool) {
        let state_dir = self.roster().project.config.state_dir.clone();
        let leader = order.shares.last().map(|share| share.id);
        order.shares.sort_by_key(|share| share.id);
        let shares = &mut order.shares;
        let count = async |shares: &[&mut Share]| {
            let syncs: Vec<_> = shares.iter().map(|share| (&*share.asset, share.summary.id)).collect();
            self.workshop.count_rows(&syncs, &tenure.cut).await
        };
        let mut aboard: Vec<&mut Share> = shares.iter_mut().collect();
        let get_ready = async {
            // Their notes will hold these locks, since a descriptor for each would be too many.
            for share in aboard.iter().filter(|share| Some(share.id) != leader) {
                take_lock(self, &share.asset, || share.summary.id, drop).await;
            }
            if asks_cloud && aboard.len() > 1 {
                self.wait_for_dbt_cloud(&aboard.iter().map(|share| &*share.asset).collect::<Vec<_>>(), drop).await;
            }
            count(&aboard).await
        };
        let Some(rows_before) = self.when_saved(order.barrier, tenure, get_ready).await else { return };
        aboard.iter_mut().zip(rows_before).for_each(|(share, rows)| share.work.rows_before = rows);
        // What is below a halted Asset stays behind with it.
        let mut behind = HashSet::new();
        aboard.retain(|share| {
            let stays = self.is_halted(&share.asset) || share.asset.upstreams.iter().any(|name| behind.contains(name));
            behind.extend(stays.then(|| share.asset.name.clone()));
            !stays
        });
        if aboard.is_empty() {
            return;
        }

        aboard.iter_mut().for_each(|share| share.report.outcome = Some(Outcome::Interrupted));
        let members: Vec<_> = aboard.iter().map(|share| (share.asset.clone(), share.summary.id)).collect();
        let locks = || members.iter().map(|(asset, _)| AssetLock::reopen(&state_dir, &asset.name));
        let build =
            Build { members: &members, id: prepared.id, state_dir: &state_dir, draining: &self.draining, tenure };
        let results = build.run(locks).await;
        for (share, Built { outcome, took, log_bytes }) in aboard.iter_mut().zip(results) {
            let stage = |outcome| StageDone {
                stage: Stage::Run,
                millis: took.unwrap_or(Duration::ZERO).as_millis() as u64,
                outcome,
                output: 0..log_bytes,
            };
            share.work =
                WorkDone { stages: outcome.clone().map(stage).into_iter().collect(), log_bytes, ..share.work.clone() };
            share.report.outcome = outcome;
        }
        let rows_after = count(&aboard).await;
        aboard.iter_mut().zip(rows_after).for_each(|(share, rows)| share.work.rows_after = rows);
        locks().flatten().for_each(AssetLock::release);
    }
}
