//! Takes all that a sync needs, in one order so that no two wait for each other.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use tokio::sync::{Notify, OwnedRwLockWriteGuard, RwLock, SemaphorePermit, oneshot};
use uuid::Uuid;

use super::{
    Daemon,
    gate::{Gate, GateKey, Pass},
    sync_task::Wish,
};
use crate::{
    model::{Asset, Event, Limit, Name, back_off},
    process::{budget, end_group},
    reconcile::Obstacle,
    store::{AssetLock, Attempt, SyncLog},
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Whatever `lockRetryIntervalSeconds` allows, a local lock is cheap to look at.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Preparation {
    gates: Vec<(Gate, Obstacle)>,
    files: Vec<(Arc<RwLock<()>>, Obstacle)>,
    /// Taken as the Controller asks, so that syncs queue in the order in which it chose them.
    first_place: Option<oneshot::Receiver<Pass>>,
    remaining_path: Duration,
}

/// Dropped in this order, the reverse of the one in which it was taken.
pub struct Prepared {
    pub id: Uuid,
    pub log: SyncLog,
    pub lock: AssetLock,
    _turns: Vec<OwnedRwLockWriteGuard<()>>,
    _resources: SemaphorePermit<'static>,
    _passes: Vec<Pass>,
}

impl Prepared {
    /// For a sync whose steps have all ended.
    pub fn release(self) {
        self.lock.release();
    }
}

impl Preparation {
    pub fn begin(daemon: &Daemon, asset: &Asset, Wish { entry, remaining_path, .. }: Wish) -> Self {
        let (mut gates, mut files) = (Vec::new(), BTreeMap::new());
        for limit in asset.limits(entry) {
            match limit {
                Limit::Pool(pool) => gates.push((daemon.gates.get(GateKey::Pool(pool.clone())), Obstacle::Pool(pool))),
                Limit::File(connection) => {
                    let file = daemon.workshop.warehouses.handle(&connection).file.clone();
                    files.extend(
                        file.map(|file| (file.real_path, (file.turn, Obstacle::Turn(connection.name.clone())))),
                    );
                }
            }
        }
        gates.extend(
            files.iter().map(|(path, (_, turn))| (daemon.gates.get(GateKey::File(path.clone())), turn.clone())),
        );
        let first_place = gates.first().map(|(gate, _)| gate.enter(&asset.name, remaining_path));
        Self { gates, files: files.into_values().collect(), first_place, remaining_path }
    }

    /// Waits for as long as it takes, and says what for.
    pub async fn finish(
        mut self,
        daemon: &Daemon,
        asset: &Asset,
        execution: impl Fn() -> Uuid,
        waits_for: impl Fn(Obstacle),
    ) -> Prepared {
        let mut passes = Vec::new();
        for (gate, obstacle) in self.gates {
            let place = self.first_place.take().unwrap_or_else(|| gate.enter(&asset.name, self.remaining_path));
            passes.push(or_else(place, || waits_for(obstacle)).await.expect("a gate outlives those who wait at it"));
        }
        let resources = or_else(budget::SYNCS.acquire(), || waits_for(Obstacle::Resources)).await;
        let mut turns = Vec::new();
        for (turn, obstacle) in self.files {
            turns.push(or_else(turn.write_owned(), || waits_for(obstacle)).await);
        }
        let (id, lock, log) = take_lock(daemon, asset, execution, waits_for).await;
        Prepared {
            id,
            log,
            lock,
            _turns: turns,
            _resources: resources.expect("the budget is never closed"),
            _passes: passes,
        }
    }
}

/// Awaits `future`, first calling `on_wait` if it is not ready at once.
async fn or_else<T>(future: impl Future<Output = T>, on_wait: impl FnOnce()) -> T {
    tokio::pin!(future);
    if let std::task::Poll::Ready(value) = futures_util::poll!(tokio::task::unconstrained(&mut future)) {
        return value;
    }
    on_wait();
    future.await
}

pub async fn take_lock(
    daemon: &Daemon,
    asset: &Asset,
    execution: impl Fn() -> Uuid,
    waits_for: impl Fn(Obstacle),
) -> (Uuid, AssetLock, SyncLog) {
    let project = daemon.roster().project.clone();
    let (name, state_dir, retry) = (&asset.name, &project.config.state_dir, project.config.lock_retry);
    let (mut told, mut _over) = (None, None);
    for tries in 1.. {
        let id = execution();
        let attempt = match daemon.store.failure() {
            Some(failure) => Err(io::Error::other(failure)),
            None => AssetLock::try_take(state_dir, name),
        };
        let failed = |error: io::Error| match budget::is_exhaustion(&error) {
            true => Obstacle::Resources,
            false => Obstacle::Disk(error.to_string()),
        };
        let obstacle = match attempt {
            Ok(Attempt::TakenUnless(_, connection, handle))
                if Box::pin(may_still_run(daemon, asset, &connection, &handle)).await =>
            {
                Obstacle::Lock(None)
            }
            Ok(Attempt::Taken(lock) | Attempt::TakenUnless(lock, ..)) => match SyncLog::create(state_dir, name, id) {
                Ok(log) => return (id, lock, log),
                Err(error) => failed(error),
            },
            Ok(Attempt::Held(Some(step))) if step.is_overdue() => {
                tracing::warn!(asset = %name, "ending process {}, which outlived its daemon and its timeout", step.pid);
                end_group(step.pid).await;
                Obstacle::Lock(Some(step.pid))
            }
            Ok(Attempt::Held(step)) => Obstacle::Lock(step.map(|step| step.pid)),
            Err(error) => failed(error),
        };
        if tries == retry.tries_before_warning.max(1) {
            daemon.announce(asset, Event::LockWait(Some(obstacle.to_string())));
            _over = Some(scopeguard::guard((), |()| {
                if !daemon.draining.is_cancelled() {
                    daemon.announce(asset, Event::LockWait(None))
                }
            }));
        }
        if told.replace(obstacle.clone()).as_ref() != Some(&obstacle) {
            waits_for(obstacle);
        }
        tokio::time::sleep(back_off(FIRST_PAUSE, LONGEST_PAUSE.min(retry.longest_pause), tries - 1)).await;
    }
    unreachable!("the tries never run out")
}

async fn may_still_run(daemon: &Daemon, asset: &Asset, connection: &Name, handle: &str) -> bool {
    let steps = asset.on_drift.iter().flat_map(|entry| &entry.sync).flat_map(|sync| &sync.steps);
    let mut connections = steps.filter_map(|step| step.action.connection()).chain(&asset.connection);
    let Some(connection) = connections.find(|other| other.name == *connection) else { return false };
    daemon.workshop.warehouses.handle(connection).may_still_run(handle).await
}

/// An Asset is not evaluated during its own sync, even one that an earlier daemon started.
pub async fn wait_for_survivor(daemon: &Daemon, asset: &Asset) {
    let cannot_tell = Notify::new();
    let waits_for = |obstacle| {
        if !matches!(obstacle, Obstacle::Lock(_)) {
            cannot_tell.notify_one();
        }
    };
    tokio::select! {
        (_, lock, _) = take_lock(daemon, asset, Uuid::now_v7, waits_for) => lock.release(),
        () = cannot_tell.notified() => {}
    }
}
