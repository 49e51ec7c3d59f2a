//! Conditions and versions.

use std::collections::HashMap;

use super::{Resolver, asset::Subject};
use crate::{
    compile::{
        spec::{CheckSpec, ConditionSpec, FreshnessSpec, RunSpec, VersionSourceSpec, VersionSpec},
        template::Template,
        values::Interval,
    },
    model::{
        AgeSource, Check, Command, Condition, Period, Severity, Version, VersionSource,
        sql::{Dialect, ReadOnlyQuery},
    },
};

impl Resolver<'_> {
    /// Finds the errors that do not depend on an Asset, so that unused Conditions are checked too.
    pub(super) fn check_conditions(&mut self, specs: &[ConditionSpec]) {
        let mut seen = HashMap::new();
        for ConditionSpec { name, interval, check, .. } in specs {
            if let Some(first) = seen.insert(&name.0, name.span) {
                let problem = self.problems.at(name.span, format!("two conditions here are named `{}`", name.0));
                problem.see(first, "the other one").hint("give each its own name");
            }
            match check {
                CheckSpec::Command(spec) => _ = self.identity(spec.identity.as_ref()),
                CheckSpec::Freshness(FreshnessSpec { column: Some(_), path: Some(path), .. }) => {
                    self.problems.at(path.span, "Freshness reads a `column` or a `path`, not both").hint("remove one");
                }
                CheckSpec::Freshness(_) | CheckSpec::Sql(_) => {}
            }
            if matches!(check, CheckSpec::Freshness(_)) && interval.is_none() {
                let problem = self.problems.at(name.span, "`interval` is missing");
                problem.hint("data grows old by itself, so Freshness must be polled: add `interval: 1h`, say");
            }
        }
    }

    pub(super) fn condition(&mut self, spec: &ConditionSpec, subject: &Subject) -> Option<Condition> {
        let (check, queries) = match &spec.check {
            CheckSpec::Command(run) => (Check::Command(self.run(run, subject)), false),
            CheckSpec::Sql(sql) => (Check::Sql { query: self.read_only(&sql.query, subject)? }, true),
            CheckSpec::Freshness(freshness) => {
                let source = self.age_source(spec, freshness, subject)?;
                (Check::Freshness { max_age: freshness.max_age.0, source }, freshness.path.is_none())
            }
        };
        Some(Condition {
            name: spec.name.0.clone(),
            check,
            interval: spec.interval.as_ref().and_then(|tried| tried.0).map(|interval| interval.0),
            check_at: spec.check_at.clone(),
            timeout: self.check_timeout(spec.timeout, queries, subject),
            evaluate_cache_ttl: spec.evaluate_cache_ttl.or(subject.cache_ttl),
            timezone: spec.timezone.as_ref().unwrap_or(&self.config.timezone).clone(),
            severity: spec.severity.unwrap_or(Severity::Error),
        })
    }

    fn age_source(&mut self, condition: &ConditionSpec, spec: &FreshnessSpec, subject: &Subject) -> Option<AgeSource> {
        if let Some(path) = &spec.path {
            return self.glob(path, subject).map(AgeSource::Path);
        }
        let dialect = self.needed_connection(condition.name.span, subject)?.database.dialect();
        let Some(column) = &spec.column else {
            if dialect == Dialect::BigQuery {
                return Some(AgeSource::Metadata);
            }
            let problem =
                self.problems.at(condition.name.span, "this Freshness condition needs a `column` or a `path`");
            problem.hint("this database does not record when a table's data last changed");
            return None;
        };
        let quoted = dialect.column(&self.fill(column, subject)?);
        quoted.map(AgeSource::Column).map_err(|error| _ = self.problems.at(column.span, error)).ok()
    }

    pub(super) fn version(&mut self, spec: &VersionSpec, subject: &Subject) -> Option<Version> {
        let source = match &spec.source {
            VersionSourceSpec::Sql(sql) => VersionSource::Sql { query: self.read_only(&sql.query, subject)? },
            VersionSourceSpec::Command(run) => VersionSource::Command(self.run(run, subject)),
            VersionSourceSpec::Files(files) => VersionSource::Files {
                paths: files.paths.0.iter().filter_map(|path| self.glob(path, subject)).collect(),
            },
        };
        let timeout = self.check_timeout(spec.timeout, matches!(source, VersionSource::Sql { .. }), subject);
        Some(Version { source, interval: spec.interval.map(|interval| interval.0), timeout, checked: false })
    }

    fn run(&mut self, spec: &RunSpec, subject: &Subject) -> Command {
        self.command(&spec.run, spec.env.as_ref(), spec.identity.as_ref(), subject)
    }

    fn check_timeout(&self, own: Option<Interval>, queries: bool, subject: &Subject) -> Period {
        let of_connection = subject.connection.filter(|_| queries).and_then(|connection| connection.timeout);
        own.map(|timeout| timeout.0).or(of_connection).unwrap_or(self.config.default_timeout)
    }

    fn read_only(&mut self, query: &Template, subject: &Subject) -> Option<ReadOnlyQuery> {
        let text = self.fill(query, subject)?;
        let dialect = self.needed_connection(query.span, subject)?.database.dialect();
        let hint = "a check is one SELECT; statements that write belong in a Sync's SQL step";
        ReadOnlyQuery::new(&text, dialect).map_err(|error| _ = self.problems.at(query.span, error).hint(hint)).ok()
    }

    fn glob(&mut self, path: &Template, subject: &Subject) -> Option<String> {
        let pattern = self.fill(path, subject)?;
        if pattern.split('{').skip(1).any(|inside| inside.split('}').next().is_some_and(|inside| inside.contains(',')))
        {
            let problem = self.problems.at(path.span, "a glob has no `{a,b}`");
            problem.hint("list each path by itself, or use a class such as `*.[ct]sv`");
        }
        // By itself, `**` would match folders only.
        let pattern = if pattern.ends_with("**") { pattern + "/*" } else { pattern };
        if let Err(error) = glob::Pattern::new(&pattern) {
            let problem = self.problems.at(path.span, format!("`{pattern}` is not a glob: {}", error.msg));
            problem.hint("globs are like `data/*.csv` or `data/**/part-?.parquet`");
        }
        Some(pattern)
    }
}
