//! `nagi export`, and the export on a schedule.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{Access, Error, Request, Result, Scene};
use crate::{
    daemon::Daemon,
    model::ExportTarget,
    supervise::{Allowance, Child, Context, Fault},
    work::{ExportError, ExportJob},
};

/// A sync whose evaluation has not come by then is exported without it.
const WAIT_FOR_VERDICT: Duration = Duration::from_secs(300);
/// What it still gets once the grace period is over.
const TIME_AFTER_ABORT: Duration = Duration::from_secs(5);
const TIME_AT_SHUTDOWN: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Export {
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exported {
    pub dry_run: bool,
    pub syncs: usize,
    pub verdicts: usize,
}

impl Request for Export {
    const NAME: &str = "export";
    const ACCESS: Access = Access::Act;
    type Report = Exported;

    async fn run(self, scene: &Scene) -> Result<Exported> {
        let unset = || Error::with_hint("nagi.yaml has no `export`", "add `export: {connection: NAME, dataset: NAME}`");
        let daemon = scene.daemon()?;
        export(daemon, scene.project.export.as_ref().ok_or_else(unset)?, self.dry_run, !scene.is_served()).await
    }
}

/// With `is_last`, no evaluation is coming for any sync that has ended.
async fn export(daemon: &Daemon, target: &ExportTarget, dry_run: bool, is_last: bool) -> Result<Exported> {
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    let ended_before = if is_last { Timestamp::MAX } else { Timestamp::now() - WAIT_FOR_VERDICT };
    let (state_dir, cancel) = (&daemon.roster().project.config.state_dir.clone(), &CancellationToken::new());
    let job = ExportJob { history: &daemon.history, state_dir, target, ended_before, dry_run, cancel };
    let cut_off = async {
        daemon.abort.cancelled().await;
        tokio::time::sleep(TIME_AFTER_ABORT).await;
        cancel.cancel();
        std::future::pending().await
    };
    let exported = tokio::select! {
        exported = daemon.workshop.export(job) => exported,
        never = cut_off => never,
    };
    match exported {
        Ok((syncs, verdicts)) => Ok(Exported { dry_run, syncs, verdicts }),
        Err(ExportError::History(error)) => Err(error.into()),
        Err(busy @ ExportError::Busy) => Err(Error::with_hint(busy, "try again later")),
        Err(error) => Err(Error::new(error)),
    }
}

/// It stops after the Controllers, so that its last export holds the syncs that drained.
pub(super) fn exporter(daemon: &Arc<Daemon>) -> Child {
    daemon.worker("export", on_schedule).allowance(Allowance::Time(TIME_AT_SHUTDOWN))
}

async fn on_schedule(daemon: Arc<Daemon>, mut context: Context) -> std::result::Result<(), Fault> {
    context.ready();
    let (mut reloads, mut since, mut is_failing) = (daemon.reloads(), tokio::time::Instant::now(), false);
    loop {
        let due =
            daemon.roster().project.export.as_ref().map(|target| tokio::time::sleep_until(since + *target.interval));
        let is_last = tokio::select! {
            () = context.stop.cancelled() => true,
            Some(()) = futures_util::future::OptionFuture::from(due) => false,
            _ = reloads.changed() => continue,
        };
        if let Some(target) = daemon.roster().project.export.clone() {
            let exported = export(&daemon, &target, false, is_last).await;
            match (&exported, std::mem::replace(&mut is_failing, exported.is_err())) {
                (Err(error), false) => tracing::warn!("{error}; the rows wait in the history"),
                (Ok(_), true) => tracing::info!("the export works again"),
                _ => {}
            }
        }
        if is_last {
            return Ok(());
        }
        since = tokio::time::Instant::now();
    }
}
