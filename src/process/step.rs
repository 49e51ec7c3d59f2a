//! Runs a program whose output goes straight to a file.

use std::{fs::File, process::Stdio, time::Duration};

use super::{Bounds, Ending, GaveUp, Launch, ProcessMark, Tenure};

/// The output does not pass through Nagi, so it costs no memory and outlives a killed daemon.
pub async fn run_logged(
    launch: &Launch<'_>,
    timeout: Duration,
    tenure: &Tenure,
    log: &File,
    on_start: impl FnOnce(ProcessMark),
) -> Ending {
    if tenure.is_over() {
        return Ending::GaveUp(GaveUp::Cancelled);
    }
    let bounds = Bounds { timeout, cancel: &tenure.cut };
    let streams = || Ok([Stdio::null(), log.try_clone()?.into(), log.try_clone()?.into()]);
    let mut group = match launch.spawn(bounds.cancel, streams).await {
        Ok(group) => group,
        Err(ending) => return ending,
    };
    on_start(ProcessMark::new(group.id, bounds.timeout));
    match bounds.limit(group.leader.wait()).await {
        Ok(waited) => waited.into(),
        Err(gave_up) => {
            group.end(tenure.patience()).await;
            Ending::GaveUp(gave_up)
        }
    }
}
