//! Jobs that an earlier process left: to be taken over, or else waited for.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use uuid::Uuid;

use super::{
    client::{Cluster, Refused, pause},
    manifest::{DEADLINE_SLACK, EXECUTION, place_in_sync},
    status,
};
use crate::{
    model::{Action, Asset, JobSites, Name, Run, between},
    work::SyncJob,
};

fn unfinished(jobs: Vec<Job>) -> Option<String> {
    jobs.iter().find(|job| status::end(job).is_none()).map(ResourceExt::name_any)
}

impl Cluster {
    /// By the sync's id, which stays the same when the project or its state moves.
    async fn jobs_of_sync(&self, id: Uuid, sites: &JobSites) -> Result<Vec<Job>, Refused> {
        let mut jobs = Vec::new();
        for name in &sites.namespaces {
            jobs.extend(self.namespace(Some(name)).await?.jobs(EXECUTION, &id.to_string()).await?);
        }
        Ok(jobs)
    }

    pub async fn last_job(&self, sync: &SyncJob<'_>, sites: &JobSites) -> Option<Job> {
        loop {
            match self.jobs_of_sync(sync.id, sites).await {
                Err(refused) if refused.may_pass() => sync.note(&format!("looking for its Job: {}", refused.reason)),
                jobs => return jobs.ok()?.into_iter().max_by_key(place_in_sync),
            }
        }
    }

    /// Before any sync of an Asset with Jobs. Gives where this entry's Jobs will run, if it has any.
    /// If Kubernetes cannot say, a Job fails when its turn comes.
    pub async fn wait_for_strays(&self, asset: &Asset, entry: usize, waits_for: impl Fn(String)) -> Option<JobSites> {
        let (mut everywhere, mut sites) = (BTreeSet::new(), JobSites { namespaces: Vec::new(), life: Duration::ZERO });
        for (at, sync) in asset.on_drift.iter().enumerate().filter_map(|(at, entry)| Some((at, entry.sync.as_ref()?))) {
            for step in &sync.steps {
                sites.life += if at == entry { *step.timeout + DEADLINE_SLACK } else { Duration::ZERO };
                let Action::KubernetesJob(job) = &step.action else { continue };
                let namespace = self.namespace(job.namespace.as_deref()).await.ok()?.name;
                sites.namespaces.extend((at == entry).then(|| namespace.clone()));
                everywhere.insert(namespace);
            }
        }
        for name in &everywhere {
            let namespace = self.namespace(Some(name)).await.ok()?;
            let look = async || self.jobs_of(&asset.name, &namespace).await.map(unfinished);
            let Ok(Some(job)) = look().await else { continue };
            waits_for(job);
            for tries in 0.. {
                pause(tries).await;
                if matches!(look().await, Ok(None)) {
                    break;
                }
            }
        }
        sites.namespaces.dedup();
        (!sites.namespaces.is_empty()).then_some(sites)
    }

    /// For a sync that cannot be taken over. While Kubernetes cannot say, it waits until no Job can be left.
    pub async fn outwait(&self, asset: &Name, run: &Run) {
        let Some(sites) = run.jobs.as_deref() else { return };
        for tries in 0.. {
            let what = match self.jobs_of_sync(run.summary.id, sites).await.map(unfinished) {
                Ok(None) => return,
                Err(_) if between(run.summary.started, Timestamp::now()) > sites.life => return,
                Ok(Some(job)) => format!("the Job {job}, which an earlier sync left"),
                Err(refused) => format!("a Job that an earlier sync may have left: {}", refused.reason),
            };
            if tries == 0 {
                tracing::warn!(asset = %asset, "waits for {what}");
            }
            pause(tries).await;
        }
    }
}
