//! One evaluation and one sync. The daemon and every command run this same code.

pub mod dbt;
mod evaluation;
mod export;
mod files;
mod freshness;
mod kubernetes;
mod sync;
pub mod timestamp;
mod version;

use std::{path::PathBuf, sync::Arc};

pub use export::{ExportError, ExportJob};
pub use sync::SyncJob;

use crate::{
    model::{Asset, Command, Project},
    process::Launch,
    warehouse::{Handle, Warehouses},
};

/// What all work in a project shares.
pub struct Workshop {
    dir: PathBuf,
    pub warehouses: Warehouses,
    digests: Arc<files::Digests>,
    dbt_tests: dbt::TestRuns,
    pub cluster: kubernetes::Cluster,
}

impl Workshop {
    pub fn new(Project { dir: project_dir, config, .. }: &Project) -> Self {
        let home = config.bucket.as_ref().map_or_else(|| config.state_dir.display().to_string(), ToString::to_string);
        Self {
            dir: project_dir.to_owned(),
            warehouses: Warehouses::new(project_dir),
            digests: Arc::default(),
            dbt_tests: Default::default(),
            cluster: kubernetes::Cluster::new(home),
        }
    }

    fn warehouse_of(&self, asset: &Asset) -> Arc<Handle> {
        self.warehouses
            .handle(asset.connection.as_ref().expect("compile gives a Connection to each Asset that queries"))
    }

    fn launch<'a>(&'a self, command: &'a Command) -> Launch<'a> {
        Launch { command, dir: &self.dir, variables: &[] }
    }
}
