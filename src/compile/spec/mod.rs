//! The YAML format, as users write it. The doc comments are what an editor shows.

mod asset;
mod backend;
mod connection;
mod origin;
mod pod;
mod settings;
mod sync;

use std::collections::BTreeMap;

pub use asset::*;
pub use connection::*;
pub use origin::*;
pub use pod::PodValue;
use serde_json::Value as Json;
pub use settings::{ExportSpec, Settings};
pub use sync::*;

use super::{
    decode::Decode,
    template::Template,
    values::{At, Tried, VariableName},
};
use crate::model::{Kind, Name};

pub type EnvSpec = BTreeMap<VariableName, Template>;

pub struct ApiVersion;

words!(ApiVersion, "apiVersion" { "nagi.io/v1alpha1" => ApiVersion, });

mappings! {
    pub struct Document {
        "apiVersion" _api_version: Tried<ApiVersion>,
        "metadata" metadata: Tried<Metadata>,
        ..body: Body,
    }

    pub struct Metadata {
        /// Letters and digits of any script, with `.`, `_` and `-`.
        "name" name: At<Name>,
        /// For selecting Assets, as in `--select label:team=finance`.
        "labels" labels: Option<BTreeMap<String, String>>,
        /// Notes for people, such as an owner or a runbook. `nagi why` shows an Asset's.
        "annotations" annotations: Option<BTreeMap<String, String>>,
    }

    pub struct AssetBody { "spec" spec: Option<AssetSpec>, }
    pub struct ConditionsBody { "spec" spec: Tried<Vec<ConditionSpec>>, }
    pub struct SyncBody { "spec" spec: Tried<Box<SyncSpec>>, }
    pub struct ConnectionBody { "spec" spec: Tried<Box<ConnectionSpec>>, }
    pub struct OriginBody { "spec" spec: Tried<Box<OriginSpec>>, }
    pub struct IdentityBody { "spec" spec: Tried<IdentitySpec>, }
}

tagged! {
    pub enum Body by "kind" {
        /// A table, a file or anything else that should stay healthy.
        "Asset" Asset(AssetBody),
        /// What healthy means.
        "Conditions" Conditions(ConditionsBody),
        /// What repairs an Asset.
        "Sync" Sync(SyncBody),
        /// A database.
        "Connection" Connection(ConnectionBody),
        /// Credentials, as environment variables.
        "Identity" Identity(IdentityBody),
        /// A dbt project, which generates Assets.
        "Origin" Origin(OriginBody),
    }
}

impl Body {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Asset(_) => Kind::Asset,
            Self::Conditions(_) => Kind::Conditions,
            Self::Sync(_) => Kind::Sync,
            Self::Connection(_) => Kind::Connection,
            Self::Identity(_) => Kind::Identity,
            Self::Origin(_) => Kind::Origin,
        }
    }
}

pub fn resource_schema() -> Json {
    titled("Nagi resource", Option::<Document>::schema())
}

pub fn config_schema() -> Json {
    titled("nagi.yaml", Option::<Settings>::schema())
}

fn titled(title: &str, mut schema: Json) -> Json {
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = title.into();
    schema
}
