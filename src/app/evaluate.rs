//! `nagi evaluate`: runs the checks, and starts no sync.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures_util::{StreamExt, TryStreamExt, stream::FuturesOrdered};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{Access, Error, OnProgress, Progress, Request, Result, Scene, Site};
use crate::{
    model::{Asset, Condition, Name, Project, Reading, Record, Selection, Verdict, Version},
    work::Workshop,
};

#[derive(Serialize, Deserialize)]
pub struct Evaluate {
    pub selection: Selection,
    /// How the caller's files define the selection, if that must be what runs.
    pub definitions: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AssetEvaluation {
    pub asset_name: Name,
    pub ready: bool,
    pub conditions: Vec<ConditionResult>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConditionResult {
    pub condition_name: Arc<str>,
    pub condition_type: std::borrow::Cow<'static, str>,
    pub status: ConditionStatus,
}

#[derive(Serialize, Deserialize)]
pub struct ConditionStatus {
    pub state: Verdict,
    pub reason: Option<String>,
    /// A `severity: warn` condition that does not pass. It never drifts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub warning: bool,
}

impl AssetEvaluation {
    pub(super) fn of(asset: &Asset, record: &Record) -> Self {
        let result = |(condition, Reading { finding, .. }): (&Condition, &Reading)| {
            let warning = finding.reason.is_some() && (!condition.counts() || finding.state == Verdict::Ready);
            let state = if warning && finding.state == Verdict::Drifted { Verdict::Ready } else { finding.state };
            ConditionResult {
                condition_name: condition.name.clone(),
                condition_type: condition.check.type_name().into(),
                status: ConditionStatus { state, reason: finding.reason.clone(), warning },
            }
        };
        let version = record.version_error.clone().map(|error| ConditionResult {
            condition_name: "version".into(),
            condition_type: "Version".into(),
            status: ConditionStatus { state: Verdict::Error, reason: Some(error), warning: false },
        });
        Self {
            asset_name: asset.name.clone(),
            ready: record.verdict(asset) == Some(Verdict::Ready),
            conditions: asset.conditions.iter().zip(&record.readings).map(result).chain(version).collect(),
        }
    }
}

impl Request for Evaluate {
    const NAME: &str = "evaluate";
    const ACCESS: Access = Access::Act;
    type Report = Vec<AssetEvaluation>;

    async fn run(self, scene: &Scene) -> Result<Self::Report> {
        let (daemon, places) = (scene.daemon()?, scene.select_as_defined(&self.selection, self.definitions)?);
        let (done, total) = (&AtomicUsize::new(0), places.len());
        (scene.progress)(Progress::Count { done: 0, total });
        let each = places.into_iter().map(|place| async move {
            let asset = scene.project.asset(place);
            let record = daemon.evaluate(&asset.name).await?;
            (scene.progress)(Progress::Count { done: done.fetch_add(1, Ordering::Relaxed) + 1, total });
            Ok(AssetEvaluation::of(asset, &record))
        });
        each.collect::<FuturesOrdered<_>>().try_collect().await
    }
}

/// Evaluates the Assets as the files define them. The results are recorded, unless a daemon runs
/// other definitions, which they would say nothing about.
pub async fn from_files(site: &Site, selection: Selection, progress: OnProgress) -> Result<Vec<AssetEvaluation>> {
    let request = Evaluate { definitions: Some(site.definitions(&selection)?), selection: selection.clone() };
    match site.call(request, progress).await {
        Err(Error::Outdated) => {
            tracing::warn!("{}, so these results are not recorded", Error::Outdated);
            let project = site.project()?;
            let assets: Vec<&Asset> =
                selection.resolve(&project)?.into_iter().map(|place| &**project.asset(place)).collect();
            let records = probe(&Workshop::new(&project), &project, &assets).await;
            Ok(assets.iter().zip(&records).map(|(asset, record)| AssetEvaluation::of(asset, record)).collect())
        }
        recorded => recorded,
    }
}

/// Evaluates without telling any Controller.
pub(super) async fn probe(workshop: &Workshop, project: &Project, assets: &[&Asset]) -> Vec<Record> {
    let cancel = &CancellationToken::new();
    let slots = &Semaphore::new(project.config.policy.max_evaluations.min(Semaphore::MAX_PERMITS));
    let mut each = FuturesOrdered::new();
    for asset in assets {
        each.push_back(async move {
            let (_slot, all): (_, Vec<usize>) = (slots.acquire().await, (0..asset.conditions.len()).collect());
            let evaluation = workshop.evaluate(asset, &all, Some(None), cancel).await;
            let at = jiff::Timestamp::now();
            Record {
                readings: evaluation.findings.into_iter().map(|(_, finding)| Reading { finding, at }).collect(),
                version: evaluation.version.clone().and_then(|reading| reading.ok()).map(Box::new),
                version_error: evaluation.version.and_then(|reading| reading.err()),
                ..Record::default()
            }
        });
    }
    each.collect().await
}

/// What `evaluate` would run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Checks<'a> {
    pub asset_name: &'a Name,
    pub conditions: &'a [Condition],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<&'a Version>,
}

pub fn dry_run<'a>(project: &'a Project, selection: &Selection) -> Result<Vec<Checks<'a>>> {
    let assets = selection.resolve(project)?.into_iter().map(|place| project.asset(place));
    Ok(assets
        .map(|asset| Checks {
            asset_name: &asset.name,
            conditions: &asset.conditions,
            version: asset.version.as_deref(),
        })
        .collect())
}
