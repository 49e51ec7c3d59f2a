//! `nagi plan`: what would sync, in which order and for how long. It runs nothing.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Access, Request, Result, Scene, explain::Explainer};
use crate::{
    model::{Cause, Name, Place, Selection, State},
    reconcile::{Forecast, Mode, forecast},
};

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub selection: Selection,
    /// Selectors for Assets to suppose changed.
    pub changed: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// In order of start.
    pub syncs: Vec<Planned>,
    pub critical_path: Vec<Name>,
    pub expected_seconds: f64,
    /// Assets that would still not be Ready.
    pub held: Vec<Held>,
    /// How many Assets have never been evaluated, and are supposed to pass.
    pub unevaluated: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Planned {
    pub asset: Name,
    pub sync: Name,
    pub cause: Cause,
    pub start_seconds: f64,
    pub duration_seconds: f64,
    /// False if it has never run, and the duration is a guess.
    pub measured: bool,
    pub running: bool,
    pub critical: bool,
    /// A version above it may come out the same and stop the wave.
    pub may_be_spared: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Held {
    pub asset: Name,
    pub state: State,
    pub waiting: Option<String>,
}

impl Request for Plan {
    const NAME: &str = "plan";
    const ACCESS: Access = Access::Look;
    type Report = Report;

    async fn run(self, scene: &Scene) -> Result<Report> {
        let (project, now) = (&scene.project, Timestamp::now());
        let changed = match self.changed.is_empty() {
            true => Vec::new(),
            false => Selection { select: self.changed, exclude: Vec::new() }.resolve(project)?,
        };
        let mut places = self.selection.resolve(project)?;
        places.retain(|&place| !self.selection.is_everything() || !scene.is_in_daemon() || scene.acts_on(place));
        let selected: HashSet<Place> = places.iter().chain(&changed).copied().collect();
        let restore = |number| scene.restore(number, Mode::Forecast, now, |place| selected.contains(&place));
        let machines: Vec<_> = (0..project.components.len()).map(restore).collect();
        let is_unevaluated =
            |place: &&Place| machines[place.component].record(place.id).verdict(project.asset(**place)).is_none();
        let unevaluated = places.iter().filter(is_unevaluated).count();
        let Forecast { machines, syncs } = forecast(machines, &project.config.pools, &changed, now);

        let last = (0..syncs.len()).max_by_key(|&at| syncs[at].start + syncs[at].duration);
        let mut critical: Vec<usize> = std::iter::successors(last, |&at| syncs[at].after).collect();
        critical.reverse();
        let name = |place| project.asset(place).name.clone();
        let planned = syncs.iter().enumerate().map(|(at, sync)| Planned {
            asset: name(sync.place),
            sync: sync.sync.clone(),
            cause: sync.cause.clone(),
            start_seconds: sync.start.as_secs_f64(),
            duration_seconds: sync.duration.as_secs_f64(),
            measured: sync.measured,
            running: sync.already_running,
            critical: critical.binary_search(&at).is_ok(),
            may_be_spared: sync.may_be_spared,
        });
        let mut explainers: Vec<Explainer> = machines.iter().map(|machine| Explainer::new(scene, machine)).collect();
        let held = places.iter().filter_map(|&place| {
            let state = machines[place.component].state(place.id);
            (state != State::Ready).then(|| Held {
                asset: name(place),
                state,
                waiting: explainers[place.component].waiting(place.id),
            })
        });
        Ok(Report {
            syncs: planned.collect(),
            critical_path: critical.iter().map(|&at| name(syncs[at].place)).collect(),
            expected_seconds: last.map_or(0.0, |at| (syncs[at].start + syncs[at].duration).as_secs_f64()),
            held: held.collect(),
            unevaluated,
        })
    }
}
