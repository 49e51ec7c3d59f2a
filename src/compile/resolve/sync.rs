//! Syncs and their steps.

use std::sync::Arc;

use super::{
    Resolver,
    asset::{SKIP_SYNC, Subject},
};
use crate::{
    compile::{
        source::read_text,
        spec::{ActionSpec, SqlStepSpec, StepSpec, SyncSpec},
        template::Template,
        values::At,
    },
    model::{Action, Name, Repair, Stage, Step},
};

fn steps(spec: &SyncSpec) -> impl Iterator<Item = (Stage, &At<StepSpec>)> {
    let stages = Stage::ALL.into_iter().zip([&spec.pre, &spec.run.0, &spec.post]);
    stages.filter_map(|(stage, step)| Some((stage, step.as_ref()?)))
}

impl Resolver<'_> {
    /// Finds the errors that do not depend on an Asset, so that unused Syncs are checked too.
    pub(super) fn check_sync(&mut self, name: &At<Name>, spec: &SyncSpec) {
        if &*name.value == SKIP_SYNC {
            self.problems.at(name.span, format!("`{SKIP_SYNC}` means no sync")).hint("give this Sync another name");
        }
        self.identity(spec.identity.as_ref());
        if let Some(pool) = spec.pool.as_ref().filter(|pool| !self.config.pools.contains_key(&pool.value)) {
            let known = self.config.pools.keys().map(|name| &**name);
            let problem =
                self.problems.unknown(pool.span, format!("there is no pool named `{}`", pool.value), pool, known);
            problem.hint(format!("give its size in nagi.yaml, as in `pools: {{{}: 2}}`", pool.value));
        }
        for (_, step) in steps(spec) {
            match &step.action {
                ActionSpec::Command(command) => _ = self.identity(command.identity.as_ref()),
                ActionSpec::Job(_) => {}
                ActionSpec::Sql(SqlStepSpec { query, file, connection }) => {
                    connection.iter().for_each(|name| _ = self.connection(name));
                    if query.is_some() == file.is_some() {
                        self.problems.at(step.span, "a SQL step has a `query` or a `file`").hint("give exactly one");
                    }
                }
            }
        }
    }

    pub(super) fn sync(&mut self, name: &Name, spec: &SyncSpec, subject: &Subject) -> Option<Repair> {
        let timeout = spec.timeout.map(|timeout| timeout.0);
        let mut resolved = Vec::with_capacity(steps(spec).count());
        for (stage, step) in steps(spec) {
            let (action, of_connection) = match &step.action {
                ActionSpec::Command(command) => {
                    let identity = command.identity.as_ref().or(spec.identity.as_ref());
                    (Action::Command(self.command(&command.args, command.env.as_ref(), identity, subject)), None)
                }
                ActionSpec::Job(job) => {
                    let Some(job) = self.job(job, spec.identity.as_ref(), subject) else { continue };
                    (Action::KubernetesJob(Box::new(job)), None)
                }
                ActionSpec::Sql(sql) => {
                    let connection = match &sql.connection {
                        Some(name) => self.connection(name),
                        None => self.needed_connection(step.span, subject).cloned(),
                    };
                    let Some((query, connection)) = self.statements(sql, subject).zip(connection) else { continue };
                    let timeout = connection.timeout;
                    (Action::Sql { query, connection }, timeout)
                }
            };
            let timeout = step.timeout.map(|own| own.0).or(timeout).or(of_connection);
            resolved.push(Step { stage, action, timeout: timeout.unwrap_or(self.config.default_timeout) });
        }
        Some(Repair {
            name: name.clone(),
            steps: resolved,
            timeout,
            pool: spec.pool.as_ref().map(|pool| pool.value.clone()),
        })
    }

    fn statements(&mut self, spec: &SqlStepSpec, subject: &Subject) -> Option<String> {
        let Some(file) = &spec.file else { return self.fill(spec.query.as_ref()?, subject) };
        let written = self.fill(file, subject)?;
        let problems = &mut *self.problems;
        let template = self.included.entry(self.dir.join(&written)).or_insert_with_key(|path| match read_text(path) {
            Ok(text) => Some(Arc::new(Template::new(text, file.span, problems))),
            Err(error) => {
                let problem = problems.at(file.span, format!("cannot read {written}: {error}"));
                problem.hint("paths start at the project folder");
                None
            }
        });
        let template = template.clone()?;
        self.fill(&template, subject)
    }
}
