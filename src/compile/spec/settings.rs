//! `nagi.yaml`.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use crate::{
    compile::{
        diagnostic::Problems,
        values::{At, Bytes, Interval, Positive},
    },
    model::{Config, EnvText, Name, Secret, SlackSettings, Zone},
};

pub struct StagingFormat;

words!(StagingFormat, "format" { "jsonl" => StagingFormat, "duckdb" => StagingFormat, });

mappings! {
    pub struct Settings {
        /// The folder of resource files. The default is `resources`.
        "resourcesDir" resources_dir: Option<String>,
        /// The folder for state, history and logs. The default is `.nagi`.
        "stateDir" state_dir: Option<String>,
        /// Another name for `stateDir`.
        "nagiDir" nagi_dir: Option<At<String>>,
        /// Evaluations at once, in each Controller.
        "maxEvaluateConcurrency" max_evaluations: Option<Positive>,
        /// Syncs at once, in each Controller.
        "maxSyncConcurrency" max_syncs: Option<Positive>,
        /// More connected components than this is an error.
        "maxControllers" max_controllers: Option<Positive>,
        /// How long a shutdown waits for running syncs. The default is no limit.
        "terminationGracePeriodSeconds" grace_period: Option<u32>,
        /// For each check and step that sets no timeout. The default is 1h.
        "defaultTimeout" default_timeout: Option<Interval>,
        /// For `checkAt`, and for times that have no zone. The default is UTC.
        "timezone" timezone: Option<Zone>,
        /// The pause after a first failed sync. It doubles each time. The default is 30.
        "cooldownInitialSecs" cooldown_initial: Option<Positive>,
        /// The longest such pause. The default is 1800.
        "cooldownMaxSecs" cooldown_max: Option<Positive>,
        /// This many failed syncs in a row suspend an Asset. The default is 3.
        "maxConsecutiveSyncFailures" max_failures: Option<Positive>,
        /// How long a replica keeps its Assets without reaching the bucket. The default is 60.
        "lockTtlSeconds" lease: Option<Positive>,
        /// The longest pause between tries for a lock. The default is 5.
        "lockRetryIntervalSeconds" lock_retry_interval: Option<Positive>,
        /// A warning comes after this many tries. The default is 3.
        "lockRetryMaxAttempts" lock_retry_attempts: Option<u32>,
        /// How many syncs of each pool run at once, across all Controllers.
        "pools" pools: Option<BTreeMap<Name, Positive>>,
        "supervision" supervision: Option<SupervisionSpec>,
        "history" history: Option<HistorySpec>,
        /// Where the state is kept. The default is `stateDir`.
"backend" backend: Option<super::backend::BackendSpec>,
        /// Where `nagi serve` offers the dashboard, the API and metrics, as in `127.0.0.1:8080`.
        "listen" listen: Option<SocketAddr>,
        "notify" notify: Option<NotifySpec>,
        /// Copies the history into a warehouse.
        "export" export: Option<ExportSpec>,
    }

    pub struct NotifySpec {
        /// The token is in SLACK_BOT_TOKEN.
        "slack" slack: Option<SlackSpec>,
        "webhook" webhook: Option<WebhookSpec>,
    }

    pub struct SlackSpec {
        /// Its id, or its name in quotes.
        "channel" channel: String,
        /// The default is `https://slack.com/api`.
        "endpoint" endpoint: Option<String>,
    }

    pub struct WebhookSpec {
        /// Usually `${VAR}`.
        "url" url: EnvText,
    }

    pub struct ExportSpec {
        "connection" connection: At<Name>,
        /// The schema of the tables. The default is the Connection's own. SQLite has none.
        "dataset" dataset: Option<At<String>>,
        /// The default is 30m.
        "interval" interval: Option<Interval>,
        /// For each statement.
        "timeout" timeout: Option<Interval>,
        /// The form of staging files. Rows go by SQL, so there are none.
        "format" _format: Option<StagingFormat>,
    }

    pub struct SupervisionSpec {
        /// A supervisor gives up after more restarts than this within `period`. The default is 5.
        "intensity" intensity: Option<u32>,
        /// The default is 10s.
        "period" period: Option<Interval>,
    }

    pub struct HistorySpec {
        /// Older history and logs are deleted. The default is 30d.
        "maxAge" max_age: Option<Interval>,
        /// So are the oldest, above this size. The default is 1GiB.
        "maxSize" max_size: Option<Bytes>,
    }


}

fn set<T>(setting: &mut T, given: Option<impl Into<T>>) {
    if let Some(given) = given {
        *setting = given.into();
    }
}

impl Settings {
    /// With the part that needs the resources.
    pub fn into_config(self, problems: &mut Problems) -> (Config, Option<ExportSpec>) {
        let size = |Positive(number)| number as usize;
        let seconds = |Positive(number)| Duration::from_secs(number.into());
        if let (Some(_), Some(other)) = (&self.state_dir, &self.nagi_dir) {
            problems.at(other.span, "`nagiDir` and `stateDir` are the same setting").hint("keep `stateDir` only");
        }
        let mut config = Config {
            max_controllers: self.max_controllers.map(size),
            grace_period: self.grace_period.map(|number| Duration::from_secs(number.into())),
            pools: self.pools.into_iter().flatten().map(|(name, limit)| (name, size(limit))).collect(),
            listen: self.listen,
            bucket: self.backend.and_then(|backend| backend.into_bucket(problems)),
            ..Config::default()
        };
        set(&mut config.resources_dir, self.resources_dir.map(in_home));
        set(&mut config.state_dir, self.state_dir.or(self.nagi_dir.map(|dir| dir.value)).map(in_home));
        set(&mut config.policy.max_evaluations, self.max_evaluations.map(size));
        set(&mut config.policy.max_syncs, self.max_syncs.map(size));
        set(&mut config.policy.cooldown_initial, self.cooldown_initial.map(seconds));
        config.policy.cooldown_max = config.policy.cooldown_max.max(config.policy.cooldown_initial);
        set(&mut config.policy.cooldown_max, self.cooldown_max.map(seconds));
        set(&mut config.policy.max_failures, self.max_failures.map(|number| number.0));
        set(&mut config.default_timeout, self.default_timeout.map(|timeout| timeout.0));
        set(&mut config.timezone, self.timezone);
        set(&mut config.lease, self.lease.map(seconds));
        set(&mut config.lock_retry.longest_pause, self.lock_retry_interval.map(seconds));
        set(&mut config.lock_retry.tries_before_warning, self.lock_retry_attempts);
        if let Some(SupervisionSpec { intensity, period }) = self.supervision {
            set(&mut config.restart_intensity, intensity.map(|number| number as usize));
            set(&mut config.restart_period, period.map(|period| *period.0));
        }
        if let Some(HistorySpec { max_age, max_size }) = self.history {
            set(&mut config.retention.max_age, max_age.map(|age| *age.0));
            set(&mut config.retention.max_bytes, max_size.map(|size| size.0));
        }
        if let Some(NotifySpec { slack, webhook }) = self.notify {
            let endpoint = |given: Option<String>| given.unwrap_or_else(|| "https://slack.com/api".to_owned());
            config.notify.slack =
                slack.map(|slack| SlackSettings { channel: slack.channel, endpoint: endpoint(slack.endpoint) });
            config.notify.webhook = webhook.map(|webhook| Secret(webhook.url));
        }
        (config, self.export)
    }
}

fn in_home(path: String) -> String {
    shellexpand::tilde(&path).into_owned()
}
