//! Assets, their conditions and their versions.

use std::collections::BTreeMap;

use super::EnvSpec;
use crate::{
    compile::{
        template::Template,
        values::{At, Interval, Label, Several, Tried},
    },
    model::{Cron, Name, Period, Severity, Zone},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MergePosition {
    BeforeOrigin,
    AfterOrigin,
}

words!(MergePosition, "mergePosition" {
    "beforeOrigin" => MergePosition::BeforeOrigin,
    "afterOrigin" => MergePosition::AfterOrigin,
});

words!(Severity, "severity" { "error" => Severity::Error, "warn" => Severity::Warn, });

mappings! {
    pub struct AssetSpec {
        /// The Assets that this one is built from.
        "upstreams" upstreams: Option<Vec<At<Name>>>,
        /// The Connection for its SQL and Freshness conditions and SQL steps.
        "connection" connection: Option<At<Name>>,
        /// Its table. The default is the Asset's name.
        "table" table: Option<At<String>>,
        /// Conditions with the sync that repairs them. The first entry that is not Ready decides.
        "onDrift" on_drift: Option<Vec<EntrySpec>>,
        /// With false, only `nagi sync` syncs it.
        "autoSync" auto_sync: Option<bool>,
        /// How long a Ready result is reused.
        "evaluateCacheTtl" evaluate_cache_ttl: Option<Period>,
        /// What identifies the data. A new version is a change, and the same version is none.
        "version" version: Option<Box<VersionSpec>>,
        /// An owed sync waits until this long after the last sync started.
        "minSyncInterval" min_sync_interval: Option<Period>,
    }

    pub struct EntrySpec {
        /// The name of a Conditions resource.
        "conditions" conditions: Tried<At<Name>>,
        /// The name of a Sync resource. Without one, the entry only watches.
        "sync" sync: Option<At<Name>>,
        /// Values for `{{ sync.KEY }}`.
        "with" with: Option<BTreeMap<String, Template>>,
        /// Entries with `afterOrigin` come after all others.
        "mergePosition" merge_position: Option<MergePosition>,
    }

    pub struct ConditionSpec {
        "name" name: At<Label>,
        /// How often to check. Without it: at start and after each sync.
        "interval" interval: Option<Tried<Interval>>,
        /// Also check at these times: cron, with seconds as an optional first field.
        "checkAt" check_at: Option<Cron>,
        "timeout" timeout: Option<Interval>,
        /// How long a Ready result is reused.
        "evaluateCacheTtl" evaluate_cache_ttl: Option<Period>,
        /// For `checkAt`, and for times that have no zone.
        "timezone" timezone: Option<Zone>,
        /// `warn` is reported and never drifts.
        "severity" severity: Option<Severity>,
        ..check: CheckSpec,
    }

    pub struct FreshnessSpec {
        /// The newest data may be this old.
        "maxAge" max_age: Interval,
        /// The column that holds the time.
        "column" column: Option<Template>,
        /// A glob. The newest file's modification time counts.
        "path" path: Option<Template>,
    }

    pub struct QuerySpec {
        /// One statement that only reads.
        "query" query: Template,
    }

    pub struct RunSpec {
        /// The program and its arguments. No shell reads them.
        "run" run: Several<Template>,
        /// Variables for the program. `${VAR}` is read from Nagi's own environment.
        "env" env: Option<EnvSpec>,
        /// The name of an Identity resource.
        "identity" identity: Option<At<Name>>,
    }

    pub struct VersionSpec {
        /// How often to read it. Without it: at start and whenever an evaluation passes.
        "interval" interval: Option<Interval>,
        "timeout" timeout: Option<Interval>,
        ..source: VersionSourceSpec,
    }

    pub struct FilesSpec {
        /// Globs. A folder stands for everything in it.
        "paths" paths: Several<Template>,
    }
}

tagged! {
    pub enum CheckSpec by "type" {
        /// Ready while the newest data is at most `maxAge` old.
        "Freshness" Freshness(FreshnessSpec),
        /// Ready if the query gives true or 1.
        "SQL" Sql(QuerySpec),
        /// Ready if the program exits with 0.
        "Command" Command(RunSpec),
    }

    pub enum VersionSourceSpec by "type" {
        /// The rows of a query, in any order.
        "SQL" Sql(QuerySpec),
        /// What a program prints.
        "Command" Command(RunSpec),
        /// The names and contents of files.
        "Files" Files(FilesSpec),
    }
}
