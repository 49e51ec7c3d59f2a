//! `nagi why`: what an Asset waits for, traced to the root cause.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

pub use super::explain::NextStep;
use super::{
    Access, Request, Result, Scene,
    explain::Explainer,
    status::{self, AssetStatus},
};
use crate::{
    model::{Asset, Kind, Name, Origin, Project},
    reconcile::Wait,
};

#[derive(Serialize, Deserialize)]
pub struct Why(pub String);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    #[serde(flatten)]
    pub status: AssetStatus,
    /// The reason that the machine itself acts on.
    pub wait: Wait,
    /// From this Asset up to the root cause.
    pub path: Vec<Name>,
    /// `None` if the Asset is its own.
    pub root_cause: Option<AssetStatus>,
    /// The root cause's, such as an owner or a runbook.
    pub annotations: BTreeMap<String, String>,
    /// Where the root cause, its Conditions and its Syncs are declared.
    pub files: BTreeSet<Arc<str>>,
    pub last_change: Option<Arc<Origin>>,
    pub problems: Vec<String>,
    pub next: Vec<NextStep>,
}

impl Request for Why {
    const NAME: &str = "why";
    const ACCESS: Access = Access::Look;
    type Report = Report;

    async fn run(self, scene: &Scene) -> Result<Report> {
        let place = scene.project.find(&self.0)?;
        let problems = status::problems(scene);
        Ok(scene.look(place.component, |machine| {
            let (component, path) = (machine.component(), machine.trace(place.id));
            let root = path[path.len() - 1];
            let mut explainer = Explainer::new(scene, machine);
            let revive = scene.is_down(place.component).then(|| NextStep {
                purpose: "bring its Controller back".to_owned(),
                command: format!("nagi serve restart controller:{}", component.name()),
            });
            let files = files_of(&scene.project, component.asset(root));
            let reload = (scene.is_in_daemon() && is_edited(&scene.project, &files)).then(|| NextStep {
                purpose: "since the files have changed after the daemon read them".to_owned(),
                command: "nagi serve reload".to_owned(),
            });
            Report {
                files,
                status: status::of_one(scene, machine, &mut explainer, place.id),
                wait: machine.wait(place.id),
                root_cause: (root != place.id).then(|| status::of_one(scene, machine, &mut explainer, root)),
                path: path.iter().map(|&id| component.asset(id).name.clone()).collect(),
                annotations: component.asset(root).annotations.clone(),
                last_change: machine.record(place.id).last_change.clone(),
                problems,
                next: revive.into_iter().chain(reload).chain(explainer.next_steps(root)).collect(),
            }
        }))
    }
}

fn files_of(project: &Project, asset: &Asset) -> BTreeSet<Arc<str>> {
    let conditions = asset.on_drift.iter().map(|entry| (Kind::Conditions, &entry.conditions));
    let syncs = asset.on_drift.iter().flat_map(|entry| &entry.sync).map(|sync| (Kind::Sync, &sync.name));
    conditions
        .chain(syncs)
        .chain([(Kind::Asset, &asset.name)])
        .filter_map(|(kind, name)| project.file_of(kind, name).cloned())
        .collect()
}

fn is_edited(project: &Project, files: &BTreeSet<Arc<str>>) -> bool {
    let mut paths = files.iter().map(|file| project.dir.join(&**file)).chain(project.included_files.iter().cloned());
    paths.any(|path| {
        !path.metadata().and_then(|found| found.modified()).is_ok_and(|modified| modified <= project.compiled_at)
    })
}
