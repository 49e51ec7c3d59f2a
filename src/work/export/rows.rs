//! The tables that the history becomes.

use crate::{
    model::sql::{ColumnType, Literal},
    store::history::{Numbered, SyncEntry, VerdictEntry},
};

pub(super) trait Row: Numbered {
    const TABLE: &str;
    const COLUMNS: &[(&str, ColumnType)];

    fn values(&self) -> Vec<Literal>;
}

pub(super) fn text(value: Option<impl ToString>) -> Literal {
    Literal::Text(value.map(|value| value.to_string()))
}

impl Row for SyncEntry {
    const TABLE: &str = "sync_logs";
    const COLUMNS: &[(&str, ColumnType)] = &[
        ("execution_id", ColumnType::Text),
        ("asset_name", ColumnType::Text),
        ("sync_name", ColumnType::Text),
        ("cause", ColumnType::Text),
        ("outcome", ColumnType::Text),
        ("reason", ColumnType::Text),
        ("started_at", ColumnType::Time),
        ("ended_at", ColumnType::Time),
        ("rows_before", ColumnType::Integer),
        ("rows_after", ColumnType::Integer),
        ("details", ColumnType::Text),
    ];

    fn values(&self) -> Vec<Literal> {
        let (sync, work) = (&self.summary, self.work.as_ref());
        let rows = |rows: Option<u64>| Literal::Integer(rows.and_then(|rows| rows.try_into().ok()));
        vec![
            text(Some(sync.id)),
            text(Some(&self.asset)),
            text(Some(&sync.sync)),
            text(Some(&sync.cause)),
            text(sync.outcome.as_ref().map(|outcome| outcome.word())),
            text(sync.outcome.as_ref().and_then(|outcome| outcome.failure())),
            Literal::Time(Some(sync.started)),
            Literal::Time(sync.ended),
            rows(work.and_then(|work| work.rows_before)),
            rows(work.and_then(|work| work.rows_after)),
            text(serde_json::to_string(self).ok()),
        ]
    }
}

impl Row for VerdictEntry {
    const TABLE: &str = "verdict_logs";
    const COLUMNS: &[(&str, ColumnType)] = &[
        ("asset_name", ColumnType::Text),
        ("changed_at", ColumnType::Time),
        ("previous", ColumnType::Text),
        ("verdict", ColumnType::Text),
        ("reason", ColumnType::Text),
    ];

    fn values(&self) -> Vec<Literal> {
        let word =
            |verdict: Option<crate::model::Verdict>| text(verdict.map(|verdict| verdict.to_string().to_lowercase()));
        vec![
            text(Some(&self.asset)),
            Literal::Time(Some(self.at)),
            word(self.from),
            word(Some(self.to)),
            text(self.reason.as_ref()),
        ]
    }
}
