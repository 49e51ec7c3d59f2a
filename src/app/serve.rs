//! `nagi serve` and `nagi serve --once`.

use std::{
    collections::HashMap,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Serialize;

use super::{
    Error, Result, Scene, Site, control,
    export::exporter,
    reload::Reloader,
    site::LOOK_AGAIN,
    status::{self, AssetStatus},
    systemd,
};
use crate::{
    compile::Compilation,
    daemon::{Daemon, FrontEnds, Purpose, Shutdown},
    model::{Outcome, Place, Selection, State, text::count},
    store::{Claim, Owner, Ownership, Role},
    supervise::Child,
};

/// A daemon that was killed a moment ago may not have let go yet.
const TIME_TO_LET_GO: Duration = Duration::from_millis(500);

const BESIDE_A_DAEMON: &str = "use `nagi status`, `nagi trigger` or `nagi sync` beside it, or stop it first";

/// A daemon that owns its state and has not started yet.
pub struct Server {
    pub daemon: Arc<Daemon>,
    selection: Selection,
    selected: Vec<Place>,
    /// Replicas may share a state folder, and the one that has the control socket then owns it.
    _ownership: Option<Ownership>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub assets: usize,
    pub ready: usize,
    /// Assets whose last sync in this run succeeded.
    pub synced: usize,
    pub failed: usize,
    pub seconds: f64,
    pub not_ready: Vec<AssetStatus>,
}

impl Server {
    pub async fn open(site: &Site, selection: Selection, purpose: Purpose) -> Result<Self> {
        // Not through the site, which would keep this project in memory after a reload.
        let project = Arc::new(Compilation::begin(&site.dir).compile()?);
        let selected = selection.resolve(&project)?;
        let (state_dir, began, mut has_said) = (&project.config.state_dir, Instant::now(), false);
        let ownership = loop {
            if project.config.bucket.is_some() {
                break None;
            }
            match Ownership::claim(state_dir, Role::Serve)? {
                Claim::Won(ownership) => break Some(ownership),
                Claim::Taken(Some(Owner { pid, role: Role::Command })) if !std::mem::replace(&mut has_said, true) => {
                    tracing::info!("waiting for the nagi command in process {pid} to finish");
                }
                Claim::Taken(Some(Owner { role: Role::Command, .. })) => {}
                Claim::Taken(_) if has_said || began.elapsed() < TIME_TO_LET_GO => has_said = false,
                Claim::Taken(owner) => {
                    let who = owner.map_or(String::new(), |owner| format!(" (pid {})", owner.pid));
                    let message = format!("another `nagi serve`{who} is already running on {}", state_dir.display());
                    return Err(Error::with_hint(message, BESIDE_A_DAEMON));
                }
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        };
        Ok(Self { daemon: Daemon::new(project, &selected, purpose).await?, selection, selected, _ownership: ownership })
    }

    /// Until a signal. `front_ends` start before the Controllers and stop after them.
    pub async fn serve(self, site: &Site, watch: bool, mut front_ends: Vec<Child>) -> Result<()> {
        let Self { daemon, selection, selected, _ownership } = self;
        let reloader = Arc::new(Reloader::new(&daemon, selection)?);
        let mut late = vec![reloader.on_hangup()];
        late.extend(watch.then(|| reloader.on_saved_files()));
        late.extend(systemd::notifier(&daemon));
        front_ends.splice(0..0, [control::server(&daemon, Some(reloader)), exporter(&daemon)]);
        let front_ends = FrontEnds { early: front_ends, late };
        {
            let project = &daemon.roster().project;
            site.put_up_signpost(&project.config.state_dir);
            tracing::info!(
                "serving {} in {}",
                count(selected.len(), "Asset"),
                count(project.components.len(), "component")
            );
        }
        drop(selected);
        let shutdown = daemon.run(front_ends, pending()).await;
        site.take_down_signpost();
        match shutdown {
            Shutdown::Failed(reason) => Err(Error::new(reason)),
            Shutdown::Finished | Shutdown::Drained => {
                tracing::info!("stopped");
                Ok(())
            }
        }
    }

    /// Converges and returns. `meanwhile` runs beside it, for showing progress.
    pub async fn once(
        &self,
        mut front_ends: Vec<Child>,
        meanwhile: impl Future<Output = ()>,
    ) -> Result<(Summary, Shutdown)> {
        let (daemon, began) = (&self.daemon, Instant::now());
        let last_syncs: HashMap<_, _> = daemon.store.look(|state| {
            state.records.iter().filter_map(|(name, record)| Some((name.clone(), record.latest_sync()?.id))).collect()
        });
        front_ends.splice(0..0, [control::server(daemon, None), exporter(daemon)]);
        let front_ends = FrontEnds { early: front_ends, late: Vec::new() };
        let task = async {
            tokio::select! {
                () = daemon.idle() => {}
                () = async { meanwhile.await; pending().await } => {}
            }
        };
        let shutdown = match daemon.run(front_ends, task).await {
            Shutdown::Failed(reason) => return Err(Error::new(reason)),
            shutdown => shutdown,
        };

        if let Some(rival) = daemon.rival.get() {
            let message = format!("another `nagi serve` ({rival}) is already running on this bucket");
            return Err(Error::with_hint(message, BESIDE_A_DAEMON));
        }

        let scene = Scene::live(daemon, Arc::new(drop));
        let (mut synced, mut failed, mut not_ready) = (0, 0, Vec::new());
        let states = scene.survey(&self.selected, |machine, places| {
            for place in places {
                let is_new = |id| last_syncs.get(&scene.project.asset(*place).name) != Some(id);
                match machine
                    .record(place.id)
                    .last_sync
                    .as_ref()
                    .filter(|sync| is_new(&sync.id))
                    .and_then(|sync| sync.outcome.as_ref())
                {
                    Some(Outcome::Succeeded) => synced += 1,
                    Some(Outcome::Failed(_) | Outcome::TimedOut(_)) => failed += 1,
                    Some(Outcome::Interrupted) | None => {}
                }
            }
            places.iter().map(|place| machine.state(place.id)).collect()
        });
        not_ready.extend(
            self.selected.iter().zip(states).filter(|(_, state)| *state != State::Ready).map(|(&place, _)| place),
        );
        let (assets, not_ready) = (self.selected.len(), status::of(&scene, &not_ready));
        let seconds = began.elapsed().as_secs_f64();
        Ok((Summary { assets, ready: assets - not_ready.len(), synced, failed, seconds, not_ready }, shutdown))
    }

    /// How many of the selected Assets this run has found Ready so far, and how many there are.
    pub fn progress(&self) -> (usize, usize) {
        let roster = self.daemon.roster();
        let settled = roster.posts.iter().map(|post| {
            self.daemon.look(post, |machine| machine.component().ids().filter(|&id| machine.is_settled(id)).count())
        });
        (settled.sum(), self.selected.len())
    }
}
