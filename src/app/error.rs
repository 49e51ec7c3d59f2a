//! Why a use case failed, in a form that can cross the control socket.

use serde::{Deserialize, Serialize};

use crate::{
    compile::Diagnostics,
    daemon::Gone,
    model::{NoSuchAsset, SelectorError},
    store::{StateError, history::HistoryError},
};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error(transparent)]
    Project(#[from] Diagnostics),
    #[error("the daemon runs other definitions of these Assets than the files now hold")]
    Outdated,
    #[error("{message}")]
    Failed { message: String, hint: Option<String> },
}

impl Error {
    pub fn new(message: impl ToString) -> Self {
        Self::Failed { message: message.to_string(), hint: None }
    }

    pub fn with_hint(message: impl ToString, hint: impl Into<String>) -> Self {
        Self::Failed { message: message.to_string(), hint: Some(hint.into()) }
    }

    pub fn hint(&self) -> Option<&str> {
        match self {
            Self::Project(_) => None,
            Self::Outdated => Some("run `nagi serve reload` first"),
            Self::Failed { hint, .. } => hint.as_deref(),
        }
    }
}

impl From<NoSuchAsset> for Error {
    fn from(error: NoSuchAsset) -> Self {
        let likely = error.likely.as_ref().map(|likely| format!("did you mean `{likely}`?"));
        Self::with_hint(error, likely.unwrap_or_else(|| "`nagi ls` lists them".to_owned()))
    }
}

impl From<SelectorError> for Error {
    fn from(error: SelectorError) -> Self {
        match error {
            SelectorError::NoSuchAsset(error) => error.into(),
            SelectorError::Malformed(_) => {
                Self::with_hint(error, "selectors are like `name`, `stg_*`, `+name`, `name+2` or `label:team=finance`")
            }
            SelectorError::Empty(_) | SelectorError::AllExcluded => {
                Self::with_hint(error, "`nagi ls` lists the Assets")
            }
        }
    }
}

impl From<StateError> for Error {
    fn from(error: StateError) -> Self {
        let hint = match error {
            StateError::Damaged { .. } => {
                "it was left untouched. Restore it from a backup, or move it away to start afresh, which forgets halts and owed syncs"
            }
            StateError::Newer { .. } => "it was left untouched. Use the newer Nagi that wrote it",
            StateError::Unreachable { .. } | StateError::Unfit { .. } => {
                "check `backend` in nagi.yaml, and the credentials in the environment"
            }
            StateError::Io { .. } => "check `stateDir` in nagi.yaml, and the folder's permissions",
        };
        Self::with_hint(error, hint)
    }
}

impl From<HistoryError> for Error {
    fn from(error: HistoryError) -> Self {
        Self::with_hint(
            error,
            "moving history.db out of the state folder starts a new history; the state is not affected",
        )
    }
}

impl From<Gone> for Error {
    fn from(error: Gone) -> Self {
        match error {
            Gone::Outdated => Self::Outdated,
            error => Self::new(error),
        }
    }
}
