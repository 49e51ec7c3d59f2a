//! Reads an Asset's version.

use std::ops::ControlFlow;

use tokio_util::sync::CancellationToken;

use super::{Workshop, files};
use crate::{
    model::{Asset, Command, Version, VersionReading, VersionSource, sql::ReadOnlyQuery},
    process::{Bounds, Ending, run_captured},
    warehouse::{Call, Failure, Value},
};

/// A version up to this long is kept as it is, so that people can recognise it.
const LONGEST_SHOWN: usize = 64;

impl Workshop {
    pub(super) async fn read_version(
        &self,
        asset: &Asset,
        version: &Version,
        last: Option<&VersionReading>,
        cancel: &CancellationToken,
    ) -> Result<VersionReading, String> {
        let bounds = Bounds { timeout: *version.timeout, cancel };
        let plain = |value| VersionReading { value, stamp: None };
        let reading = match &version.source {
            VersionSource::Command(command) => return self.printed_version(command, bounds).await.map(plain),
            VersionSource::Sql { query } => self.queried_version(asset, query, bounds).await.map(plain),
            VersionSource::Files { paths } => {
                files::version(&self.dir, paths, (&self.digests, &asset.name), last, bounds).await
            }
        };
        reading.map_err(|failure| failure.describe(bounds.timeout))
    }

    async fn printed_version(&self, command: &Command, bounds: Bounds<'_>) -> Result<String, String> {
        let (mut hasher, mut start) = (blake3::Hasher::new(), Vec::new());
        let mut take = |bytes: &[u8]| {
            hasher.update(bytes);
            start.extend(bytes.iter().take((LONGEST_SHOWN + 2).saturating_sub(start.len())));
        };
        let (ending, stderr) = run_captured(&self.launch(command), bounds, Some(&mut take)).await;
        if ending != Ending::Exited(0) {
            return Err(ending.describe(command.args.program(), bounds.timeout, &stderr));
        }
        // What a command with secrets prints is not stored, in case it echoes one.
        let has_secrets = command.env.values().any(|value| value.variables().next().is_some());
        let text =
            str::from_utf8(&start).ok().filter(|_| !has_secrets).map(|text| text.strip_suffix('\n').unwrap_or(text));
        Ok(text.filter(|text| can_be_shown(text)).map_or_else(|| files::short(hasher.finalize()), str::to_owned))
    }

    /// A database may return rows in any order, so their digests are summed.
    async fn queried_version(
        &self,
        asset: &Asset,
        query: &ReadOnlyQuery,
        bounds: Bounds<'_>,
    ) -> Result<String, Failure> {
        let (mut rows, mut sum, mut shown) = (0_u64, 0_u128, "no rows".to_owned());
        let mut take = |row: Vec<Value>| {
            let mut hasher = blake3::Hasher::new();
            for value in &row {
                let length = if *value == Value::Null { u64::MAX } else { value.as_text().len() as u64 };
                hasher.update(&length.to_le_bytes()).update(value.as_text().as_bytes());
            }
            let mut digest = [0; 16];
            hasher.finalize_xof().fill(&mut digest);
            sum = sum.wrapping_add(u128::from_le_bytes(digest));
            rows += 1;
            if rows == 1 {
                let literal = |value: &Value| match value {
                    Value::Text(text) | Value::Other(text) => format!("'{}'", text.replace('\'', "''")),
                    _ => value.as_text().to_owned(),
                };
                shown = row.iter().map(literal).collect::<Vec<_>>().join(", ");
            }
            ControlFlow::Continue(())
        };
        self.warehouse_of(asset).read(query, Call { bounds, execution: None }, &mut take).await?;
        Ok(if rows <= 1 && can_be_shown(&shown) { shown } else { format!("{sum:032x}") })
    }
}

fn can_be_shown(text: &str) -> bool {
    text.len() <= LONGEST_SHOWN && crate::model::text::one_line(text, LONGEST_SHOWN) == text
}
