//! Compiles again and hands the result to the manager: on SIGHUP, on request, or when a file is saved.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ::notify::{RecursiveMode, Watcher};
use serde::{Deserialize, Serialize};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::{Mutex, Notify},
};

use super::{Access, Error, Request, Result, Scene};
use crate::{
    compile::{CONFIG_FILE, Compilation, is_resource_file},
    daemon::Daemon,
    model::{Project, Selection, text::count},
    supervise::{Child, Context, Fault},
};

/// An editor or a checkout touches files several times, and only the result is worth compiling.
const QUIET_TIME: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
pub struct Reload;

#[derive(Serialize, Deserialize)]
pub struct Reloaded {
    pub assets: usize,
    pub components: usize,
    pub replaced: usize,
}

/// A daemon that can reload answers through its [`Reloader`] instead.
impl Request for Reload {
    const NAME: &str = "reload";
    const ACCESS: Access = Access::Daemon;
    type Report = Reloaded;

    async fn run(self, _: &Scene) -> Result<Reloaded> {
        Err(Error::new("only `nagi serve` without --once can reload"))
    }
}

pub(super) struct Reloader {
    daemon: Arc<Daemon>,
    selection: Selection,
    /// So that an older compile never replaces a newer one.
    one_at_a_time: Mutex<()>,
    hangups: Mutex<Signal>,
}

impl Reloader {
    pub fn new(daemon: &Arc<Daemon>, selection: Selection) -> Result<Self> {
        let hangups = Mutex::new(signal(SignalKind::hangup()).map_err(Error::new)?);
        Ok(Self { daemon: daemon.clone(), selection, one_at_a_time: Mutex::default(), hangups })
    }

    pub async fn reload(&self) -> Result<Reloaded> {
        let _turn = self.one_at_a_time.lock().await;
        let reloaded = self.replace_project().await;
        match &reloaded {
            Ok(Reloaded { assets, components, replaced }) => {
                tracing::info!(
                    "reloaded: {}, {replaced} of {} replaced",
                    count(*assets, "Asset"),
                    count(*components, "component")
                );
            }
            Err(error) => tracing::error!("the reload failed, and the old project keeps running:\n{error}"),
        }
        reloaded
    }

    async fn replace_project(&self) -> Result<Reloaded> {
        let running = self.daemon.roster().project.clone();
        let dir = running.dir.clone();
        let project =
            tokio::task::spawn_blocking(move || Compilation::begin(&dir).compile()).await.map_err(Error::new)??;
        if project.config.state_dir != running.config.state_dir {
            return Err(Error::with_hint(
                "`stateDir` cannot change while the daemon runs",
                "stop it, move the folder and start it again",
            ));
        }
        if project.config.bucket != running.config.bucket {
            return Err(Error::with_hint(
                "`backend` cannot change while the daemon runs",
                "stop it and start it again",
            ));
        }
        if (project.config.listen, project.config.lease) != (running.config.listen, running.config.lease) {
            tracing::warn!("`listen` and `lockTtlSeconds` take effect at the next start");
        }
        let selected = self.selection.resolve(&project)?;
        let (assets, components) = (selected.len(), project.components.len());
        Ok(Reloaded { assets, components, replaced: self.daemon.reload(Arc::new(project), selected).await? })
    }

    pub fn on_hangup(self: &Arc<Self>) -> Child {
        let reloader = self.clone();
        Child::worker("reload", move |mut context: Context| {
            let reloader = reloader.clone();
            async move {
                context.ready();
                let mut hangups = reloader.hangups.lock().await;
                let listen = async {
                    while hangups.recv().await.is_some() {
                        _ = reloader.reload().await;
                    }
                };
                context.stop.run_until_cancelled(listen).await;
                Ok(())
            }
        })
    }

    pub fn on_saved_files(self: &Arc<Self>) -> Child {
        let reloader = self.clone();
        Child::worker("watch", move |context| reloader.clone().watch(context))
    }

    async fn watch(self: Arc<Self>, mut context: Context) -> std::result::Result<(), Fault> {
        let (saved, stop) = (Arc::new(Notify::new()), context.stop.clone());
        let watch = async {
            let mut _watcher = watch_files(&self.daemon.roster().project, &saved)?;
            context.ready();
            loop {
                saved.notified().await;
                while tokio::time::timeout(QUIET_TIME, saved.notified()).await.is_ok() {}
                // The folder may be a new one, and a save during the compile must not be missed.
                _watcher = watch_files(&self.daemon.roster().project, &saved)?;
                if self.reload().await.is_ok() {
                    _watcher = watch_files(&self.daemon.roster().project, &saved)?;
                }
            }
        };
        stop.run_until_cancelled(watch).await.unwrap_or(Ok(()))
    }
}

fn watch_files(project: &Project, saved: &Arc<Notify>) -> notify::Result<impl Watcher + use<>> {
    let resources = project.config.resources_dir.clone();
    let mut files: BTreeSet<PathBuf> = project.included_files.iter().cloned().collect();
    files.extend([project.dir.join(CONFIG_FILE), resources.clone()]);
    // Editors replace a file, so it is its folder that must be watched.
    let folders: BTreeSet<PathBuf> = files.iter().filter_map(|file| file.parent()).map(Path::to_owned).collect();
    let (saved, below) = (saved.clone(), resources.clone());
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        // A SQL file may be the one that the last compile missed, and a name with no ending may be a folder.
        let may_matter = |path: &Path| is_resource_file(path) || path.extension().is_none();
        let matters = |path: &PathBuf| {
            files.contains(path)
                || path
                    .extension()
                    .is_some_and(|ending| ending == "sql" || (ending == "yml" && !path.ends_with(".user.yml")))
                || (path.starts_with(&below) && may_matter(path))
        };
        if event.is_ok_and(|event| event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(matters)))
        {
            saved.notify_one();
        }
    })?;
    let flat = folders
        .iter()
        .filter(|folder| !folder.starts_with(&resources))
        .map(|folder| (folder, RecursiveMode::NonRecursive));
    for (folder, mode) in flat.chain([(&resources, RecursiveMode::Recursive)]).filter(|(folder, _)| folder.is_dir()) {
        watcher.watch(folder, mode)?;
    }
    Ok(watcher)
}
