//! Starts a program with only the environment that it was declared to have.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    io,
    path::Path,
    process::Stdio,
};

use tokio_util::sync::CancellationToken;

use super::{Ending, GaveUp, budget, group::Group};
use crate::model::Command;

const INHERITED: [&str; 9] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"];

pub fn host_variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

pub struct Launch<'a> {
    pub command: &'a Command,
    pub dir: &'a Path,
    /// Set last, over the command's own.
    pub variables: &'a [(&'a str, String)],
}

impl Launch<'_> {
    /// `streams` gives stdin, stdout and stderr. Waits while descriptors or processes are short.
    pub async fn spawn(
        &self,
        cancel: &CancellationToken,
        mut streams: impl FnMut() -> io::Result<[Stdio; 3]>,
    ) -> Result<Group, Ending> {
        loop {
            let mut command = self.prepare().map_err(Ending::CouldNotRun)?;
            let spawned = streams().and_then(|[input, out, err]| command.stdin(input).stdout(out).stderr(err).spawn());
            match spawned {
                Ok(child) => return Ok(Group::led_by(child)),
                Err(error) if budget::is_exhaustion(&error) => {
                    let pause = cancel.run_until_cancelled(tokio::time::sleep(budget::RETRY_PAUSE));
                    pause.await.ok_or(Ending::GaveUp(GaveUp::Cancelled))?;
                }
                Err(error) => return Err(Ending::CouldNotRun(error.to_string())),
            }
        }
    }

    fn prepare(&self) -> Result<tokio::process::Command, String> {
        let mut variables: BTreeMap<&str, OsString> =
            INHERITED.into_iter().filter_map(|name| Some((name, env::var_os(name)?))).collect();
        for (name, value) in &self.command.env {
            variables.insert(name, value.expand(host_variable).map_err(|unset| unset.to_string())?.into());
        }
        variables.extend(self.variables.iter().map(|(name, value)| (*name, value.into())));

        // Given a bare name and an environment of its own, std forks, which is several times slower
        // than the posix_spawn that it uses for a path.
        let name = self.command.args.program();
        let program = if name.contains('/') {
            self.dir.join(name)
        } else {
            let folders = variables.get("PATH").map_or(OsStr::new("/usr/local/bin:/usr/bin:/bin"), OsString::as_os_str);
            let folders = env::join_paths(env::split_paths(folders).map(|folder| self.dir.join(folder)));
            which::which_in(name, folders.ok(), self.dir).map_err(|_| "it is not on PATH")?
        };
        let mut command = tokio::process::Command::new(program);
        command
            .args(self.command.args.iter().skip(1))
            .current_dir(self.dir)
            .env_clear()
            .envs(variables)
            .process_group(0);
        Ok(command)
    }
}
