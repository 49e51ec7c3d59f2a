//! Jobs that an earlier sync left, and that no new sync may run beside.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    client::{Cluster, Refused, pause},
    manifest::DEADLINE_SLACK,
    status,
};
use crate::model::{Action, Asset, JobSites, Name, Run, between};

impl Cluster {
    async fn unfinished_job(&self, asset: &Name, namespace: &str) -> Result<Option<String>, Refused> {
        let jobs = self.jobs_of(asset, &self.namespace(Some(namespace)).await?).await?;
        Ok(jobs.iter().find(|job| status::end(job).is_none()).map(ResourceExt::name_any))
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
        for namespace in &everywhere {
            for tries in 0.. {
                let Ok(Some(job)) = self.unfinished_job(&asset.name, namespace).await else { break };
                if tries == 0 {
                    waits_for(job);
                }
                pause(tries).await;
            }
        }
        sites.namespaces.dedup();
        (!sites.namespaces.is_empty()).then_some(sites)
    }

    /// For a sync that cannot be taken over. While Kubernetes cannot say, it waits until no Job can be left.
    pub async fn outwait(&self, asset: &Name, run: &Run) {
        let Some(JobSites { namespaces, life }) = run.jobs.as_deref() else { return };
        for namespace in namespaces {
            for tries in 0.. {
                let what = match self.unfinished_job(asset, namespace).await {
                    Ok(None) => break,
                    Err(_) if between(run.summary.started, Timestamp::now()) > *life => break,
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
}
