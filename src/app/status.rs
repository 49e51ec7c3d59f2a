//! `nagi status`: every Asset's state, with no query.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Access, Request, Result, Scene, evaluate::AssetEvaluation, explain::Explainer};
use crate::{
    daemon::Purpose,
    model::{Asset, Check, Name, Place, Record, Selection, State, SyncSummary},
    reconcile::Machine,
    store::{Member, MemberId},
};

#[derive(Serialize, Deserialize)]
pub struct Status(pub Selection);

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub assets: Vec<AssetStatus>,
    /// The process id of the running daemon.
    pub daemon: Option<u32>,
    /// The daemons on the bucket.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<Replica>,
    /// What is wrong with Nagi itself.
    pub problems: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Replica {
    /// Its host and process id.
    pub name: String,
    /// How many it holds.
    pub assets: usize,
    /// When it last renewed its lease, by its own clock.
    pub seen: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AssetStatus {
    pub asset: Name,
    pub state: State,
    pub since: Option<Timestamp>,
    /// What is wrong with the Asset.
    pub reason: Option<String>,
    /// Why that is not being put right now.
    pub waiting: Option<String>,
    pub evaluation: Option<AssetEvaluation>,
    pub suspended: Option<Suspended>,
    pub last_sync: Option<Arc<SyncSummary>>,
    pub data: Option<DataAge>,
    pub version: Option<String>,
    pub next_evaluation: Option<Timestamp>,
    /// The one that holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Suspended {
    pub by: Suspender,
    pub reason: Option<String>,
    pub at: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Suspender {
    Person,
    Guardrail,
}

/// From the Freshness condition that runs out first.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataAge {
    pub newest: Timestamp,
    pub max_age_seconds: f64,
}

impl DataAge {
    fn of(asset: &Asset, record: &Record) -> Option<Self> {
        let ages =
            asset.conditions.iter().zip(&record.readings).filter_map(|(condition, reading)| match condition.check {
                Check::Freshness { max_age, .. } => Some((!condition.counts(), reading.finding.newest?, max_age)),
                _ => None,
            });
        let (_, newest, max_age) =
            ages.min_by_key(|&(warns_only, newest, max_age)| (warns_only, newest.saturating_add(*max_age).ok()))?;
        Some(Self { newest, max_age_seconds: max_age.as_secs_f64() })
    }
}

/// Every Asset at a glance, with no words. It is cheap enough to ask for several times a second.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub assets: Vec<Glance>,
    pub queued_evaluations: usize,
    pub queued_syncs: usize,
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct Glance {
    pub asset: Name,
    pub state: State,
    pub suspended: bool,
    #[serde(skip)]
    pub failures: u32,
    #[serde(skip)]
    pub last_duration: Option<std::time::Duration>,
    #[serde(skip)]
    pub data: Option<DataAge>,
}

impl Overview {
    pub fn of(scene: &Scene) -> Self {
        let mut overview = Self { problems: problems(scene), ..Self::default() };
        let mut glance = |machine: &Machine, id| {
            let (asset, record, (evaluation, sync)) =
                (machine.component().asset(id), machine.record(id), machine.is_queued(id));
            overview.queued_evaluations += usize::from(evaluation);
            overview.queued_syncs += usize::from(sync);
            overview.assets.push(Glance {
                asset: asset.name.clone(),
                state: machine.state(id),
                suspended: record.suspension.is_some() || scene.halt(&asset.name).is_some(),
                failures: record.failures,
                last_duration: record.last_sync.as_ref().and_then(|sync| sync.duration()),
                data: DataAge::of(asset, record),
            });
        };
        for component in 0..scene.project.components.len() {
            scene.look(component, |machine| machine.component().ids().for_each(|id| glance(machine, id)));
        }
        overview
    }
}

impl Request for Status {
    const NAME: &str = "status";
    const ACCESS: Access = Access::Look;
    type Report = Report;

    async fn run(self, scene: &Scene) -> Result<Report> {
        let assets = of(scene, &self.0.resolve(&scene.project)?);
        Ok(Report {
            assets,
            daemon: scene.is_in_daemon().then(std::process::id),
            replicas: replicas(scene),
            problems: problems(scene),
        })
    }
}

fn replicas(scene: &Scene) -> Vec<Replica> {
    let roll = scene.state(|state| state.roll.clone());
    let replica = |(id, member): (&MemberId, &Member)| Replica {
        name: member.name.clone(),
        assets: roll.holders.values().filter(|&holder| holder == id).count(),
        seen: member.seen,
    };
    roll.members.iter().filter(|(_, member)| scene.is_serving(member)).map(replica).collect()
}

pub(super) fn problems(scene: &Scene) -> Vec<String> {
    let down = scene.project.components.iter().enumerate().filter(|&(at, _)| scene.is_down(at));
    let down = down.map(|(_, component)| {
        format!("component:{} gave up and waits to be restarted; see `nagi serve tree`", component.name())
    });
    scene.host().and_then(|daemon| daemon.store.failure()).into_iter().chain(down).collect()
}

pub(super) fn of(scene: &Scene, places: &[Place]) -> Vec<AssetStatus> {
    scene.survey(places, |machine, places| {
        let mut explainer = Explainer::new(scene, machine);
        places.iter().map(|place| of_one(scene, machine, &mut explainer, place.id)).collect()
    })
}

pub(super) fn of_one(
    scene: &Scene,
    machine: &Machine,
    explainer: &mut Explainer,
    id: crate::model::AssetId,
) -> AssetStatus {
    let (asset, record, state) = (machine.component().asset(id), machine.record(id), machine.state(id));
    let halted =
        scene.halt(&asset.name).map(|halt| Suspended { by: Suspender::Person, reason: halt.reason, at: halt.at });
    let guarded = record.suspension.as_ref().map(|suspension| Suspended {
        by: Suspender::Guardrail,
        reason: Some(suspension.guardrail.to_string()),
        at: suspension.at,
    });
    AssetStatus {
        asset: asset.name.clone(),
        state,
        since: machine.since(id),
        reason: explainer.trouble(id),
        waiting: explainer.waiting(id),
        evaluation: record.verdict(asset).map(|_| AssetEvaluation::of(asset, record)),
        suspended: halted.or(guarded),
        last_sync: record.latest_sync().cloned(),
        data: DataAge::of(asset, record),
        version: record.version.as_ref().map(|version| version.value.clone()),
        replica: scene.replica_of(&asset.name),
        next_evaluation: machine
            .next_evaluation(id)
            .filter(|_| scene.host().is_some_and(|it| it.purpose == Purpose::Serve) && !scene.is_remote(&asset.name)),
    }
}
