//! The task of one sync. It belongs to the pool of syncs, and not to the Controller that asked for it.

use std::{any::Any, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use jiff::Timestamp;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{
    Daemon, HandOutcome,
    preparation::{Preparation, Prepared},
    running::EndReport,
    seat::{Message, Seat},
};
use crate::{
    model::{Asset, AssetId, Outcome, Run, Stage, SyncSummary},
    process::Tenure,
    reconcile::Obstacle,
    store::{
        Mark,
        history::{SyncEntry, WorkDone},
    },
    supervise::{Allowance, panic_message},
    work::SyncJob,
};

/// The sync that a Controller wants prepared.
#[derive(Clone, Copy)]
pub struct Wish {
    pub entry: usize,
    pub remaining_path: Duration,
    pub force: bool,
}

/// The Controller's word to go ahead.
pub struct Order {
    /// The Asset that was prepared comes last, after any others that its batch builds.
    pub shares: Vec<Share>,
    pub stages: Vec<Stage>,
    /// What must be on disk first.
    pub barrier: Mark,
    pub has_jobs: bool,
}

/// One Asset's part in a sync.
pub struct Share {
    pub id: AssetId,
    pub asset: Arc<Asset>,
    pub summary: Arc<SyncSummary>,
    pub report: EndReport,
    pub requester: Option<oneshot::Sender<HandOutcome>>,
    pub work: WorkDone,
}

/// Dropping the sender abandons the sync, unless it has been used.
pub struct SyncTask {
    pub number: u64,
    pub wish: Wish,
    pub order: oneshot::Sender<Order>,
}

impl Daemon {
    pub(super) fn start_sync(self: &Arc<Self>, seat: &Arc<Seat>, id: AssetId, wish: Wish) -> SyncTask {
        let (daemon, seat, asset) = (self.clone(), seat.clone(), seat.component.asset(id).clone());
        let (task, (order, mut ordered)) = (self.serial(), oneshot::channel::<Order>());
        // A sync that may have to wait for dbt Cloud or a Job holds no turn meanwhile.
        let asks_cloud =
            !wish.force && asset.dbt_node(wish.entry).is_some_and(|node| node.project.cloud_credentials.is_some());
        let has_jobs = asset.has_jobs();
        let preparation = (!asks_cloud && !has_jobs).then(|| Preparation::begin(self, &asset, wish));
        self.syncs.start_job(format!("sync:{}", asset.name), Allowance::Unlimited, move |_| async move {
            let lost = scopeguard::guard((), |()| seat.send(Message::TaskLost { task, id }));
            let waits_for = |obstacle| seat.send(Message::Obstructed { task, id, obstacle });
            let mut jobs = None;
            let prepare = async {
                if has_jobs {
                    let waits_for_job = |job| {
                        tracing::warn!(asset = %asset.name, "waits for {}", Obstacle::Job(String::clone(&job)));
                        waits_for(Obstacle::Job(job));
                    };
                    jobs = Box::pin(daemon.workshop.cluster.wait_for_strays(&asset, wish.entry, waits_for_job)).await;
                }
                if asks_cloud {
                    Box::pin(daemon.wait_for_dbt_cloud(&[&asset], &waits_for)).await;
                }
                preparation
                    .unwrap_or_else(|| Preparation::begin(&daemon, &asset, wish))
                    .finish(&daemon, &asset, Uuid::now_v7, &waits_for)
                    .await
            };
            let prepared = tokio::select! {
                biased;
                _ = &mut ordered => return,
                prepared = AssertUnwindSafe(prepare).catch_unwind() => prepared,
            };
            let execution = prepared.as_ref().map_or_else(|_| Uuid::now_v7(), |prepared| prepared.id);
            seat.send(Message::Granted { task, id, execution, jobs });
            let Ok(mut order) = ordered.await else { return };
            scopeguard::ScopeGuard::into_inner(lost);
            let tenure = seat.tenure().clone();
            drop(seat);

            let ran = async {
                // Boxed, so that a sync that is only waiting takes little memory.
                let run = match asset.is_batched(wish.entry) {
                    true => daemon.run_batch(prepared?, &mut order, &tenure, asks_cloud).boxed(),
                    false => daemon.run_sync(wish.entry, prepared?, &mut order, &tenure).boxed(),
                };
                AssertUnwindSafe(run).catch_unwind().await
            };
            if let Err(panic) = ran.await {
                order
                    .shares
                    .iter_mut()
                    .for_each(|share| share.report.outcome = Some(Outcome::Failed(panic_message(&*panic))));
            }
            order.shares.into_iter().for_each(|share| daemon.record_end(share, &tenure));
        });
        SyncTask { number: task, wish, order }
    }

    /// Goes on with a sync from the Job that another process, or an earlier task, left running.
    pub(super) fn resume_sync(self: &Arc<Self>, seat: &Seat, id: AssetId, run: &Run) {
        let (daemon, tenure, asset) = (self.clone(), seat.tenure().clone(), seat.component.asset(id).clone());
        let (run, mut report) = (run.clone(), self.register_sync(&asset.name, run.summary.id));
        (report.outcome, report.can_resume) = (Some(Outcome::Interrupted), true);
        let wish = |entry| Wish { entry, remaining_path: Duration::MAX, force: false };
        let preparation =
            asset.entry_with_jobs(&run).map(|entry| (entry, Preparation::begin(self, &asset, wish(entry))));
        self.syncs.start_job(format!("sync:{}", asset.name), Allowance::Unlimited, move |_| async move {
            tracing::info!(asset = %asset.name, "taking over sync `{}`, which runs as a Job", run.summary.sync);
            let (mut resumed, mut work) = (None, WorkDone::default());
            if let Some(((entry, preparation), sites)) = preparation.zip(run.jobs.as_deref()) {
                let prepare = preparation.finish(&daemon, &asset, || run.summary.id, drop);
                let Some(prepared) = daemon.while_it_may_start(&tenure, prepare).await else { return };
                let job = daemon.job(&asset, entry, &Stage::ALL, &prepared, &tenure);
                let failed = |panic: Box<dyn Any + Send>| Some((Outcome::Failed(panic_message(&*panic)), Vec::new()));
                resumed = AssertUnwindSafe(job.resume(sites).boxed()).catch_unwind().await.unwrap_or_else(failed);
                work.log_bytes = prepared.log.length();
                prepared.release();
            }
            if let Some((outcome, stages)) = resumed {
                (report.outcome, work.stages) = (Some(outcome), stages);
            } else {
                let outwait = daemon.workshop.cluster.outwait(&asset.name, &run).boxed();
                report.can_resume = daemon.while_it_may_start(&tenure, outwait).await.is_none();
            }
            daemon.record_end(Share { id, asset, summary: run.summary, report, requester: None, work }, &tenure);
        });
    }

    async fn while_it_may_start<T>(&self, tenure: &Tenure, wait: impl Future<Output = T>) -> Option<T> {
        let done = self.draining.run_until_cancelled(tenure.cut.run_until_cancelled(wait)).await.flatten();
        done.filter(|_| !self.draining.is_cancelled() && !tenure.is_over())
    }

    /// Waits for the state to be saved. `None` if the sync may no longer start.
    pub(super) async fn when_saved<T>(
        &self,
        barrier: Mark,
        tenure: &Tenure,
        meanwhile: impl Future<Output = T>,
    ) -> Option<T> {
        let wait = async {
            let Some(replica) = self.backend.replica() else {
                return tokio::join!(meanwhile, self.store.saved(barrier)).0;
            };
            let done = meanwhile.await;
            replica.clear_for_start(tenure).await;
            done
        };
        self.while_it_may_start(tenure, wait).await
    }

    pub(super) fn is_halted(&self, asset: &Asset) -> bool {
        self.store.look(|state| state.halts.contains_key(&asset.name))
    }

    fn job<'a>(
        &'a self,
        asset: &'a Asset,
        entry: usize,
        stages: &'a [Stage],
        prepared: &'a Prepared,
        tenure: &'a Tenure,
    ) -> SyncJob<'a> {
        SyncJob {
            workshop: &self.workshop,
            asset,
            repair: asset.on_drift[entry].sync.as_ref().expect("only an entry with a sync is prepared"),
            stages,
            id: prepared.id,
            lock: &prepared.lock,
            log: &prepared.log,
            draining: &self.draining,
            tenure,
        }
    }

    async fn run_sync(&self, entry: usize, prepared: Prepared, order: &mut Order, tenure: &Tenure) {
        let Some(Share { asset, report, work, .. }) = order.shares.last_mut() else { return };
        let job = self.job(asset, entry, &order.stages, &prepared, tenure);
        // A Job is found again by the id in the record.
        report.can_resume = order.has_jobs;
        let barrier = if report.can_resume { self.store.mark() } else { order.barrier };
        let count = async || self.workshop.count_rows(&[(asset, prepared.id)], &tenure.cut).await[0];
        let Some(rows_before) = self.when_saved(barrier, tenure, count()).await.filter(|_| !self.is_halted(asset))
        else {
            return;
        };
        report.outcome = Some(Outcome::Interrupted);
        let (outcome, stages) = job.run().await;
        report.outcome = Some(outcome);
        *work = WorkDone { stages, rows_before, rows_after: count().await, log_bytes: prepared.log.length() };
        prepared.release();
    }

    /// The history hears from the task itself, since a reload may have removed the Asset.
    fn record_end(&self, Share { asset, mut summary, report, requester, work, .. }: Share, tenure: &Tenure) {
        let answer = match &report.outcome {
            Some(outcome) => {
                let ended = Arc::make_mut(&mut summary);
                (ended.ended, ended.outcome) = (Some(Timestamp::now()), Some(outcome.clone()));
                if report.is_detached() {
                    tracing::warn!(asset = %asset.name, "its Job is left for the next daemon to take over");
                } else {
                    self.history.add_sync(SyncEntry { work: Some(work), ..SyncEntry::new(&asset.name, &summary) });
                }
                HandOutcome::Ran(summary)
            }
            None if self.draining.is_cancelled() || tenure.is_over() => HandOutcome::Stopped,
            None if self.is_halted(&asset) => HandOutcome::Halted,
            None => HandOutcome::PassedOver,
        };
        drop(report);
        requester.map(|requester| requester.send(answer));
    }
}
