//! Subprocesses: each in its own process group, with a clean environment and a deadline.

pub mod budget;
mod check;
pub mod dbt;
mod group;
mod launch;
mod step;
mod tenure;

use std::{os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

pub use check::run_captured;
pub use group::{Group, ProcessMark, end_group, uptime};
pub use launch::{Launch, host_variable};
pub use step::run_logged;
pub use tenure::Tenure;
use tokio_util::sync::CancellationToken;

/// When to give a piece of work up. Its time starts once it has stopped waiting for resources.
#[derive(Clone, Copy)]
pub struct Bounds<'a> {
    pub timeout: Duration,
    pub cancel: &'a CancellationToken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GaveUp {
    TimedOut,
    Cancelled,
}

impl Bounds<'_> {
    pub async fn limit<T>(&self, work: impl Future<Output = T>) -> Result<T, GaveUp> {
        match self.cancel.run_until_cancelled(tokio::time::timeout(self.timeout, work)).await {
            Some(Ok(done)) => Ok(done),
            Some(Err(_)) => Err(GaveUp::TimedOut),
            None => Err(GaveUp::Cancelled),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    GaveUp(GaveUp),
    CouldNotRun(String),
}

impl From<std::io::Result<ExitStatus>> for Ending {
    fn from(waited: std::io::Result<ExitStatus>) -> Self {
        match waited {
            Ok(status) => {
                status.code().map_or_else(|| Self::Signalled(status.signal().unwrap_or_default()), Self::Exited)
            }
            Err(error) => Self::CouldNotRun(error.to_string()),
        }
    }
}

impl Ending {
    /// What happened to `program`, with the end of what it printed.
    pub fn describe(&self, program: &str, timeout: Duration, output: &[u8]) -> String {
        let what = match self {
            Self::Exited(code) => format!("`{program}` exited with {code}"),
            Self::Signalled(signal) => format!("`{program}` was killed by signal {signal}"),
            Self::GaveUp(GaveUp::TimedOut) => format!("`{program}` timed out after {}", crate::model::roughly(timeout)),
            Self::GaveUp(GaveUp::Cancelled) => format!("`{program}` was stopped"),
            Self::CouldNotRun(reason) => format!("`{program}` cannot start: {reason}"),
        };
        match crate::model::text::last_words(output) {
            words if words.is_empty() => what,
            words => format!("{what}: {words}"),
        }
    }
}
