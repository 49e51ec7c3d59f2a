//! An Asset with every reference resolved and every template filled in.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::skip_serializing_none;

use super::{Args, Connection, Cron, DbtNode, DbtTest, Env, Generated, Name, Period, Run, Zone, sql::ReadOnlyQuery};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Asset {
    pub name: Name,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Sorted, and without repeats.
    pub upstreams: Vec<Name>,
    pub connection: Option<Arc<Connection>>,
    /// Quoted for the Connection's database.
    pub table: Option<String>,
    /// The conditions of every `onDrift` entry, in order.
    pub conditions: Vec<Condition>,
    pub on_drift: Vec<Entry>,
    pub auto_sync: bool,
    pub version: Option<Box<Version>>,
    pub min_sync_interval: Option<Period>,
    pub generated: Option<Box<Generated>>,
}

impl Asset {
    /// One with nothing but a name.
    pub fn new(name: Name) -> Self {
        Self {
            name,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            upstreams: Vec::new(),
            connection: None,
            table: None,
            conditions: Vec::new(),
            on_drift: Vec::new(),
            auto_sync: true,
            version: None,
            min_sync_interval: None,
            generated: None,
        }
    }

    /// The entry whose sync pays for an upstream change.
    pub fn owed_entry(&self) -> Option<usize> {
        let generated = self.generated.iter().map(|generated| generated.entry);
        generated.chain(0..self.on_drift.len()).find(|&entry| self.on_drift[entry].sync.is_some())
    }

    pub fn has_jobs(&self) -> bool {
        self.on_drift.iter().flat_map(|entry| &entry.sync).any(Repair::has_jobs)
    }

    /// The entry of a running sync, if that still has Jobs.
    pub fn entry_with_jobs(&self, run: &Run) -> Option<usize> {
        let fits = |&entry: &usize| {
            let sync = self.on_drift.get(entry).and_then(|entry| entry.sync.as_ref());
            sync.is_some_and(|sync| sync.name == run.summary.sync && sync.has_jobs())
        };
        run.entry.into_iter().chain(0..self.on_drift.len()).find(fits)
    }

    /// The node that this entry's sync has dbt build.
    pub fn dbt_node(&self, entry: usize) -> Option<&DbtNode> {
        match &self.on_drift.get(entry)?.sync.as_ref()?.steps.first()?.action {
            Action::Dbt(node) => Some(node),
            _ => None,
        }
    }

    /// Whether this entry's sync shares one run with those of the Origin's other Assets.
    pub fn is_batched(&self, entry: usize) -> bool {
        self.dbt_node(entry).is_some()
    }

    pub fn definition(&self) -> Option<&String> {
        self.generated.as_ref()?.definition.as_ref()
    }

    /// The interval of a condition or, one past the last of them, of the version.
    pub fn interval(&self, at: usize) -> Option<Period> {
        self.conditions.get(at).map_or_else(|| self.version.as_ref()?.interval, |condition| condition.interval)
    }

    /// What this entry's sync must hold across all Controllers: its pool, then each database file.
    pub fn limits(&self, entry: usize) -> Vec<Limit> {
        let Some(sync) = self.on_drift.get(entry).and_then(|entry| entry.sync.as_ref()) else { return Vec::new() };
        let in_steps = sync.steps.iter().filter_map(|step| step.action.connection());
        let connections = self.connection.iter().chain(in_steps);
        let files: BTreeMap<_, _> = connections.filter_map(|to| Some((to.database.file()?.as_written(), to))).collect();
        let files = files.into_values().map(|connection| Limit::File(connection.clone()));
        sync.pool.clone().map(Limit::Pool).into_iter().chain(files).collect()
    }

    /// Of what it runs, and the same on every machine. A Connection from dbt holds paths, so only its name counts.
    pub fn portable_fingerprint(&self) -> u64 {
        let step = |step: &Step| match &step.action {
            Action::Sql { query, connection } => json!((step.stage, query, &connection.name)),
            Action::Dbt(node) => json!((step, &node.project.profile, &node.project.target, self.definition())),
            _ => json!(step),
        };
        let syncs =
            self.on_drift.iter().map(|entry| entry.sync.iter().flat_map(|sync| &sync.steps).map(step).collect());
        let place = (self.connection.as_ref().map(|connection| &connection.name), &self.table);
        fingerprint(&json!((syncs.collect::<Vec<Vec<_>>>(), &self.conditions, &self.version, place)).to_string())
    }

    /// Differs when earlier verdicts no longer describe this Asset.
    pub fn conditions_fingerprint(&self) -> u64 {
        let entries: Vec<_> = self.on_drift.iter().map(|entry| &entry.range).collect();
        fingerprint(&(&self.conditions, entries, &self.connection, &self.table))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    Pool(Name),
    File(Arc<Connection>),
}

/// It is stored, so its algorithm is named and not left to the standard library.
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = siphasher::sip::SipHasher13::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
pub struct Entry {
    pub conditions: Name,
    /// This entry's part of [`Asset::conditions`].
    pub range: Range<usize>,
    pub sync: Option<Repair>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub name: Arc<str>,
    #[serde(flatten)]
    pub check: Check,
    pub interval: Option<Period>,
    pub check_at: Option<Cron>,
    pub timeout: Period,
    pub evaluate_cache_ttl: Option<Period>,
    pub timezone: Zone,
    pub severity: Severity,
}

impl Condition {
    /// Whether its verdict is part of the Asset's.
    pub fn counts(&self) -> bool {
        self.severity == Severity::Error
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warn,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Check {
    Command(Command),
    #[serde(rename = "SQL")]
    Sql {
        query: ReadOnlyQuery,
    },
    Freshness {
        max_age: Period,
        #[serde(flatten)]
        source: AgeSource,
    },
    /// A dbt test, as plain SQL.
    Test(DbtTest),
    /// One that only dbt can run.
    DbtTest(Box<DbtNode>),
}

impl Check {
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Command(_) => "Command",
            Self::Sql { .. } | Self::Test(_) => "SQL",
            Self::DbtTest(_) => "Command",
            Self::Freshness { .. } => "Freshness",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AgeSource {
    /// Quoted for the Asset's database.
    Column(String),
    Path(String),
    /// A subquery with the column `loaded_at`.
    Rows(String),
    /// What the database records of the table.
    Metadata,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
pub struct Command {
    pub args: Args,
    /// The Identity's variables, overlaid with the command's own.
    #[serde(skip_serializing_if = "Env::is_empty")]
    pub env: Env,
}

/// A resolved Sync resource.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
pub struct Repair {
    pub name: Name,
    pub steps: Vec<Step>,
    pub timeout: Option<Period>,
    pub pool: Option<Name>,
}

impl Repair {
    /// Whether another process can take it over while it runs.
    pub fn has_jobs(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::KubernetesJob(_)))
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
pub struct Step {
    pub stage: Stage,
    #[serde(flatten)]
    pub action: Action,
    pub timeout: Period,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
#[serde(tag = "type")]
pub enum Action {
    Command(Command),
    #[serde(rename = "SQL")]
    Sql {
        query: String,
        connection: Arc<Connection>,
    },
    #[serde(rename = "DBT")]
    Dbt(Box<DbtNode>),
    KubernetesJob(Box<KubernetesJob>),
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KubernetesJob {
    pub image: String,
    pub args: Vec<String>,
    pub env: Env,
    pub namespace: Option<String>,
    /// It has a first container, with a name.
    pub pod_spec: serde_json::Value,
}

impl Action {
    pub fn connection(&self) -> Option<&Arc<Connection>> {
        match self {
            Self::Command(_) | Self::KubernetesJob(_) => None,
            Self::Sql { connection, .. } => Some(connection),
            Self::Dbt(node) => node.project.file.as_ref(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Pre,
    Run,
    Post,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Pre, Self::Run, Self::Post];
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
pub struct Version {
    #[serde(flatten)]
    pub source: VersionSource,
    pub interval: Option<Period>,
    pub timeout: Period,
    /// A new version must pass every condition before it is a change.
    #[serde(skip)]
    pub checked: bool,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize)]
#[serde(tag = "type")]
pub enum VersionSource {
    #[serde(rename = "SQL")]
    Sql {
        query: ReadOnlyQuery,
    },
    Command(Command),
    Files {
        paths: Vec<String>,
    },
}
