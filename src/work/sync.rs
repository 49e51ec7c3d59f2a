//! Runs the stages of one sync.

use std::{io::Write, time::Duration};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Workshop, kubernetes::JobStep};
use crate::{
    model::{Action, Asset, Command, JobSites, Outcome, Repair, Stage, Step, sql::ReadOnlyQuery, text::one_line},
    process::{Bounds, Ending, GaveUp, Launch, Tenure, run_logged},
    store::{AssetLock, SyncLog, history::StageDone},
    warehouse::{Call, Execution, Failure},
};

/// A count is for the record only, so a table that is slow to count goes without.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);

/// A sync that holds its lock and its turns.
pub struct SyncJob<'a> {
    pub workshop: &'a Workshop,
    pub asset: &'a Asset,
    pub repair: &'a Repair,
    pub stages: &'a [Stage],
    pub id: Uuid,
    pub lock: &'a AssetLock,
    pub log: &'a SyncLog,
    /// Cancelled when the daemon shuts down.
    pub draining: &'a CancellationToken,
    pub tenure: &'a Tenure,
}

/// Whether Nagi gave the step up, and what happened.
pub(super) type StepFailure = (Option<GaveUp>, String);

impl SyncJob<'_> {
    /// Goes on from the last Job that an earlier process started for this sync. `None` if no step has that Job now.
    pub async fn resume(&self, sites: &JobSites) -> Option<(Outcome, Vec<StageDone>)> {
        let Some(last) = self.tenure.cut.run_until_cancelled(self.workshop.cluster.last_job(self, sites)).await else {
            return Some((Outcome::Interrupted, Vec::new()));
        };
        for job in self.repair.steps.iter().filter_map(|step| self.job(step)) {
            let Some((stages, log_length)) = job.progress_at(last.as_ref()?).await else { continue };
            // The pod's log is copied again from its start.
            _ = self.log.file.set_len(log_length.min(self.log.length()));
            let stages: Vec<Stage> = stages.into_iter().skip_while(|&stage| stage != job.stage).collect();
            return Some(SyncJob { stages: &stages, ..*self }.run().await);
        }
        None
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.repair.steps.iter().filter(|step| self.stages.contains(&step.stage))
    }

    fn job<'s>(&'s self, step: &'s Step) -> Option<JobStep<'s>> {
        let Action::KubernetesJob(spec) = &step.action else { return None };
        Some(JobStep { sync: self, cluster: &self.workshop.cluster, spec, stage: step.stage })
    }

    /// For Nagi's own words about a step that prints nothing itself.
    pub(super) fn note(&self, text: &str) {
        tracing::info!(asset = %self.asset.name, "{text}");
        _ = writeln!(&self.log.file, "{text}");
    }

    /// The stages in order, up to the first that does not succeed.
    pub async fn run(&self) -> (Outcome, Vec<StageDone>) {
        let deadline = self.repair.timeout.map(|whole| Instant::now() + *whole);
        let mut done: Vec<StageDone> = Vec::new();
        for step in self.steps() {
            let (began, output_start) = (Instant::now(), done.last().map_or(0, |last| last.output.end));
            let timeout = deadline.map_or(*step.timeout, |deadline| (deadline - began).min(*step.timeout));
            let outcome = match self.tenure.is_over() {
                true => Outcome::Interrupted,
                false => self.step(step, Bounds { timeout, cancel: &self.tenure.cut }, output_start).await,
            };
            let millis = began.elapsed().as_millis() as u64;
            done.push(StageDone {
                stage: step.stage,
                millis,
                outcome: outcome.clone(),
                output: output_start..self.log.length(),
            });
            if outcome != Outcome::Succeeded {
                return (outcome, done);
            }
        }
        (Outcome::Succeeded, done)
    }

    async fn step(&self, step: &Step, bounds: Bounds<'_>, output_start: u64) -> Outcome {
        let ended = match &step.action {
            Action::Command(command) => self.command(command, bounds, output_start).await,
            Action::KubernetesJob(_) => {
                Box::pin(self.job(step).expect("it is a Job").run(bounds.timeout, output_start)).await
            }
            Action::Dbt(_) => unreachable!("dbt runs as a batch, even of one"),
            Action::Sql { query, connection } => {
                let note_remote = |handle: &str| self.lock.note_remote(&connection.name, handle);
                let call = Call {
                    bounds,
                    execution: Some(Execution { id: self.id, asset: &self.asset.name, note_remote: &note_remote }),
                };
                Box::pin(self.workshop.warehouses.handle(connection).execute(query, call)).await.map_err(|failure| {
                    let reason = failure.describe(bounds.timeout);
                    _ = writeln!(&self.log.file, "{reason}");
                    (if let Failure::GaveUp(gave_up) = failure { Some(gave_up) } else { None }, reason)
                })
            }
        };
        let Err((gave_up, reason)) = ended else { return Outcome::Succeeded };
        let reason =
            one_line(&if self.repair.steps.len() > 1 { format!("{}: {reason}", step.stage) } else { reason }, 600);
        match gave_up {
            None => Outcome::Failed(reason),
            Some(GaveUp::TimedOut) => Outcome::TimedOut(reason),
            Some(GaveUp::Cancelled) => Outcome::Interrupted,
        }
    }

    async fn command(&self, command: &Command, bounds: Bounds<'_>, output_start: u64) -> Result<(), StepFailure> {
        let variables = execution_variables(self.id);
        let launch = Launch { variables: &variables, ..self.workshop.launch(command) };
        let ending = match self.lock.note_starting(self.log) {
            Ok(()) => {
                run_logged(&launch, bounds.timeout, self.tenure, &self.log.file, |step| self.lock.note_running(step))
                    .await
            }
            Err(error) => Ending::CouldNotRun(format!("cannot write its lock: {error}")),
        };
        let gave_up = match ending {
            Ending::Exited(0) => return Ok(()),
            Ending::GaveUp(gave_up) => Some(gave_up),
            // A service manager may send its signal to every process, and not only to the daemon.
            Ending::Signalled(_) if is_shutting_down(self.draining).await => Some(GaveUp::Cancelled),
            _ => None,
        };
        let reason = ending.describe(command.args.program(), bounds.timeout, &self.log.tail(output_start));
        if matches!(ending, Ending::CouldNotRun(_)) {
            _ = writeln!(&self.log.file, "{reason}");
        }
        Err((gave_up, reason))
    }
}

/// The daemon's own copy of a signal that ended a step may be a moment behind.
pub(super) async fn is_shutting_down(draining: &CancellationToken) -> bool {
    tokio::time::timeout(Duration::from_millis(50), draining.cancelled()).await.is_ok()
}

pub(super) fn execution_variables(id: Uuid) -> [(&'static str, String); 2] {
    // The parent span's id must not be zero, and the variant bits of a UUID see to that.
    let trace = format!("00-{}-{:016x}-01", id.simple(), id.as_u64_pair().1);
    [("NAGI_EXECUTION_ID", id.to_string()), ("TRACEPARENT", trace)]
}

impl Workshop {
    /// The rows in each Asset's table, if it has one that can be counted quickly. The caller holds their turns.
    pub async fn count_rows(&self, syncs: &[(&Asset, Uuid)], cancel: &CancellationToken) -> Vec<Option<u64>> {
        let count = |&(asset, id): &(&Asset, Uuid)| {
            let (table, name) = (asset.table.clone(), asset.name.clone());
            let warehouse = asset.connection.as_ref().map(|connection| self.warehouses.handle(connection));
            let count = async move {
                let (table, warehouse) = table.zip(warehouse)?;
                let execution = Some(Execution { id, asset: &name, note_remote: &|_| () });
                let call = Call { bounds: Bounds { timeout: COUNT_TIMEOUT, cancel }, execution };
                if let Some(facts) = warehouse.table_facts(&table, call).await.ok()? {
                    return facts.rows;
                }
                let query = ReadOnlyQuery::generated(format!("select count(*) from {table}"));
                warehouse.rows(&query, 2, call).await.ok()?.first()?.first()?.as_text().parse().ok()
            };
            // The outer limit covers connecting, and waiting for a free connection.
            async { tokio::time::timeout(2 * COUNT_TIMEOUT, count).await.ok().flatten() }
        };
        let counts: Vec<_> = syncs.iter().map(count).collect();
        let counts = futures_util::future::join_all(counts).await;
        for connection in syncs.iter().filter_map(|(asset, _)| asset.connection.as_ref()) {
            self.warehouses.handle(connection).let_go().await;
        }
        counts
    }
}
