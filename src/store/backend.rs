//! Where the state is saved: on a local disk, or in a bucket that replicas share.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{
    Replica, Role, State, StateError, Store,
    bucket::{Log, Objects},
    disk::Disk,
    journal::Journal,
};
use crate::model::Config;

#[derive(Clone)]
pub enum Backend {
    Disk(Arc<Disk>),
    Bucket(Arc<Replica>),
}

impl Backend {
    /// For looking only. It needs no ownership and writes nothing.
    pub async fn read(config: &Config) -> Result<State, StateError> {
        match &config.bucket {
            None => Journal::read(&config.state_dir).map(|(_, state)| state),
            Some(bucket) => Log::new(Objects::connect(bucket)?).into_state().await,
        }
    }

    /// Fills `store`. Without a bucket, the caller owns the state folder. Leases end early at `abort`.
    pub async fn open(
        config: &Config,
        role: Role,
        store: &Arc<Store>,
        abort: &CancellationToken,
    ) -> Result<Self, StateError> {
        Ok(match &config.bucket {
            None => Self::Disk(Disk::open(&config.state_dir, store.clone())?.into()),
            Some(bucket) => {
                Self::Bucket(Replica::open(Objects::connect(bucket)?, config, role, store, abort).await?.into())
            }
        })
    }

    pub fn replica(&self) -> Option<&Arc<Replica>> {
        match self {
            Self::Disk(_) => None,
            Self::Bucket(replica) => Some(replica),
        }
    }

    /// Saves changes as they come, until `stop`.
    pub async fn keep_saving(&self, stop: CancellationToken) {
        match self {
            Self::Disk(disk) => disk.keep_saving(stop).await,
            Self::Bucket(replica) => _ = stop.run_until_cancelled(replica.keep_in_touch()).await,
        }
    }

    /// Saves everything, the times of idle polls included, and gives up all leases.
    pub async fn close(&self, store: &Store) -> Result<(), String> {
        store.memory.lock().stop_lagging();
        match self {
            Self::Disk(disk) => disk.save(),
            Self::Bucket(replica) => replica.leave().await,
        }
    }
}
