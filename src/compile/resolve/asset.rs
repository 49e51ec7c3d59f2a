//! One Asset and its `onDrift` entries.

use std::{collections::BTreeMap, sync::Arc};

use super::Resolver;
use crate::{
    compile::{
        diagnostic::Span,
        spec::{AssetSpec, Body, EntrySpec, EnvSpec, MergePosition, Metadata},
        template::{Template, Values},
        values::{At, Several},
    },
    model::{Asset, Command, Condition, Connection, Entry, EnvText, Kind, Name, Period, Repair},
};

pub const SKIP_SYNC: &str = "nagi-skip-sync";

/// The Asset for which a shared resource is being resolved.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub values: Values<'a>,
    pub connection: Option<&'a Arc<Connection>>,
    /// If it names a Connection and has none, that has been reported.
    pub names_connection: bool,
    pub cache_ttl: Option<Period>,
}

impl<'a> Subject<'a> {
    fn of(asset: &'a Asset, user: Span) -> Self {
        let name: &str = &asset.name;
        let model_name = asset.generated.as_ref().map_or(name, |generated| &name[generated.origin.len() + 1..]);
        let values = Values { name, model_name, table: asset.table.as_deref().unwrap_or(name), with: None, user };
        Self { values, connection: asset.connection.as_ref(), names_connection: false, cache_ttl: None }
    }

    fn using(self, name: &At<Name>, with: &'a BTreeMap<String, String>) -> Self {
        Self { values: Values { with: Some(with), user: name.span, ..self.values }, ..self }
    }
}

/// An entry with its conditions, before it has its place among the Asset's.
type Draft = (Entry, Vec<Condition>);

impl Resolver<'_> {
    /// Lays the spec over what an Origin has generated under this name, if anything.
    /// Leaves out whatever is broken, so that the graph can still be checked.
    pub(super) fn asset(&mut self, metadata: &Metadata, spec: Option<&AssetSpec>, generated: Option<Asset>) -> Asset {
        let name = &metadata.name;
        let mut asset = generated.unwrap_or_else(|| Asset::new(name.value.clone()));
        asset.labels.extend(metadata.labels.clone().unwrap_or_default());
        asset.annotations.extend(metadata.annotations.clone().unwrap_or_default());
        let Some(spec) = spec else { return asset };
        asset.upstreams.extend(spec.upstreams.iter().flatten().filter_map(|upstream| self.upstream(upstream)));
        asset.upstreams.sort_unstable();
        asset.upstreams.dedup();
        asset.upstreams.shrink_to_fit();
        asset.auto_sync = spec.auto_sync.unwrap_or(asset.auto_sync);
        asset.min_sync_interval = spec.min_sync_interval;
        asset.connection = spec.connection.as_ref().and_then(|name| self.connection(name)).or(asset.connection);
        if spec.table.is_some() || (asset.connection.is_some() && asset.table.is_none()) {
            let (written, span) = spec.table.as_ref().map_or((&*name.value, name.span), |table| (table, table.span));
            let quoted =
                asset.connection.as_ref().map_or(Ok(written.to_owned()), |to| to.database.dialect().table(written));
            asset.table = Some(quoted.unwrap_or_else(|error| {
                let problem = self.problems.at(span, format!("this cannot be a table's name: {error}"));
                problem.hint("set `table` to a name such as `orders` or `mart.orders`");
                "unknown".to_owned()
            }));
        }

        let is_unread = self.unread_origins.iter().any(|prefix| name.starts_with(prefix));
        let names_connection = spec.connection.is_some() || is_unread;
        let subject =
            Subject { names_connection, cache_ttl: spec.evaluate_cache_ttl, ..Subject::of(&asset, name.span) };
        let [before, after] = [MergePosition::BeforeOrigin, MergePosition::AfterOrigin].map(|position| {
            let entries = spec
                .on_drift
                .iter()
                .flatten()
                .filter(|it| it.merge_position.unwrap_or(MergePosition::BeforeOrigin) == position);
            entries.filter_map(|entry| self.entry(&asset, entry, subject)).collect::<Vec<Draft>>()
        });
        let version = spec.version.as_ref().and_then(|version| self.version(version, &subject)).map(Box::new);
        asset.version = version.or(asset.version);
        asset.generated.iter_mut().for_each(|generated| generated.entry = before.len());
        let own = asset.on_drift.pop().map(|entry| (entry, std::mem::take(&mut asset.conditions)));
        asset.on_drift.reserve_exact(before.len() + after.len() + usize::from(own.is_some()));
        for (entry, conditions) in before.into_iter().chain(own).chain(after) {
            let first = asset.conditions.len();
            asset.conditions.reserve_exact(conditions.len());
            asset.conditions.extend(conditions);
            asset.on_drift.push(Entry { range: first..asset.conditions.len(), ..entry });
        }
        asset
    }

    fn entry(&mut self, asset: &Asset, spec: &EntrySpec, subject: Subject) -> Option<Draft> {
        let with = self.with(spec.with.as_ref(), &subject);
        let sync = spec.sync.as_ref().and_then(|used| self.named_sync(asset, used, subject.using(used, &with)));
        let used = spec.conditions.0.as_ref()?;
        let (name, Body::Conditions(body)) = self.follow(Kind::Conditions, used)? else { return None };
        let conditions =
            body.spec.0.iter().flatten().filter_map(|spec| self.condition(spec, &subject.using(used, &with))).collect();
        Some((Entry { conditions: name.clone(), range: 0..0, sync }, conditions))
    }

    /// For an Origin's `defaultSync`.
    pub(super) fn sync_for(
        &mut self,
        asset: &Asset,
        used: &At<Name>,
        with: Option<&BTreeMap<String, Template>>,
    ) -> Option<Repair> {
        let subject = Subject::of(asset, used.span);
        let with = self.with(with, &subject);
        self.named_sync(asset, used, subject.using(used, &with))
    }

    fn with(&mut self, given: Option<&BTreeMap<String, Template>>, subject: &Subject) -> BTreeMap<String, String> {
        given
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.clone(), self.fill(value, subject).unwrap_or_default()))
            .collect()
    }

    fn named_sync(&mut self, asset: &Asset, used: &At<Name>, subject: Subject) -> Option<Repair> {
        let generated =
            asset.on_drift.first().and_then(|entry| entry.sync.as_ref()).filter(|sync| sync.name == used.value);
        if &*used.value == SKIP_SYNC || generated.is_some() {
            return generated.cloned();
        }
        let (name, Body::Sync(body)) = self.follow(Kind::Sync, used)? else { return None };
        self.sync(name, body.spec.0.as_ref()?, &subject)
    }

    pub(super) fn fill(&mut self, template: &Template, subject: &Subject) -> Option<String> {
        template.fill(&subject.values, self.problems).map(String::from)
    }

    pub(super) fn command(
        &mut self,
        Several(args): &Several<Template>,
        own_env: Option<&EnvSpec>,
        identity: Option<&At<Name>>,
        subject: &Subject,
    ) -> Command {
        let env = self.env(own_env, identity, subject);
        Command {
            args: args.iter().map(|arg| arg.fill(&subject.values, self.problems).unwrap_or_default()).collect(),
            env,
        }
    }

    pub(super) fn env(
        &mut self,
        own: Option<&EnvSpec>,
        identity: Option<&At<Name>>,
        subject: &Subject,
    ) -> crate::model::Env {
        let mut env = self.identity(identity);
        for (name, value) in own.into_iter().flatten() {
            env.extend(self.fill(value, subject).map(|value| (name.0.clone(), EnvText::new(value))));
        }
        env
    }

    /// The Asset's Connection, which the thing at `span` needs.
    pub(super) fn needed_connection<'s>(&mut self, span: Span, subject: &Subject<'s>) -> Option<&'s Arc<Connection>> {
        if subject.connection.is_none() && !subject.names_connection {
            let message = format!("the Asset `{}` has no `connection`", subject.values.name);
            let problem = self.problems.at(subject.values.user, message);
            problem.see(span, "this needs one").hint("add `connection: NAME` to the Asset's spec");
        }
        subject.connection
    }
}
