//! The Job and the Secret that stand for one step, and the marks by which they are found again.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::{batch::v1::Job, core::v1::Secret};
use kube::{Resource, ResourceExt};
use serde_json::{Value as Json, json};

use super::JobStep;
use crate::{
    model::{Stage, Unset},
    process::host_variable,
    work::sync::execution_variables,
};

pub(super) const ASSET_KEY: &str = "nagi.io/asset-key";
pub(super) const EXECUTION: &str = "nagi.io/execution";
const STAGE: &str = "nagi.io/stage";
const STAGES: &str = "nagi.io/stages";
const LOG_OFFSET: &str = "nagi.io/log-offset";
/// A daemon that is away for longer than this finds no Job, and syncs again.
const KEPT_AFTER_ITS_END: Duration = Duration::from_secs(3_600);
/// Nagi's own timeout comes first. The Job's is for when no daemon is watching.
pub(super) const DEADLINE_SLACK: Duration = Duration::from_secs(10);

/// Kubernetes would read `$(NAME)` as a variable, and `$$` as `$`.
fn literal(text: &str) -> String {
    let needs_escape = |at: usize| text[at + 1..].starts_with(['(', '$']);
    text.char_indices()
        .flat_map(|(at, c)| std::iter::repeat_n(c, 1 + usize::from(c == '$' && needs_escape(at))))
        .collect()
}

/// Adds to a list that `podSpec` may have begun.
fn extend(list: &mut Json, more: impl IntoIterator<Item = Json>) {
    *list = list.as_array().into_iter().flatten().cloned().chain(more).collect();
}

impl JobStep<'_> {
    fn asset_key(&self) -> String {
        self.cluster.asset_key(&self.sync.asset.name)
    }

    pub(super) fn is_own(&self, job: &Job) -> bool {
        let has = |key, value: String| job.labels().get(key) == Some(&value);
        has(EXECUTION, self.sync.id.to_string())
            && has(STAGE, self.stage.to_string())
            && has(ASSET_KEY, self.asset_key())
    }

    /// Two processes that have seen the same Jobs choose the same name, so Kubernetes lets only one of them start.
    pub(super) fn next_name(&self, earlier: &[Job]) -> String {
        let number = |job: &Job| job.name_any().rsplit('-').next()?.parse::<u32>().ok();
        let words = self.sync.asset.name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut readable = std::iter::once("nagi").chain(words).collect::<Vec<_>>().join("-").to_ascii_lowercase();
        readable.truncate(36);
        let next = earlier.iter().filter_map(number).max().unwrap_or_default().saturating_add(1);
        format!("{}-{}-{next}", readable.trim_end_matches('-'), &self.asset_key()[..8])
    }

    pub(super) fn secret_name(&self) -> String {
        format!("nagi-{}-{}", self.sync.id, self.stage)
    }

    /// The variables that hold a `${VAR}`, by their keys in the Secret.
    pub(super) fn secret_values(&self) -> Result<BTreeMap<String, String>, Unset> {
        let secret = self.spec.env.values().enumerate().filter(|(_, value)| value.variables().next().is_some());
        secret.map(|(at, value)| Ok((format!("value-{at}"), value.expand(host_variable)?))).collect()
    }

    /// Kubernetes deletes it with the Job, if Nagi does not get to.
    pub(super) fn secret(&self, job: &Job, values: BTreeMap<String, String>) -> Secret {
        let mut secret = Secret { string_data: Some(values), immutable: Some(true), ..Secret::default() };
        secret.metadata.name = Some(self.secret_name());
        secret.owner_references_mut().extend(job.owner_ref(&()));
        secret
    }

    pub(super) fn job(&self, name: &str, timeout: Duration) -> serde_json::Result<Job> {
        let own = self.spec.env.iter().enumerate().map(|(at, (name, value))| match value.variables().next() {
            None => json!({"name": name, "value": literal(value.as_written())}),
            Some(_) => {
                json!({"name": name, "valueFrom": {"secretKeyRef": {"name": self.secret_name(), "key": format!("value-{at}")}}})
            }
        });
        let traced = execution_variables(self.sync.id).map(|(name, value)| json!({"name": name, "value": value}));
        let mut pod = self.spec.pod_spec.clone();
        pod["restartPolicy"] = "Never".into();
        let container = &mut pod["containers"][0];
        container["image"] = self.spec.image.as_str().into();
        extend(&mut container["env"], own.chain(traced));
        if !self.spec.args.is_empty() {
            container["args"] = self.spec.args.iter().map(|arg| literal(arg)).collect();
        }
        let labels = json!({
            "app.kubernetes.io/managed-by": "nagi",
            ASSET_KEY: self.asset_key(),
            EXECUTION: self.sync.id,
            STAGE: self.stage,
        });
        let annotations = json!({
            "nagi.io/asset": self.sync.asset.name,
            STAGES: json!(self.sync.stages).to_string(),
            LOG_OFFSET: self.sync.log.length().to_string(),
        });
        serde_json::from_value(json!({
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {
                // Trying again is for the guardrails to decide.
                "backoffLimit": 0,
                "activeDeadlineSeconds": (timeout + DEADLINE_SLACK).as_secs().min(i32::MAX as u64),
                "ttlSecondsAfterFinished": KEPT_AFTER_ITS_END.as_secs(),
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        }))
    }
}

pub(super) fn place_in_sync(job: &Job) -> Option<usize> {
    Stage::ALL.iter().position(|stage| job.labels().get(STAGE) == Some(&stage.to_string()))
}

/// The stages that its sync was to run, and how long the sync's log was when it began.
pub(super) fn progress_of_sync(job: &Job) -> Option<(Vec<Stage>, u64)> {
    let note = |key| job.annotations().get(key);
    Some((serde_json::from_str(note(STAGES)?).ok()?, note(LOG_OFFSET)?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_kubernetes_would_expand_is_escaped() {
        assert_eq!(super::literal("é$A ${B} $(date) $$ $$(x) $"), "é$A ${B} $$(date) $$$ $$$$(x) $");
    }
}
