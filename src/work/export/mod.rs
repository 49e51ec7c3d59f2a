//! Copies the history into a warehouse. The destination itself says how far it has got, so a crash
//! at any moment loses no row and repeats none.

mod rows;

use std::{io, path::Path, sync::Arc};

use jiff::Timestamp;
use rows::{Row, text};
use tokio_util::sync::CancellationToken;

use super::Workshop;
use crate::{
    model::{
        ExportTarget,
        sql::{ColumnType, Literal, ReadOnlyQuery},
    },
    process::Bounds,
    store::{
        AssetLock, Attempt,
        history::{History, HistoryError, SyncEntry, VerdictEntry},
    },
    warehouse::{Call, Execution, Failure, Handle},
};

/// SQLite takes 500 parts in a compound SELECT, and BigQuery a megabyte of SQL.
const ROWS_A_STATEMENT: u32 = 200;
const BYTES_A_STATEMENT: usize = 500_000;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error(transparent)]
    Lock(#[from] io::Error),
    #[error("an earlier export may still be running in the warehouse")]
    Busy,
    #[error("{0}")]
    Warehouse(String),
}

pub struct ExportJob<'a> {
    pub history: &'a History,
    pub state_dir: &'a Path,
    pub target: &'a ExportTarget,
    /// A sync that ended before this goes without its verdict, if that has not come.
    pub ended_before: Timestamp,
    pub dry_run: bool,
    pub cancel: &'a CancellationToken,
}

impl Workshop {
    /// Gives how many syncs and how many verdicts were new.
    pub async fn export(&self, job: ExportJob<'_>) -> Result<(usize, usize), ExportError> {
        let ExportJob { history: source, state_dir, target, ended_before, dry_run, cancel } = job;
        let (history, warehouse) = (source.seal(ended_before).await?, self.warehouses.handle(&target.connection));
        // An INSERT on BigQuery or Snowflake outlives its daemon, and would not see the same rows being sent again.
        let lock = match AssetLock::try_take(&state_dir.join("export"), &target.connection.name)? {
            Attempt::Taken(lock) => lock,
            Attempt::TakenUnless(lock, _, handle) if !warehouse.may_still_run(&handle).await => lock,
            _ => return Err(ExportError::Busy),
        };
        let destination = Destination { source, target, warehouse, history, dry_run, lock, cancel };
        let copied = (destination.copy::<SyncEntry>().await?, destination.copy::<VerdictEntry>().await?);
        destination.lock.release();
        Ok(copied)
    }
}

struct Destination<'a> {
    source: &'a History,
    target: &'a ExportTarget,
    warehouse: Arc<Handle>,
    /// Tells this history's numbers from those of another project, or of a history that was lost.
    history: String,
    dry_run: bool,
    lock: AssetLock,
    cancel: &'a CancellationToken,
}

impl Destination<'_> {
    fn bounds(&self) -> Bounds<'_> {
        Bounds { timeout: *self.target.timeout, cancel: self.cancel }
    }

    fn failed(&self, failure: Failure) -> ExportError {
        ExportError::Warehouse(format!(
            "cannot export to `{}`: {}",
            self.target.connection.name,
            failure.describe(*self.target.timeout)
        ))
    }

    /// Takes its turn in a database file, as a sync does.
    async fn write(&self, statement: &str) -> Result<(), Failure> {
        let _turn =
            futures_util::future::OptionFuture::from(self.warehouse.file.as_ref().map(|file| file.turn.write())).await;
        let name = &self.target.connection.name;
        let note_remote = |handle: &str| self.lock.note_remote(name, handle);
        let execution = Execution { id: uuid::Uuid::now_v7(), asset: name, note_remote: &note_remote };
        self.warehouse.execute(statement, Call { bounds: self.bounds(), execution: Some(execution) }).await
    }

    async fn copy<T: Row>(&self) -> Result<usize, ExportError> {
        let (dialect, mut copied) = (self.warehouse.dialect(), 0);
        let table =
            self.target.dataset.as_ref().map_or(T::TABLE.to_owned(), |dataset| format!("{dataset}.{}", T::TABLE));
        let ours = format!("{table} where history_id = '{}'", self.history);
        let mut last = self.last_number::<T>(&table, &ours).await?;
        let names: Vec<&str> =
            ["history_id", "seq"].into_iter().chain(T::COLUMNS.iter().map(|(name, _)| *name)).collect();
        loop {
            let rows: Vec<(i64, T)> = self.source.after(last, ROWS_A_STATEMENT).await?;
            let Some(&(first, _)) = rows.first() else { return Ok(copied) };
            let mut selects = String::new();
            for (number, row) in rows {
                let values =
                    [text(Some(&self.history)), Literal::Integer(Some(number))].into_iter().chain(row.values());
                let columns: Vec<String> =
                    values.zip(&names).map(|(value, name)| format!("{} as {name}", dialect.literal(&value))).collect();
                selects +=
                    &format!("{}select {}", if number == first { "" } else { "\nunion all " }, columns.join(", "));
                (last, copied) = (number, copied + 1);
                if selects.len() > BYTES_A_STATEMENT {
                    break;
                }
            }
            if !self.dry_run {
                // A statement of a killed daemon may have landed since the last look.
                let guard = format!("not exists (select 1 from {ours} and seq >= {first})");
                let insert = format!(
                    "insert into {table} ({}) select * from ({selects}) as nagi_rows where {guard}",
                    names.join(", ")
                );
                self.write(&insert).await.map_err(|failure| self.failed(failure))?;
                last = self.last_number::<T>(&table, &ours).await?;
                if last < first {
                    return Err(self.failed(Failure::Other(format!("{table} does not keep the rows that it is given"))));
                }
            }
        }
    }

    /// Creates the table if it is missing.
    async fn last_number<T: Row>(&self, table: &str, ours: &str) -> Result<i64, ExportError> {
        let query = ReadOnlyQuery::generated(format!("select max(seq) from {ours}"));
        match self.warehouse.rows(&query, 2, Call { bounds: self.bounds(), execution: None }).await {
            Ok(rows) => Ok(rows.first().and_then(|row| row.first()?.as_text().parse().ok()).unwrap_or(0)),
            Err(Failure::Missing(_)) if self.dry_run => Ok(0),
            Err(Failure::Missing(_)) => {
                self.create::<T>(table).await.map(|()| 0).map_err(|failure| self.failed(failure))
            }
            Err(failure) => Err(self.failed(failure)),
        }
    }

    async fn create<T: Row>(&self, table: &str) -> Result<(), Failure> {
        let dialect = self.warehouse.dialect();
        let keys = [("history_id", ColumnType::Text), ("seq", ColumnType::Integer)];
        let columns: Vec<String> = keys
            .iter()
            .chain(T::COLUMNS)
            .map(|(name, kind)| format!("{name} {}", dialect.column_type(*kind)))
            .chain(dialect.key_on("history_id", "seq"))
            .collect();
        let create = format!("create table if not exists {table} ({})", columns.join(", "));
        // The schema comes second, since making one needs a right that a user of an existing one may lack.
        match (self.write(&create).await, &self.target.dataset) {
            (Err(Failure::Missing(_)), Some(dataset)) => {
                self.write(&format!("create schema if not exists {dataset}")).await?
            }
            (created, _) => return created,
        }
        self.write(&create).await
    }
}
