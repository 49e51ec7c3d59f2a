//! A project folder, seen from outside the daemon.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    Access, Error, OnProgress, Request, Result, Scene, control,
    scene::{definitions, no_daemon},
};
use crate::{
    compile::Compilation,
    daemon::{Daemon, FrontEnds, Purpose, Shutdown},
    model::{Project, Selection},
    store::{Backend, Claim, Owner, Ownership, Role, State},
};

pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(25);
/// How long an owner of the state may take to open its socket, or to leave.
const PATIENCE: Duration = Duration::from_secs(60);
/// Where a daemon notes its state folder, for when nagi.yaml no longer says.
const SIGNPOST: &str = "target/nagi/serving";

pub struct Site {
    pub dir: PathBuf,
    project: OnceLock<Arc<Project>>,
}

impl Site {
    pub fn new(dir: &Path) -> Result<Self> {
        let dir = dir.canonicalize().map_err(|error| Error::new(format!("cannot use {}: {error}", dir.display())))?;
        Ok(Self { dir, project: OnceLock::new() })
    }

    /// Compiled from the files, at most once for each command.
    pub fn project(&self) -> Result<Arc<Project>> {
        if let Some(project) = self.project.get() {
            return Ok(project.clone());
        }
        let project = Arc::new(Compilation::begin(&self.dir).compile()?);
        Ok(self.project.get_or_init(|| project).clone())
    }

    /// How the files define a selection, to be compared with what a daemon runs.
    pub(super) fn definitions(&self, selection: &Selection) -> Result<u64> {
        let project = self.project()?;
        Ok(definitions(&project, &selection.resolve(&project)?))
    }

    /// Runs the request in the daemon if there is one, and else here.
    pub async fn call<R: Request>(&self, request: R, progress: OnProgress) -> Result<R::Report> {
        let compilation = Compilation::begin(&self.dir);
        let state_dir = &compilation.config.state_dir;
        let signposted =
            (!compilation.config_is_sound()).then(|| fs::read_link(self.dir.join(SIGNPOST)).ok()).flatten();
        let (deadline, mut awaited) = (Instant::now() + PATIENCE, None);
        loop {
            if let Some(answer) = control::ask(signposted.as_ref().unwrap_or(state_dir), &request, &progress).await {
                return answer;
            }
            let (project, state) = match R::ACCESS {
                Access::Daemon => return Err(no_daemon()),
                Access::Project => (self.project()?, State::default()),
                Access::Look => {
                    let (config, is_sound) = (compilation.config.clone(), compilation.config_is_sound());
                    let state = is_sound.then(|| tokio::spawn(async move { Backend::read(&config).await }));
                    let project = self.project()?;
                    let state = state.ok_or_else(|| Error::new("nagi.yaml changed while it was read"))?;
                    (project, state.await.map_err(Error::new)??)
                }
                Access::Act if compilation.config.bucket.is_some() => {
                    return stand_in(self.project()?, request, progress).await;
                }
                Access::Act => match (self.project()?, Ownership::claim(state_dir, Role::Command)?) {
                    (project, Claim::Won(_ownership)) => return stand_in(project, request, progress).await,
                    (_, Claim::Taken(Some(Owner { pid, role: Role::Command }))) if R::NEEDS_OWN_STAND_IN => {
                        if awaited.replace(pid) != Some(pid) {
                            tracing::info!("waiting for the nagi command in process {pid} to finish");
                        }
                        sleep(4 * LOOK_AGAIN).await;
                        continue;
                    }
                    (_, Claim::Taken(_)) if Instant::now() < deadline => {
                        sleep(LOOK_AGAIN).await;
                        continue;
                    }
                    (_, Claim::Taken(owner)) => {
                        let who = owner.map_or("another process".to_owned(), |owner| format!("process {}", owner.pid));
                        return Err(Error::new(format!("{who} owns {} and does not answer", state_dir.display())));
                    }
                },
            };
            let scene = Scene::stored(project, state, progress);
            let report = request.run(&scene).await;
            // Freeing a large state piece by piece takes a while, and nothing needs to wait for it.
            tokio::task::spawn_blocking(move || drop(scene));
            return report;
        }
    }

    /// Best effort: the project folder may be read-only.
    pub(super) fn put_up_signpost(&self, state_dir: &Path) {
        let signpost = self.dir.join(SIGNPOST);
        _ = fs::remove_file(&signpost);
        if state_dir != self.dir.join(crate::model::Config::default().state_dir) {
            _ = signpost.parent().map(fs::create_dir_all);
            _ = std::os::unix::fs::symlink(state_dir, signpost);
        }
    }

    pub(super) fn take_down_signpost(&self) {
        _ = fs::remove_file(self.dir.join(SIGNPOST));
    }
}

/// Runs Controllers that do only what they are asked, and answers other commands meanwhile.
async fn stand_in<R: Request>(project: Arc<Project>, request: R, progress: OnProgress) -> Result<R::Report> {
    let daemon = Daemon::new(project, &[], Purpose::Command).await?;
    let mut report = None;
    let task = async {
        report = Some(request.run(&Scene::live(&daemon, progress)).await);
        daemon.idle().await;
    };
    // With a bucket, other commands reach it through that.
    let control = daemon.backend.replica().is_none().then(|| control::server(&daemon, None));
    let front_ends = FrontEnds { early: Vec::from_iter(control), late: Vec::new() };
    let shutdown = daemon.run(front_ends, task).await;
    daemon.dismantle();
    match (shutdown, report) {
        (Shutdown::Failed(reason), None | Some(Ok(_))) => Err(Error::new(reason)),
        (_, Some(report)) => report,
        (_, None) => Err(Error::new("stopped by a signal")),
    }
}
