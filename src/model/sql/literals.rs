//! Values and column types, as each database spells them.

use jiff::Timestamp;

use super::Dialect;

#[derive(Clone, Copy)]
pub enum ColumnType {
    Text,
    Integer,
    Time,
}

pub enum Literal {
    Text(Option<String>),
    Integer(Option<i64>),
    Time(Option<Timestamp>),
}

impl Dialect {
    pub fn column_type(self, kind: ColumnType) -> &'static str {
        match (kind, self) {
            (ColumnType::Text, Self::BigQuery) => "string",
            (ColumnType::Text, Self::MySql) => "mediumtext character set utf8mb4",
            (ColumnType::Text, _) | (ColumnType::Time, Self::Sqlite) => "text",
            (ColumnType::Integer, _) => "bigint",
            (ColumnType::Time, Self::Postgres | Self::DuckDb) => "timestamptz",
            (ColumnType::Time, Self::MySql) => "datetime(6)",
            (ColumnType::Time, Self::BigQuery) => "timestamp",
            (ColumnType::Time, Self::Snowflake) => "timestamp_tz",
        }
    }

    /// For the end of a table's columns. The databases that store by column need none.
    pub fn key_on(self, text: &str, number: &str) -> Option<String> {
        match self {
            Self::Sqlite | Self::Postgres => Some(format!("primary key ({text}, {number})")),
            Self::MySql => Some(format!("primary key ({text}(32), {number})")),
            Self::DuckDb | Self::BigQuery | Self::Snowflake => None,
        }
    }

    /// Typed even if it is NULL, and meaning the same under any setting of the session.
    pub fn literal(self, value: &Literal) -> String {
        let null = |kind| {
            if self == Self::MySql { "null".to_owned() } else { format!("cast(null as {})", self.column_type(kind)) }
        };
        match value {
            Literal::Text(text) => {
                text.as_ref().map_or_else(|| null(ColumnType::Text), |text| self.text(&text.replace('\0', "")))
            }
            Literal::Integer(number) => number.map_or_else(|| null(ColumnType::Integer), |number| number.to_string()),
            Literal::Time(None) => null(ColumnType::Time),
            Literal::Time(Some(time)) if self == Self::MySql => format!("'{}'", time.strftime("%F %T%.6f")),
            Literal::Time(Some(time)) => format!("cast('{time:.6}' as {})", self.column_type(ColumnType::Time)),
        }
    }

    fn text(self, text: &str) -> String {
        let with_backslashes = || text.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r");
        match self {
            Self::Sqlite | Self::DuckDb => format!("'{}'", text.replace('\'', "''")),
            Self::Postgres => format!("E'{}'", with_backslashes().replace('\'', "''")),
            Self::MySql => format!("_utf8mb4 x'{}'", hex::encode(text)),
            Self::BigQuery | Self::Snowflake => format!("'{}'", with_backslashes().replace('\'', "\\'")),
        }
    }
}
