//! Gathers entries in memory and writes them in batches.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use sqlx::{Connection, Executor, SqliteConnection};
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{HistoryError, Numbered, SyncEntry, VerdictEntry, database, outbox, prune::prune};
use crate::model::Retention;

const GATHER: Duration = Duration::from_millis(250);
const PRUNE_EVERY: Duration = Duration::from_secs(3_600);
/// If the database cannot keep up or cannot be written, entries beyond this many are dropped.
const MOST_WAITING: usize = 200_000;
const ENTRIES_A_STATEMENT: usize = 250;
/// What a log of one line takes on disk.
const DISK_BLOCK: u64 = 4_096;

pub struct History {
    state_dir: PathBuf,
    retention: Mutex<Retention>,
    waiting: Mutex<Batch>,
    arrived: Notify,
    writer: tokio::sync::Mutex<Writer>,
    /// Syncs that have ended since the archive last asked. `None` if there is no archive.
    ended: Option<(Mutex<BTreeSet<Uuid>>, Notify)>,
}

#[derive(Default)]
struct Batch {
    /// In order of time, as the ids are. `None` takes an entry back.
    syncs: BTreeMap<Uuid, Option<SyncEntry>>,
    verdicts: Vec<VerdictEntry>,
}

impl Batch {
    fn size(&self) -> usize {
        self.syncs.len() + self.verdicts.len()
    }

    fn add_sync(&mut self, id: Uuid, mut entry: Option<SyncEntry>) {
        if let (Some(entry), Some(Some(earlier))) = (&mut entry, self.syncs.remove(&id)) {
            entry.work = entry.work.take().or(earlier.work);
            entry.before = entry.before.take().or(earlier.before);
            entry.after = entry.after.take().or(earlier.after);
        }
        self.syncs.insert(id, entry);
    }
}

struct Writer {
    connection: Option<SqliteConnection>,
    /// Syncs that are open and began before this belong to a process that is gone.
    began: Timestamp,
    failing: bool,
    pruned: Option<Instant>,
    bytes_since_pruning: u64,
}

impl History {
    pub fn new(state_dir: &Path, retention: Retention, is_archived: bool) -> Self {
        let writer =
            Writer { connection: None, began: Timestamp::now(), failing: false, pruned: None, bytes_since_pruning: 0 };
        Self {
            state_dir: state_dir.to_owned(),
            retention: Mutex::new(retention),
            waiting: Mutex::default(),
            arrived: Notify::new(),
            writer: writer.into(),
            ended: is_archived.then(Default::default),
        }
    }

    pub fn set_retention(&self, retention: Retention) {
        *self.retention.lock() = retention;
    }

    pub fn retention(&self) -> Retention {
        *self.retention.lock()
    }

    pub fn add_sync(&self, entry: SyncEntry) {
        let (id, has_ended) = (entry.summary.id, entry.summary.outcome.is_some());
        self.add(|batch| batch.add_sync(id, Some(entry)));
        if let Some((ended, arrived)) = self.ended.as_ref().filter(|_| has_ended) {
            ended.lock().insert(id);
            arrived.notify_one();
        }
    }

    pub(in crate::store) async fn has_ended_syncs(&self) {
        if let Some((_, arrived)) = &self.ended {
            arrived.notified().await;
            // Its verdict usually follows at once.
            tokio::time::sleep(GATHER).await;
        }
    }

    pub(in crate::store) fn has_ended_again(&self, ids: &BTreeSet<Uuid>) -> bool {
        self.ended.as_ref().is_some_and(|(ended, _)| !ended.lock().is_disjoint(ids))
    }

    /// They can be read by then.
    pub(in crate::store) async fn take_ended_syncs(&self) -> BTreeSet<Uuid> {
        let ended = self.ended.iter().flat_map(|(ended, _)| std::mem::take(&mut *ended.lock())).collect();
        self.write(false, false).await;
        ended
    }

    pub(in crate::store) async fn sync(&self, id: Uuid) -> Result<Option<SyncEntry>, HistoryError> {
        let query = sqlx::query_scalar::<_, String>("select entry from syncs where id = ?").bind(id.to_string());
        let row = query.fetch_optional(self.connection(&mut *self.writer.lock().await).await?).await?;
        Ok(row.map(|row| serde_json::from_str(&row)).transpose()?)
    }

    pub fn take_back_sync(&self, id: Uuid) {
        self.add(|batch| batch.add_sync(id, None));
    }

    pub fn add_verdict(&self, entry: VerdictEntry) {
        self.add(|batch| batch.verdicts.push(entry));
    }

    fn add(&self, entry: impl FnOnce(&mut Batch)) {
        let mut waiting = self.waiting.lock();
        if waiting.size() < MOST_WAITING {
            entry(&mut waiting);
        }
        self.arrived.notify_one();
    }

    /// Writes entries as they come, and the last of them at `stop`.
    pub async fn keep_writing(&self, stop: CancellationToken) {
        // A stop that comes during a write still needs one more.
        let mut is_stopping = false;
        while !is_stopping {
            let due = async {
                _ = tokio::time::timeout(self.prune_every(), self.arrived.notified()).await;
                tokio::time::sleep(GATHER).await;
            };
            is_stopping = stop.run_until_cancelled(due).await.is_none();
            self.write(!is_stopping, is_stopping).await;
        }
        if let Some(connection) = self.writer.lock().await.connection.take() {
            _ = connection.close().await;
        }
    }

    /// Writes what is waiting, so that a reader sees it.
    pub async fn flush(&self) {
        self.write(true, false).await;
    }

    /// Numbers the syncs that are complete, for export, and gives this history's id.
    pub async fn seal(&self, ended_before: Timestamp) -> Result<String, HistoryError> {
        self.flush().await;
        let writer = &mut *self.writer.lock().await;
        let connection = self.connection(writer).await?;
        // A row that a power cut took back would give its number to another, which the destination would skip.
        connection.execute("pragma synchronous = full").await?;
        let id = outbox::seal(connection, ended_before).await;
        connection.execute("pragma synchronous = normal").await?;
        id
    }

    pub async fn after<T: Numbered>(&self, number: i64, limit: u32) -> Result<Vec<(i64, T)>, HistoryError> {
        outbox::after(self.connection(&mut *self.writer.lock().await).await?, number, limit).await
    }

    async fn connection<'w>(&self, writer: &'w mut Writer) -> Result<&'w mut SqliteConnection, HistoryError> {
        if let Some(connection) = writer.connection.take() {
            return Ok(writer.connection.insert(connection));
        }
        let mut connection = database::open(&self.state_dir).await?;
        let close = "update syncs set open = 0, entry = json_set(entry, '$.summary.outcome', 'interrupted') where open and started_ms < ?";
        sqlx::query(close).bind(writer.began.as_millisecond()).execute(&mut connection).await?;
        Ok(writer.connection.insert(connection))
    }

    fn prune_every(&self) -> Duration {
        PRUNE_EVERY.min(self.retention.lock().max_age)
    }

    async fn write(&self, even_if_empty: bool, is_last: bool) {
        let writer = &mut *self.writer.lock().await;
        let mut batch = std::mem::take(&mut *self.waiting.lock());
        if batch.size() == 0 && !even_if_empty && writer.bytes_since_pruning == 0 {
            return;
        }
        let written = self.try_write(writer, &mut batch, is_last).await;
        if let (Err(error), false) = (&written, writer.failing) {
            tracing::warn!("{error}; everything else goes on");
        }
        writer.failing = written.is_err();
        if writer.failing {
            writer.connection = None;
            let mut waiting = self.waiting.lock();
            let newer = std::mem::replace(&mut *waiting, batch);
            newer.syncs.into_iter().for_each(|(id, entry)| waiting.add_sync(id, entry));
            waiting.verdicts.extend(newer.verdicts);
        }
    }

    /// Empties `batch` once it is stored.
    async fn try_write(&self, writer: &mut Writer, batch: &mut Batch, is_last: bool) -> Result<(), HistoryError> {
        writer.bytes_since_pruning += insert(self.connection(writer).await?, batch).await?;
        *batch = Batch::default();
        let retention = *self.retention.lock();
        let has_grown = writer.bytes_since_pruning > retention.max_bytes / 10;
        if has_grown || is_last || writer.pruned.is_none_or(|last| last.elapsed() >= self.prune_every()) {
            (writer.pruned, writer.bytes_since_pruning) = (Some(Instant::now()), 0);
            prune(self.connection(writer).await?, &self.state_dir, retention).await?;
        }
        Ok(())
    }
}

/// Rows travel as one JSON array a statement, since each call crosses to SQLite's thread.
/// Returns about how many bytes the history has grown by.
async fn insert(connection: &mut SqliteConnection, batch: &Batch) -> Result<u64, HistoryError> {
    const SYNCS: &str = "
        insert into syncs (id, asset, started_ms, open, log_bytes, entry)
        select value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value -> 5 from json_each(?) where true
        on conflict (id) do update set
            open = excluded.open, log_bytes = max(log_bytes, excluded.log_bytes),
            entry = json_patch(json_remove(entry, '$.summary'), excluded.entry)";
    const VERDICTS: &str =
        "insert into verdicts (asset, at_ms, entry) select value ->> 0, value ->> 1, value -> 2 from json_each(?)";

    let log_bytes =
        |entry: &SyncEntry| entry.work.as_ref().map_or(0, |work| work.log_bytes.next_multiple_of(DISK_BLOCK));
    let syncs = batch.syncs.values().flatten().map(|entry| {
        let summary = &entry.summary;
        (summary.id, &entry.asset, summary.started.as_millisecond(), summary.outcome.is_none(), log_bytes(entry), entry)
    });
    let syncs: Vec<_> = syncs.collect();
    let verdicts: Vec<_> =
        batch.verdicts.iter().map(|entry| (&entry.asset, entry.at.as_millisecond(), entry)).collect();
    let mut grown: u64 = batch.syncs.values().flatten().map(log_bytes).sum();
    let mut transaction = connection.begin().await?;
    let mut run = async |statement: &'static str, rows: String| {
        grown += rows.len() as u64;
        sqlx::query(statement).bind(rows).execute(&mut *transaction).await
    };
    for some in syncs.chunks(ENTRIES_A_STATEMENT) {
        run(SYNCS, serde_json::to_string(some)?).await?;
    }
    for some in verdicts.chunks(ENTRIES_A_STATEMENT) {
        run(VERDICTS, serde_json::to_string(some)?).await?;
    }
    for (id, _) in batch.syncs.iter().filter(|(_, entry)| entry.is_none()) {
        run("delete from syncs where id = ?", id.to_string()).await?;
    }
    transaction.commit().await?;
    Ok(grown)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Verdict;

    #[tokio::test]
    async fn what_arrives_during_the_last_write_but_one_is_written() {
        let folder = tempfile::tempdir().unwrap();
        let history = History::new(folder.path(), Retention { max_age: PRUNE_EVERY, max_bytes: 1 << 30 }, false);
        let stop = CancellationToken::new();
        let add = || {
            let (asset, at) = ("a".parse().unwrap(), Timestamp::now());
            history.add_verdict(VerdictEntry { asset, at, from: None, to: Verdict::Ready, reason: None });
        };
        let interfere = async {
            add();
            while history.waiting.lock().size() > 0 {
                tokio::task::yield_now().await;
            }
            add();
            stop.cancel();
        };
        tokio::join!(history.keep_writing(stop.clone()), interfere);
        assert_eq!(history.waiting.lock().size(), 0);
    }
}
