//! Runs conditions and turns what they give into findings.

use tokio_util::sync::CancellationToken;

use super::Workshop;
use crate::{
    model::{Asset, Check, Command, Condition, Evaluation, Finding, Verdict, VersionReading, sql::ReadOnlyQuery},
    process::{Bounds, Ending, run_captured},
    warehouse::{Call, Failure, Value},
};

impl Workshop {
    /// Runs the conditions one after another. With `version` (which holds the last reading, if
    /// any), it then reads the version if they all passed.
    pub async fn evaluate(
        &self,
        asset: &Asset,
        conditions: &[usize],
        version: Option<Option<&VersionReading>>,
        cancel: &CancellationToken,
    ) -> Evaluation {
        let run = |at: usize| async move {
            let condition = &asset.conditions[at];
            (at, self.check(asset, condition, Bounds { timeout: *condition.timeout, cancel }).await)
        };
        // dbt's tests go together, so that they can share a process.
        let is_test = |&at: &usize| matches!(asset.conditions[at].check, Check::Test(_) | Check::DbtTest(_));
        let mut evaluation = Evaluation::default();
        for at in conditions.iter().copied().filter(|at| !is_test(at)) {
            evaluation.findings.push(run(at).await);
        }
        let tests: Vec<_> = conditions.iter().copied().filter(is_test).map(run).collect();
        evaluation.findings.extend(futures_util::future::join_all(tests).await);
        evaluation.findings.sort_unstable_by_key(|&(at, _)| at);
        let passes = evaluation
            .findings
            .iter()
            .all(|(at, found)| found.state == Verdict::Ready || !asset.conditions[*at].counts());
        if let (Some(declared), Some(last), true) = (&asset.version, version, passes) {
            let reading = Box::pin(self.read_version(asset, declared, last, cancel)).await;
            evaluation.version = Some(reading.map_err(|reason| crate::model::text::one_line(&reason, 600)));
        }
        evaluation
    }

    async fn check(&self, asset: &Asset, condition: &Condition, bounds: Bounds<'_>) -> Finding {
        let queried = match &condition.check {
            Check::Command(command) => return self.check_command(command, bounds).await,
            Check::Test(test) => Box::pin(self.check_test(asset, condition, test, bounds)).await,
            Check::DbtTest(node) => return Box::pin(self.run_dbt_test(condition, node, bounds)).await,
            Check::Sql { query } => Box::pin(self.check_query(asset, query, bounds)).await,
            Check::Freshness { max_age, source } => {
                Box::pin(self.check_freshness(asset, source, **max_age, &condition.timezone, bounds)).await
            }
        };
        queried.unwrap_or_else(|failure| match failure {
            Failure::Missing(reason) => Finding::drifted(reason),
            _ => Finding::error(failure.describe(bounds.timeout)),
        })
    }

    async fn check_command(&self, command: &Command, bounds: Bounds<'_>) -> Finding {
        let (ending, stderr) = run_captured(&self.launch(command), bounds, None).await;
        let reason = || ending.describe(command.args.program(), bounds.timeout, &stderr);
        match ending {
            Ending::Exited(0) => Finding::READY,
            Ending::Exited(_) => Finding::drifted(reason()),
            _ => Finding::error(reason()),
        }
    }

    async fn check_query(&self, asset: &Asset, query: &ReadOnlyQuery, bounds: Bounds<'_>) -> Result<Finding, Failure> {
        let rows = self.warehouse_of(asset).rows(query, 2, Call { bounds, execution: None }).await?;
        let wrong =
            |what: String| Finding::error(format!("the query gave {what}, and a check gives one true or false"));
        Ok(match rows.as_slice() {
            [] => Finding::drifted("the query gave no row"),
            [row] => match row.as_slice() {
                [value] => match truth(value) {
                    Some(true) => Finding::READY,
                    Some(false) => Finding::drifted(format!("the query gave {value}")),
                    None => wrong(value.to_string()),
                },
                _ => wrong(format!("{} columns", row.len())),
            },
            _ => wrong("several rows".to_owned()),
        })
    }
}

pub(super) fn truth(value: &Value) -> Option<bool> {
    match value {
        Value::Null => Some(false),
        Value::Bool(truth) => Some(*truth),
        Value::Number(number) => number.parse::<f64>().ok().filter(|&n| n == 0.0 || n == 1.0).map(|n| n == 1.0),
        Value::Text(_) | Value::Time(_) | Value::Other(_) => None,
    }
}
