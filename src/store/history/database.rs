//! The history's schema, its migrations and its queries.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, SqliteConnection,
    sqlite::{SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous},
};

use super::{SyncEntry, VerdictEntry};

/// `user_version` says how many of these have run. Add to the end, and never edit one.
const MIGRATIONS: [&str; 1] = ["
    create table syncs (
        seq integer primary key autoincrement,
        id text not null unique,
        asset text not null,
        started_ms integer not null,
        open integer not null,
        log_bytes integer not null,
        sealed integer unique,
        entry text not null
    );
    create index syncs_by_asset on syncs (asset, seq);
    create index open_syncs on syncs (seq) where open;
    create table verdicts (
        seq integer primary key autoincrement,
        asset text not null,
        at_ms integer not null,
        entry text not null
    );
    create index verdicts_by_asset on verdicts (asset, seq);
    create table about (id text not null, sealed integer not null, verdicts integer not null);
    insert into about values (lower(hex(randomblob(16))), 0, 0);
"];

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("the history has format {0}, and this Nagi reads up to format {newest}", newest = MIGRATIONS.len())]
    Newer(usize),
    #[error("the history cannot be used: {}", .0.as_database_error().map_or(.0.to_string(), |error| error.message().to_owned()))]
    Database(#[from] sqlx::Error),
    #[error("the history holds an entry that cannot be read: {0}")]
    Entry(#[from] serde_json::Error),
}

fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("history.db")
}

async fn version(connection: &mut SqliteConnection) -> Result<usize, HistoryError> {
    let version = sqlx::query_scalar::<_, u32>("pragma user_version").fetch_one(connection).await? as usize;
    if version > MIGRATIONS.len() { Err(HistoryError::Newer(version)) } else { Ok(version) }
}

pub(super) async fn open(state_dir: &Path) -> Result<SqliteConnection, HistoryError> {
    // With the state in a bucket, nothing else may have made it.
    std::fs::create_dir_all(state_dir).map_err(sqlx::Error::Io)?;
    let options = SqliteConnectOptions::new()
        .filename(path(state_dir))
        .create_if_missing(true)
        .auto_vacuum(SqliteAutoVacuum::Incremental)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Normal)
        .pragma("journal_size_limit", "1048576")
        .pragma("cache_size", "-512");
    let mut connection = options.disable_statement_logging().connect().await?;
    migrate(&mut connection, &MIGRATIONS).await?;
    Ok(connection)
}

async fn migrate(connection: &mut SqliteConnection, migrations: &[&'static str]) -> Result<(), HistoryError> {
    let done = version(connection).await?;
    for (number, migration) in (1..).zip(migrations).skip(done) {
        let mut transaction = connection.begin().await?;
        transaction
            .execute(sqlx::raw_sql(AssertSqlSafe(format!("{migration}; pragma user_version = {number}"))))
            .await?;
        transaction.commit().await?;
    }
    Ok(())
}

/// Reads the history, beside a daemon or without one.
pub struct Reader(Option<SqliteConnection>);

impl Reader {
    pub async fn open(state_dir: &Path) -> Result<Self, HistoryError> {
        if !path(state_dir).exists() {
            return Ok(Self(None));
        }
        let options = SqliteConnectOptions::new().filename(path(state_dir)).pragma("query_only", "on");
        let mut connection = options.disable_statement_logging().connect().await?;
        let has_tables = version(&mut connection).await? > 0;
        Ok(Self(has_tables.then_some(connection)))
    }

    /// Newest first, from the first that `wanted` accepts.
    pub async fn syncs(
        &mut self,
        asset: &str,
        limit: usize,
        wanted: impl Fn(&SyncEntry) -> bool,
    ) -> Result<Vec<SyncEntry>, HistoryError> {
        self.entries("select entry from syncs where asset = ? order by seq desc", asset, limit, wanted).await
    }

    /// Newest first.
    pub async fn verdicts(&mut self, asset: &str, limit: usize) -> Result<Vec<VerdictEntry>, HistoryError> {
        self.entries("select entry from verdicts where asset = ? order by seq desc", asset, limit, |_| true).await
    }

    async fn entries<T: DeserializeOwned>(
        &mut self,
        query: &'static str,
        asset: &str,
        limit: usize,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>, HistoryError> {
        let Some(connection) = &mut self.0 else { return Ok(Vec::new()) };
        let mut rows = sqlx::query_scalar::<_, String>(query).bind(asset).fetch(connection);
        let mut entries = Vec::new();
        while entries.len() < limit
            && let Some(row) = futures_util::TryStreamExt::try_next(&mut rows).await?
        {
            entries.extend(Some(serde_json::from_str(&row)?).filter(&wanted));
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_migration_keeps_the_rows_and_an_older_nagi_then_keeps_out() {
        let dir = tempfile::tempdir().unwrap();
        let mut connection = open(dir.path()).await.unwrap();
        connection.execute("insert into verdicts (asset, at_ms, entry) values ('a', 1, '{}')").await.unwrap();
        let broken = [MIGRATIONS[0], "alter table verdicts add column note text; select nonsense"];
        assert!(migrate(&mut connection, &broken).await.is_err());
        migrate(&mut connection, &[MIGRATIONS[0], "alter table verdicts add column note text"]).await.unwrap();
        let kept = sqlx::query_scalar::<_, u32>("select count(*) from verdicts where note is null");
        assert_eq!(kept.fetch_one(&mut connection).await.unwrap(), 1);
        assert!(matches!(open(dir.path()).await, Err(HistoryError::Newer(2))));
    }
}
