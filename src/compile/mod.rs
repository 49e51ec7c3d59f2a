//! Files to a project, or to diagnostics.
//!
//! Each stage carries on past an error with whatever is still sound, so that one run finds them all.

#[macro_use]
mod decode;
mod dbt;
mod diagnostic;
mod documents;
mod resolve;
mod source;
mod spec;
mod target;
mod template;
mod values;
mod yaml;

use std::path::{Path, PathBuf};

pub use dbt::DbtFiles;
pub use diagnostic::{Diagnostic, Diagnostics, Excerpt};
pub use source::is_resource_file;
pub use spec::{config_schema, resource_schema};
pub use target::write_target;

use self::{diagnostic::Problems, source::Sources};
use crate::model::{Config, Project};

pub const CONFIG_FILE: &str = "nagi.yaml";

/// A project's `nagi.yaml`, read but with its errors held back for [`Self::compile`].
pub struct Compilation {
    dir: PathBuf,
    pub config: Config,
    export: Option<spec::ExportSpec>,
    sources: Sources,
    problems: Problems,
}

impl Compilation {
    /// `dir` is absolute.
    pub fn begin(dir: &Path) -> Self {
        let (mut sources, mut problems) = (Sources::default(), Problems::default());
        let (mut config, export) = documents::read_config(dir, &mut sources, &mut problems);
        config.resources_dir = dir.join(&config.resources_dir);
        config.state_dir = dir.join(&config.state_dir);
        Self { dir: dir.to_owned(), config, export, sources, problems }
    }

    /// Whether `config` is all that the file says.
    pub fn config_is_sound(&self) -> bool {
        self.problems.is_empty()
    }

    pub fn compile(self) -> Result<Project, Diagnostics> {
        let Self { dir, config, export, mut sources, mut problems } = self;
        let began = std::time::SystemTime::now();
        let documents = documents::read_resources(&dir, &config.resources_dir, &mut sources, &mut problems);
        if problems.is_overflowing() {
            return Err(problems.locate(&sources));
        }
        match resolve::project(dir, config, export, &documents, &mut problems) {
            Some(mut project) if problems.is_empty() => {
                project.compiled_at = began;
                Ok(project)
            }
            _ => Err(problems.locate(&sources)),
        }
    }
}
