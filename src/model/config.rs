//! The settings of `nagi.yaml`, with their defaults.

use std::{collections::BTreeMap, fmt, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use super::{Connection, Name, Period, Secret, Zone};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// Absolute once the project is loaded, as is `state_dir`.
    pub resources_dir: PathBuf,
    pub state_dir: PathBuf,
    /// Where the state is, if not in `state_dir`.
    pub bucket: Option<Bucket>,
    /// How long a replica holds its Assets after each write to the bucket.
    pub lease: Duration,
    pub policy: Policy,
    pub max_controllers: Option<usize>,
    pub grace_period: Option<Duration>,
    pub default_timeout: Period,
    pub timezone: Zone,
    pub lock_retry: LockRetry,
    pub pools: BTreeMap<Name, usize>,
    pub restart_intensity: usize,
    pub restart_period: Duration,
    pub retention: Retention,
    pub listen: Option<SocketAddr>,
    pub notify: NotifySettings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bucket {
    pub cloud: Cloud,
    pub name: String,
    /// With no `/` at either end.
    pub prefix: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cloud {
    S3,
    Gcs,
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.cloud == Cloud::S3 { "s3" } else { "gs" };
        f.write_str(format!("{scheme}://{}/{}", self.name, self.prefix).trim_end_matches('/'))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NotifySettings {
    pub slack: Option<SlackSettings>,
    pub webhook: Option<Secret>,
}

impl NotifySettings {
    pub fn is_set(&self) -> bool {
        self.slack.is_some() || self.webhook.is_some()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SlackSettings {
    pub channel: String,
    pub endpoint: String,
}

#[derive(Clone, Debug)]
pub struct ExportTarget {
    pub connection: Arc<Connection>,
    /// Quoted for its database.
    pub dataset: Option<String>,
    pub interval: Period,
    pub timeout: Period,
}

/// `HOST:PORT`, or a port on loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback =
        text.strip_prefix("localhost:").unwrap_or(text).parse().map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    on_loopback.or_else(|_| text.parse()).map_err(|_| format!("`{text}` is not an address such as 127.0.0.1:8080"))
}

/// The settings that a Controller decides by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub max_evaluations: usize,
    pub max_syncs: usize,
    pub cooldown_initial: Duration,
    pub cooldown_max: Duration,
    pub max_failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LockRetry {
    pub longest_pause: Duration,
    pub tries_before_warning: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub max_age: Duration,
    pub max_bytes: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            resources_dir: "resources".into(),
            state_dir: ".nagi".into(),
            bucket: None,
            lease: Duration::from_secs(60),
            policy: Policy {
                max_evaluations: usize::MAX,
                max_syncs: usize::MAX,
                cooldown_initial: Duration::from_secs(30),
                cooldown_max: Duration::from_secs(1_800),
                max_failures: 3,
            },
            max_controllers: None,
            grace_period: None,
            default_timeout: Period::seconds(3_600),
            timezone: Zone::UTC,
            lock_retry: LockRetry { longest_pause: Duration::from_secs(5), tries_before_warning: 3 },
            pools: BTreeMap::new(),
            listen: None,
            notify: NotifySettings::default(),
            restart_intensity: 5,
            restart_period: Duration::from_secs(10),
            retention: Retention { max_age: Duration::from_secs(30 * 86_400), max_bytes: 1 << 30 },
        }
    }
}
