//! Each sync's history entry and output, as `syncs/ASSET/ID.json` and `.log`, for any machine to read.

use std::{
    collections::BTreeSet,
    path::{Path as LocalPath, PathBuf},
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, PutMode, buffered::BufWriter, path::Path};
use tokio::{
    io::AsyncWriteExt,
    time::{sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Objects;
use crate::{
    model::{Bucket, Name, Retention},
    store::{
        StateError,
        history::{History, SyncEntry},
        log_path,
    },
};

const FOLDER: &str = "syncs";
const PRUNED: &str = "state/pruned";
/// An entry may be written again when its verdict is known, and GCS allows an object one write a second.
const PAUSE: Duration = Duration::from_millis(1_100);
const TRANSFERS_AT_ONCE: usize = 16;
const LOOK_AT_PRUNING_EVERY: Duration = Duration::from_secs(3_600);
const PRUNE_EVERY: Duration = Duration::from_secs(86_400);

#[derive(Clone)]
pub struct Archive {
    pub(super) objects: Objects,
    state_dir: PathBuf,
}

fn folder(asset: &Name) -> Path {
    Path::from_iter([FOLDER, asset])
}

fn path(asset: &Name, id: Uuid, ending: &str) -> Path {
    folder(asset).join(format!("{id}.{ending}"))
}

impl Archive {
    pub(super) fn new(objects: Objects, state_dir: &LocalPath) -> Self {
        Self { objects, state_dir: state_dir.to_owned() }
    }

    pub fn connect(bucket: &Bucket, state_dir: &LocalPath) -> Result<Self, StateError> {
        Ok(Self::new(Objects::connect(bucket)?, state_dir))
    }

    /// Copies each sync that ends, until `stop`. Like the history, it holds nothing up when it fails.
    pub async fn keep_copying(&self, history: &History, stop: CancellationToken) {
        let (mut due, mut is_failing, mut is_stopping) = (BTreeSet::new(), false, false);
        while !is_stopping {
            if due.is_empty() {
                stop.run_until_cancelled(history.has_ended_syncs()).await;
            }
            is_stopping = stop.is_cancelled();
            due.extend(history.take_ended_syncs().await);
            let copied = std::mem::take(&mut due);
            let copies = copied.clone().into_iter().map(|id| async move {
                let Ok(Some(entry)) = history.sync(id).await else { return None };
                self.copy(&entry).await.err().map(|error| (id, error))
            });
            let mut copies = stream::iter(copies).buffer_unordered(TRANSFERS_AT_ONCE);
            while let Some(failure) = copies.next().await {
                let Some((id, error)) = failure else { continue };
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("the logs of syncs stay on this machine for now: {error}");
                }
                due.insert(id);
            }
            is_failing = !due.is_empty();
            let pause = tokio::time::Instant::now() + PAUSE;
            stop.run_until_cancelled(sleep_until(pause)).await;
            if !is_stopping && history.has_ended_again(&copied) {
                sleep_until(pause).await;
            }
        }
    }

    /// A look that has begun is finished in spite of `stop`, so that short runs prune too.
    pub async fn keep_pruning(&self, history: &History, stop: CancellationToken) {
        loop {
            if let Err(error) = self.prune(history.retention()).await {
                tracing::debug!("old logs stay for now: {error}");
            }
            if stop.run_until_cancelled(sleep(LOOK_AT_PRUNING_EVERY)).await.is_none() {
                return;
            }
        }
    }

    /// The output first, so that whoever finds the entry finds that too.
    async fn copy(&self, entry: &SyncEntry) -> Result<(), StateError> {
        let (asset, id) = (&entry.asset, entry.summary.id);
        if let Ok(mut file) = tokio::fs::File::open(self.state_dir.join(log_path(asset, id))).await {
            let mut upload = BufWriter::new(self.objects.store.clone(), path(asset, id, "log")).with_max_concurrency(2);
            let sent = async { tokio::io::copy(&mut file, &mut upload).await.and(upload.shutdown().await) }.await;
            sent.map_err(|error| match error.downcast::<object_store::Error>() {
                Ok(error) => self.objects.failed(error),
                Err(error) => self.objects.unreachable(error),
            })?;
        }
        let entry = serde_json::to_vec(entry).expect("an entry is plain data");
        self.objects.put(&path(asset, id, "json"), entry.into(), PutMode::Overwrite).await.map(drop)
    }

    /// The ids of an Asset's syncs, newest first.
    pub async fn ids(&self, asset: &Name) -> Result<Vec<Uuid>, StateError> {
        let id = |object: &ObjectMeta| object.location.filename()?.strip_suffix(".json")?.parse().ok();
        Ok(self.objects.list(&folder(asset), None).await?.iter().rev().filter_map(id).collect())
    }

    pub async fn entry(&self, asset: &Name, id: Uuid) -> Result<Option<SyncEntry>, StateError> {
        Ok(self.objects.get(&path(asset, id, "json")).await?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// Newest first, from the first that `wanted` accepts.
    pub async fn syncs(
        &self,
        asset: &Name,
        limit: usize,
        wanted: impl Fn(&SyncEntry) -> bool,
    ) -> Result<Vec<SyncEntry>, StateError> {
        let entries = stream::iter(self.ids(asset).await?).map(|id| self.entry(asset, id));
        let entries = entries.buffered(TRANSFERS_AT_ONCE.min(limit).max(1));
        entries.try_filter_map(|entry| std::future::ready(Ok(entry.filter(&wanted)))).take(limit).try_collect().await
    }

    /// Puts a sync's output where it would be if the sync had run here.
    pub async fn fetch_log(&self, asset: &Name, id: Uuid) -> Result<(), StateError> {
        let Some(found) = self.objects.open(&path(asset, id, "log")).await? else { return Ok(()) };
        let file = self.state_dir.join(log_path(asset, id));
        let cannot = |error| StateError::Io { path: file.clone(), error };
        let folder = file.parent().unwrap_or(&self.state_dir);
        let mut draft =
            std::fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder)).map_err(cannot)?;
        let mut pieces = found.into_stream();
        while let Some(piece) = pieces.try_next().await.map_err(|error| self.objects.failed(error))? {
            std::io::Write::write_all(&mut draft, &piece).map_err(cannot)?;
        }
        draft.persist(&file).map(drop).map_err(|error| cannot(error.error))
    }

    /// Once a day among all members, since it lists everything.
    async fn prune(&self, keep: Retention) -> Result<(), StateError> {
        let age = |object: &ObjectMeta| SystemTime::from(object.last_modified).elapsed().unwrap_or_default();
        let last = self.objects.open(&PRUNED.into()).await?;
        if last.is_some_and(|last| age(&last.meta) < PRUNE_EVERY.min(keep.max_age)) {
            return Ok(());
        }
        let mut all = self.objects.list(&FOLDER.into(), None).await?;
        // Ids are in order of time. The newest sync stays whatever its size.
        let sync = |object: &ObjectMeta| object.location.filename().and_then(|name| name.get(..36)).map(str::to_owned);
        all.sort_by_cached_key(|object| std::cmp::Reverse(sync(object)));
        let (newest, mut total) = (all.first().and_then(sync), 0);
        all.retain(|object| {
            total += object.size;
            age(object) > keep.max_age || (total > keep.max_bytes && sync(object) != newest)
        });
        self.objects.delete(all.into_iter().map(|object| object.location).collect()).await?;
        self.objects.put(&PRUNED.into(), "".into(), PutMode::Overwrite).await.map(drop)
    }
}
