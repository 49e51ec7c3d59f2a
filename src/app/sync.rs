//! `nagi sync`: a proposal to approve, then its syncs in dependency order.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::error::{RecvError, TryRecvError};

use super::{
    Access, Error, Progress, Request, Result, Scene, Site,
    evaluate::{AssetEvaluation, probe},
};
use crate::{
    daemon::{HandOutcome, Reservation},
    model::{Action, Asset, Event, Name, Outcome, Place, Record, Selection, Stage, State, SyncSummary, Verdict},
    work::Workshop,
};

#[derive(Serialize, Deserialize)]
pub struct Propose {
    pub selection: Selection,
    pub stages: Vec<Stage>,
    /// How the caller's files define the selection, if that must be what runs.
    pub definitions: Option<u64>,
}

/// In dependency order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    pub asset: Name,
    pub state: State,
    pub halted: bool,
    /// With the `onDrift` entry that it belongs to. Without one, the Asset is only evaluated.
    pub sync: Option<Name>,
    pub entry: Option<usize>,
    pub stages: Vec<ProposedStage>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ProposedStage {
    pub stage: Stage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
}

impl Propose {
    /// While the files are broken, a running daemon's definitions are the only ones there are.
    pub fn from_files(site: &Site, selection: Selection, stages: Vec<Stage>) -> Result<Self> {
        let definitions = match site.definitions(&selection) {
            Err(Error::Project(_)) => None,
            definitions => Some(definitions?),
        };
        Ok(Self { selection, stages, definitions })
    }
}

impl Request for Propose {
    const NAME: &str = "propose";
    const ACCESS: Access = Access::Look;
    type Report = Vec<Proposal>;

    async fn run(self, scene: &Scene) -> Result<Vec<Proposal>> {
        let mut places = scene.select_as_defined(&self.selection, self.definitions)?;
        places.sort_unstable();
        let mut known: Vec<(State, Arc<Record>)> = scene.survey(&places, |machine, places| {
            places.iter().map(|place| (machine.state(place.id), machine.record(place.id).clone())).collect()
        });

        // Only an Asset with several syncs needs an evaluation to choose one.
        let has_a_choice = |&at: &usize| {
            let mut syncs = scene.project.asset(places[at]).on_drift.iter().filter_map(|entry| entry.sync.as_ref());
            known[at].0 != State::Syncing && syncs.next().is_some_and(|first| syncs.any(|other| other != first))
        };
        let undecided: Vec<usize> = (0..places.len()).filter(has_a_choice).collect();
        let assets: Vec<&Asset> = undecided.iter().map(|&at| &**scene.project.asset(places[at])).collect();
        let own_workshop = Workshop::new(&scene.project);
        let workshop = scene.host().map_or(&own_workshop, |daemon| &daemon.workshop);
        for (at, record) in undecided.into_iter().zip(probe(workshop, &scene.project, &assets).await) {
            known[at].1 = Arc::new(record);
        }

        let propose = |(&place, (state, record)): (&Place, (State, Arc<Record>))| {
            let asset = scene.project.asset(place);
            let drifted = record.trouble(asset).filter(|it| it.verdict == Verdict::Drifted && state != State::Syncing);
            let entry =
                drifted.map(|it| it.entry).filter(|&entry| asset.on_drift[entry].sync.is_some()).or(asset.owed_entry());
            let sync = entry.and_then(|entry| asset.on_drift[entry].sync.as_ref());
            let steps = sync.iter().flat_map(|sync| &sync.steps).filter(|step| self.stages.contains(&step.stage));
            let stages = steps.map(|step| match &step.action {
                Action::Command(command) => ProposedStage {
                    stage: step.stage,
                    args: Some(command.args.iter().map(str::to_owned).collect()),
                    query: None,
                },
                Action::Dbt(node) => {
                    let args = ["dbt", "build", "--select", &node.selector].map(str::to_owned).into();
                    ProposedStage { stage: step.stage, args: Some(args), query: None }
                }
                Action::KubernetesJob(job) => {
                    let args = ["KubernetesJob", &job.image].map(str::to_owned).into_iter().chain(job.args.clone());
                    ProposedStage { stage: step.stage, args: Some(args.collect()), query: None }
                }
                Action::Sql { query, .. } => {
                    ProposedStage { stage: step.stage, args: None, query: Some(query.clone()) }
                }
            });
            let stages: Vec<ProposedStage> = stages.collect();
            let (sync, entry) = sync.map(|sync| sync.name.clone()).zip(entry).filter(|_| !stages.is_empty()).unzip();
            Proposal {
                asset: asset.name.clone(),
                state,
                halted: scene.halt(&asset.name).is_some(),
                sync,
                entry,
                stages,
            }
        };
        Ok(places.iter().zip(known).map(propose).collect())
    }
}

/// Runs proposals that have been approved.
#[derive(Serialize, Deserialize)]
pub struct Sync {
    pub proposals: Vec<Proposal>,
    /// Whether to go ahead beside a dbt Cloud job.
    pub force: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Synced {
    pub asset: Name,
    pub result: Fate,
    pub reason: Option<String>,
    pub sync: Option<Arc<SyncSummary>>,
    pub evaluation: Option<AssetEvaluation>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Synced,
    /// It has no sync to run.
    Evaluated,
    Failed,
    Refused,
    Skipped,
}

impl Synced {
    fn new(asset: &Name, result: Fate, reason: Option<String>) -> Self {
        Self { asset: asset.clone(), result, reason, sync: None, evaluation: None }
    }

    pub fn is_success(&self) -> bool {
        matches!(self.result, Fate::Synced | Fate::Evaluated)
    }

    fn lets_downstreams_go(&self) -> bool {
        self.result != Fate::Failed && self.evaluation.as_ref().is_some_and(|evaluation| evaluation.ready)
    }
}

impl Request for Sync {
    const NAME: &str = "sync";
    const ACCESS: Access = Access::Act;
    const NEEDS_OWN_STAND_IN: bool = true;
    type Report = Vec<Synced>;

    async fn run(self, scene: &Scene) -> Result<Vec<Synced>> {
        let daemon = scene.daemon()?;
        let names: HashSet<&Name> = self.proposals.iter().map(|proposal| &proposal.asset).collect();
        let tell = |(asset, event): (Name, Event)| {
            if names.contains(&asset) && !event.is_detail() {
                (scene.progress)(Progress::Note { asset, text: event.to_string(), is_trouble: event.is_trouble() });
            }
        };
        let mut events = daemon.subscribe();
        let reservation = daemon.reserve(names.iter().map(|&name| name.clone()).collect(), self.force);
        let all = in_dependency_order(scene, &self.proposals, &reservation);
        tokio::pin!(all);
        loop {
            tokio::select! {
                results = &mut all => {
                    let rest = std::iter::from_fn(|| Some(events.try_recv())).take_while(|it| it.as_ref().err() != Some(&TryRecvError::Empty));
                    rest.flatten().for_each(tell);
                    return results;
                }
                event = events.recv() => if let Ok::<_, RecvError>(event) = event { tell(event) },
            }
        }
    }
}

/// Each starts when all its selected ancestors are done, even those above an Asset that is not selected.
async fn in_dependency_order(scene: &Scene, proposals: &[Proposal], reservation: &Reservation) -> Result<Vec<Synced>> {
    let project = &scene.project;
    let numbers = proposals.iter().enumerate().map(|(at, proposal)| Ok((project.find(&proposal.asset)?, at)));
    let numbers: HashMap<Place, usize> = numbers.collect::<Result<_>>()?;
    let components: HashSet<usize> = numbers.keys().map(|place| place.component).collect();
    // How many upstreams each waits for, and which ancestor, if any, stands in its way.
    let mut waiting: HashMap<Place, (usize, Option<usize>)> = HashMap::new();
    for (number, component) in components.into_iter().map(|number| (number, &project.components[number])) {
        waiting.extend(
            component.ids().map(|id| (Place { component: number, id }, (component.asset(id).upstreams.len(), None))),
        );
    }
    let (daemon, between) = (scene.daemon()?, project.between(&numbers.keys().copied().collect::<Vec<_>>()));
    let start = |place: Place, obstacle: Option<usize>| {
        let (number, is_view_between) =
            (numbers.get(&place).copied(), between.contains(&place) && project.asset(place).owed_entry().is_none());
        async move {
            let result = match (number.map(|at| &proposals[at]), obstacle) {
                // Otherwise the change would wait in the view, and sync what is below it a second time.
                (None, None) if is_view_between => {
                    _ = daemon.evaluate(&project.asset(place).name).await;
                    None
                }
                (None, _) => None,
                (Some(proposal), None) => {
                    Some(Box::pin(sync_one(scene, project.asset(place), proposal, reservation)).await)
                }
                (Some(proposal), Some(at)) => {
                    let reason = format!("{} above it failed or is not Ready", proposals[at].asset);
                    Some(Synced::new(&proposal.asset, Fate::Skipped, Some(reason)))
                }
            };
            let obstacle = obstacle.or(number.filter(|_| !result.as_ref().is_some_and(Synced::lets_downstreams_go)));
            (place, number.zip(result), obstacle)
        }
    };
    let mut roots: Vec<Place> =
        waiting.iter().filter(|(_, (upstreams, _))| *upstreams == 0).map(|(&place, _)| place).collect();
    roots.sort_unstable();
    let mut running: FuturesUnordered<_> = roots.into_iter().map(|place| start(place, None)).collect();
    let (mut results, count) = (Vec::new(), |done| (scene.progress)(Progress::Count { done, total: proposals.len() }));
    count(0);
    while let Some((place, result, obstacle)) = running.next().await {
        results.extend(result);
        count(results.len());
        for below in project.components[place.component].downstreams(place.id).map(|id| Place { id, ..place }) {
            let (upstreams, in_the_way) = waiting.entry(below).or_default();
            (*upstreams, *in_the_way) = (*upstreams - 1, in_the_way.or(obstacle));
            if *upstreams == 0 {
                running.push(start(below, *in_the_way));
            }
        }
    }
    results.sort_unstable_by_key(|&(at, _)| at);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

async fn sync_one(scene: &Scene, asset: &Asset, proposal: &Proposal, reservation: &Reservation) -> Synced {
    let name = &asset.name;
    let attempt = async {
        let daemon = scene.daemon()?;
        let stages: Vec<Stage> = proposal.stages.iter().map(|proposed| proposed.stage).collect();
        let Some(choice) = proposal.entry.zip(proposal.sync.as_ref()) else {
            return Ok((Synced::new(name, Fate::Evaluated, None), Some(daemon.evaluate(name).await?)));
        };
        Ok::<_, Error>(match reservation.sync(name, choice, &stages).await? {
            (HandOutcome::Ran(summary), record) => {
                let outcome = summary.outcome.as_ref().unwrap_or(&Outcome::Interrupted);
                let reason =
                    (*outcome != Outcome::Succeeded).then(|| outcome.failure().unwrap_or(outcome.word()).to_owned());
                let fate = if reason.is_some() { Fate::Failed } else { Fate::Synced };
                (Synced { sync: Some(summary), ..Synced::new(name, fate, reason) }, record)
            }
            (HandOutcome::Halted, _) => {
                let reason = format!("it is halted; `nagi serve resume --select {name}` lifts that");
                (Synced::new(name, Fate::Refused, Some(reason)), daemon.evaluate(name).await.ok())
            }
            (HandOutcome::PassedOver, _) => return Err(Error::new("dbt skipped it, since something above it failed")),
            (HandOutcome::Stopped, _) => return Err(crate::daemon::Gone::Draining.into()),
        })
    };
    match attempt.await {
        Ok((synced, record)) => {
            Synced { evaluation: record.map(|record| AssetEvaluation::of(asset, &record)), ..synced }
        }
        Err(error) => Synced::new(name, Fate::Skipped, Some(error.to_string())),
    }
}
