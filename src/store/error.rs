//! Why the state cannot be used.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("the state in {place} is damaged at {part}: {problem}")]
    Damaged { place: String, part: String, problem: String },
    #[error("the state in {place} has format {found}, and this Nagi reads up to format {known}")]
    Newer { place: String, found: u32, known: u32 },
    #[error("cannot use {path}: {error}")]
    Io { path: PathBuf, error: io::Error },
    /// Trying again may help.
    #[error("cannot reach {bucket}: {problem}")]
    Unreachable { bucket: String, problem: String },
    #[error("cannot use {bucket}: {problem}")]
    Unfit { bucket: String, problem: String },
}
