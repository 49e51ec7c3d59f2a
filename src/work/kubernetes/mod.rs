//! A step that runs as a Kubernetes Job. The Job belongs to its sync, and not to the process that started it.

mod client;
mod manifest;
mod status;
mod strays;
mod watch;

use std::time::Duration;

pub use client::Cluster;
use client::{Namespace, Refused, TRIES, ask, insist, pause};
use k8s_openapi::api::{batch::v1::Job, core::v1::Secret};
use kube::{
    ResourceExt,
    api::{DeleteParams, PostParams},
};
use tokio::time::Instant;
use watch::{End, Watch};

use super::{SyncJob, sync::StepFailure};
use crate::{
    model::{KubernetesJob, Stage, roughly, text::last_words},
    process::GaveUp,
};

/// A pod's usual grace period, and some more. One on a lost node takes longer, and only the next sync waits for that.
const TIME_TO_TERMINATE: Duration = Duration::from_secs(45);

pub struct JobStep<'a> {
    pub sync: &'a SyncJob<'a>,
    pub cluster: &'a Cluster,
    pub spec: &'a KubernetesJob,
    pub stage: Stage,
}

impl JobStep<'_> {
    async fn namespace(&self) -> Result<Namespace, Refused> {
        self.cluster.namespace(self.spec.namespace.as_deref()).await
    }

    async fn jobs(&self, namespace: &Namespace) -> Result<Vec<Job>, Refused> {
        self.cluster.jobs_of(&self.sync.asset.name, namespace).await
    }

    /// If this step would find that Job as its own: the stages of its sync, and how long its log was by then.
    pub async fn progress_at(&self, job: &Job) -> Option<(Vec<Stage>, u64)> {
        let is_found = self.is_own(job) && job.namespace() == Some(self.namespace().await.ok()?.name);
        manifest::progress_of_sync(job).filter(|_| is_found)
    }

    /// With whether it is new. `None` if the lease has run out.
    async fn find_or_create(&self, namespace: &Namespace, timeout: Duration) -> Result<Option<(Job, bool)>, String> {
        let (began, mut failures) = (Instant::now(), 0);
        for tries in 0.. {
            match self.jobs(namespace).await {
                // A request that had no answer may have made a Job.
                Err(refused) if failures > 0 && refused.may_pass() && began.elapsed() < timeout => {}
                Err(refused) => return Err(refused.reason),
                Ok(jobs) if jobs.iter().any(|job| self.is_own(job)) => {
                    return Ok(jobs.into_iter().find(|job| self.is_own(job)).map(|job| (job, failures > 0)));
                }
                // A replica that was frozen has got in first.
                Ok(jobs) if jobs.iter().any(|job| status::end(job).is_none()) => {}
                Ok(jobs) => {
                    self.secret_values().map_err(|unset| unset.to_string())?;
                    let job = self.job(&self.next_name(&jobs), timeout).map_err(|error| error.to_string())?;
                    if self.sync.tenure.is_over() {
                        break;
                    }
                    match ask(namespace.api::<Job>().create(&PostParams::default(), &job)).await {
                        Err(refused) if (refused.may_pass() || refused.code == Some(409)) && failures < TRIES => {
                            failures += 1
                        }
                        created => return created.map(|job| Some((job, true))).map_err(|refused| refused.reason),
                    }
                }
            }
            pause(tries).await;
        }
        Ok(None)
    }

    /// In the foreground, the Job stays until its pod has gone. The Asset is not evaluated before that.
    async fn delete(&self, namespace: &Namespace, name: &str) {
        let (jobs, how) = (namespace.api::<Job>(), DeleteParams::foreground());
        if let Err(refused) = insist(|| jobs.delete(name, &how)).await {
            self.sync.note(&format!("the Job {name} cannot be deleted: {}", refused.reason));
        }
        let gone = async {
            for tries in 0.. {
                match self.jobs(namespace).await {
                    Ok(jobs) if !jobs.iter().any(|job| self.is_own(job) && status::end(job).is_none()) => return,
                    _ => pause(tries).await,
                }
            }
        };
        _ = tokio::time::timeout(TIME_TO_TERMINATE, gone).await;
    }

    /// A process that takes the Job over does this again, in case the first did not get this far.
    async fn hand_over_secrets(&self, namespace: &Namespace, job: &Job) -> Result<(), String> {
        let values = self.secret_values().unwrap_or_default();
        if values.is_empty() || status::end(job).is_some() {
            return Ok(());
        }
        let (secrets, how, secret) = (namespace.api::<Secret>(), PostParams::default(), self.secret(job, values));
        match insist(|| secrets.create(&how, &secret)).await {
            Err(refused) if refused.code != Some(409) => Err(refused.reason),
            _ => Ok(()),
        }
    }

    /// If the tenure ends first, the Job is left running, for the next holder to find.
    pub async fn run(&self, timeout: Duration, output_start: u64) -> Result<(), StepFailure> {
        let ran = self.sync.tenure.cut.run_until_cancelled(self.see_through(timeout, output_start)).await;
        ran.flatten().unwrap_or_else(|| Err((Some(GaveUp::Cancelled), "its Job was left running".to_owned())))
    }

    async fn see_through(&self, timeout: Duration, output_start: u64) -> Option<Result<(), StepFailure>> {
        let started = async {
            let namespace = self.namespace().await.map_err(|refused| refused.reason)?;
            Ok::<_, String>(self.find_or_create(&namespace, timeout).await?.map(|job| (namespace, job)))
        };
        let (namespace, (job, is_new)) = match started.await.transpose()? {
            Ok(started) => started,
            Err(reason) => {
                let reason = format!("its Job cannot start: {reason}");
                self.sync.note(&reason);
                return Some(Err((None, reason)));
            }
        };
        let end = match self.hand_over_secrets(&namespace, &job).await {
            Err(reason) if is_new => End::CannotStart(reason),
            _ => Watch { sync: self.sync, namespace: &namespace, job: &job }.until_its_end(timeout).await,
        };
        let name = job.name_any();
        if matches!(end, End::CannotStart(_) | End::TimedOut(_)) {
            self.delete(&namespace, &name).await;
        }
        if self.spec.env.values().any(|value| value.variables().next().is_some()) {
            _ = ask(namespace.api::<Secret>().delete(&self.secret_name(), &DeleteParams::default())).await;
        }
        let printed = || Some(last_words(&self.sync.log.tail(output_start))).filter(|words| !words.is_empty());
        let (gave_up, what, detail) = match end {
            End::Complete => return Some(Ok(())),
            End::Failed(what) => (None, what, printed()),
            End::CannotStart(reason) => (None, "cannot start".to_owned(), Some(reason)),
            End::TimedOut(holdup) => {
                (Some(GaveUp::TimedOut), format!("timed out after {}", roughly(timeout)), holdup.or_else(printed))
            }
        };
        Some(Err((gave_up, format!("the Job {name} {what}{}", detail.map_or(String::new(), |it| format!(": {it}"))))))
    }
}
