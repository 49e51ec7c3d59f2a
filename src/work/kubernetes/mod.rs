//! A step that runs as a Kubernetes Job. The Job belongs to its sync, and not to the process that started it.

mod manifest;
mod status;
mod watch;

use std::time::Duration;

use k8s_openapi::{
    NamespaceResourceScope,
    api::{batch::v1::Job, core::v1::Secret},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};
use tokio::{sync::OnceCell, time::sleep};
use watch::{End, Watch};

use super::{SyncJob, sync::StepFailure};
use crate::{
    model::{KubernetesJob, Stage, back_off, roughly, text::last_words},
    process::GaveUp,
};

const TIME_TO_ANSWER: Duration = Duration::from_secs(30);
const TRIES: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub struct Cluster {
    /// What all replicas of a project have in common, and no other project has.
    project: String,
    client: OnceCell<Client>,
}

impl Cluster {
    pub fn new(project: String) -> Self {
        Self { project, client: OnceCell::new() }
    }
}

struct Namespace(Client, String);

impl Namespace {
    fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.0.clone(), &self.1)
    }
}

struct Refused {
    /// The HTTP status, if there was an answer.
    code: Option<u16>,
    reason: String,
}

impl Refused {
    fn may_pass(&self) -> bool {
        self.code.is_none_or(|code| code == 429 || code >= 500)
    }
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        error => format!("Kubernetes cannot be reached: {}", crate::net::root_cause(error)),
    }
}

async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Refused> {
    let late = |_| Refused { code: None, reason: "Kubernetes does not answer".to_owned() };
    tokio::time::timeout(TIME_TO_ANSWER, request).await.map_err(late)?.map_err(|error| Refused {
        code: if let kube::Error::Api(status) = &error { Some(status.code) } else { None },
        reason: describe(&error),
    })
}

/// For a request that does no harm when it is repeated.
async fn insist<T, F: Future<Output = kube::Result<T>>>(request: impl Fn() -> F) -> Result<T, Refused> {
    for tries in 0..TRIES - 1 {
        match ask(request()).await {
            Err(refused) if refused.may_pass() => sleep(back_off(FIRST_PAUSE, LONGEST_PAUSE, tries)).await,
            answer => return answer,
        }
    }
    ask(request()).await
}

pub struct JobStep<'a> {
    pub sync: &'a SyncJob<'a>,
    pub cluster: &'a Cluster,
    pub spec: &'a KubernetesJob,
    pub stage: Stage,
}

impl JobStep<'_> {
    async fn namespace(&self) -> Result<Namespace, String> {
        let connect = async || {
            Client::try_default().await.map_err(|error| match error {
                // The rest of a parser's message could quote a token.
                kube::Error::InferConfig(_) => {
                    "Nagi is not in a pod, and finds no kubeconfig that it can read".to_owned()
                }
                error => describe(&error),
            })
        };
        let client = self.cluster.client.get_or_try_init(connect).await?;
        Ok(Namespace(client.clone(), self.spec.namespace.as_deref().unwrap_or(client.default_namespace()).to_owned()))
    }

    async fn jobs_of_asset(&self, namespace: &Namespace) -> Result<Vec<Job>, Refused> {
        let (jobs, wanted) = (namespace.api::<Job>(), ListParams::default().labels(&self.selector()));
        Ok(insist(|| jobs.list(&wanted)).await?.items)
    }

    /// If an earlier process started this step: the stages of its sync, and how long its log was by then.
    pub async fn find(&self) -> Option<(Vec<Stage>, u64)> {
        let namespace = self.namespace().await.ok()?;
        loop {
            match self.jobs_of_asset(&namespace).await {
                Err(refused) if refused.may_pass() => {
                    self.sync.note(&format!("looking for its Job: {}", refused.reason))
                }
                jobs => return jobs.ok()?.iter().find(|job| self.is_own(job)).and_then(manifest::progress_of_sync),
            }
        }
    }

    /// Until no other Job of the Asset may still have a pod. Gives all of its Jobs.
    async fn wait_for_others(&self, namespace: &Namespace) -> Result<Vec<Job>, String> {
        for tries in 0.. {
            let jobs = self.jobs_of_asset(namespace).await.map_err(|refused| refused.reason)?;
            let unfinished = jobs.iter().find(|job| status::end(job).is_none());
            let Some(other) = unfinished.filter(|_| !jobs.iter().any(|job| self.is_own(job))) else { return Ok(jobs) };
            if tries == 0 {
                self.sync.note(&format!("waiting for the Job {}, which an earlier sync left", other.name_any()));
            }
            sleep(back_off(FIRST_PAUSE, LONGEST_PAUSE, tries)).await;
        }
        unreachable!("the tries never run out")
    }

    /// For a sync whose first step is not this one. If Kubernetes cannot say, this step fails when its turn comes.
    pub async fn wait_for_earlier_sync(&self) {
        if let Ok(namespace) = self.namespace().await {
            _ = self.wait_for_others(&namespace).await;
        }
    }

    /// `None` if the lease has run out.
    async fn find_or_create(&self, namespace: &Namespace, timeout: Duration) -> Result<Option<Job>, String> {
        let mut failures = 0;
        loop {
            let jobs = self.wait_for_others(namespace).await?;
            if let Some(own) = jobs.iter().find(|job| self.is_own(job)) {
                return Ok(Some(own.clone()));
            }
            self.secret_values().map_err(|unset| unset.to_string())?;
            let job = self.job(&self.next_name(&jobs), timeout).map_err(|error| error.to_string())?;
            if self.sync.tenure.is_over() {
                return Ok(None);
            }
            match ask(namespace.api::<Job>().create(&PostParams::default(), &job)).await {
                // The next look shows whether this request has landed after all, or another's.
                Err(refused) if (refused.may_pass() || refused.code == Some(409)) && failures < TRIES => {
                    sleep(back_off(FIRST_PAUSE, LONGEST_PAUSE, failures)).await;
                    failures += 1;
                }
                created => return created.map(Some).map_err(|refused| refused.reason),
            }
        }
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
            let namespace = self.namespace().await?;
            Ok::<_, String>(self.find_or_create(&namespace, timeout).await?.map(|job| (namespace, job)))
        };
        let (namespace, job) = match started.await.transpose()? {
            Ok(started) => started,
            Err(reason) => {
                let reason = format!("its Job cannot start: {reason}");
                self.sync.note(&reason);
                return Some(Err((None, reason)));
            }
        };
        let end = match self.hand_over_secrets(&namespace, &job).await {
            Ok(()) => Watch { sync: self.sync, namespace: &namespace, job: &job }.until_its_end(timeout).await,
            Err(reason) => End::CannotStart(reason),
        };
        let (name, how) = (job.name_any(), DeleteParams::foreground());
        if matches!(end, End::CannotStart(_) | End::TimedOut(_)) {
            // In the foreground, the Job stays until its pod has gone, and the next sync waits for that.
            let jobs = namespace.api::<Job>();
            if let Err(refused) = insist(|| jobs.delete(&name, &how)).await {
                self.sync.note(&format!("the Job {name} cannot be deleted: {}", refused.reason));
            }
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
