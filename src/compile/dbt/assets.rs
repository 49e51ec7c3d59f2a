//! Makes Assets of a digest.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use petgraph::{algo::toposort, graph::DiGraph};

use super::{
    Digest, Relation,
    digest::{SourceFreshness, Test},
};
use crate::model::{
    Action, AgeSource, Asset, Check, Condition, Connection, DbtNode, DbtProject, DbtTest, Entry, Generated, Name,
    Period, Repair, Severity, Stage, Step, Version, VersionSource, Zone,
    sql::{Dialect, ReadOnlyQuery},
};

pub struct Mapping<'a> {
    pub project: &'a Arc<DbtProject>,
    /// `None` if only dbt can reach the database.
    pub connection: Option<&'a Arc<Connection>>,
    pub interval: Period,
    pub default_timeout: Period,
    pub auto_sync: bool,
}

impl Mapping<'_> {
    pub fn sync_name(origin: &Name) -> Result<Name, String> {
        format!("{origin}-dbt-run").parse().map_err(|error| format!("{error}"))
    }

    /// One for each relation, in their order.
    pub fn assets(&self, digest: &Digest) -> Result<Vec<Asset>, String> {
        let origin = &self.project.origin;
        let name = |relation: &Relation| {
            let allowed = |c: char| c.is_alphanumeric() || matches!(c, '.' | '-' | '_');
            format!("{origin}.{}", relation.name.replace(|c| !allowed(c), "_"))
                .parse::<Name>()
                .map_err(|error| error.to_string())
        };
        let names: Vec<Name> = digest.relations.iter().map(name).collect::<Result<_, _>>()?;
        let mut children = vec![0; names.len()];
        digest.relations.iter().flat_map(|relation| &relation.reads).for_each(|&read| children[read] += 1);

        let sync_name = Self::sync_name(origin)?;
        let assets = digest.relations.iter().enumerate().map(|(at, relation)| {
            let upstreams: Vec<Name> =
                relation.reads.iter().map(|&read| names[read].clone()).collect::<BTreeSet<_>>().into_iter().collect();
            let node = self.node(&relation.unique_id, &relation.selector, children[at]);
            let step = Step { stage: Stage::Run, action: Action::Dbt(node), timeout: self.default_timeout };
            let sync = relation.definition.as_ref().map(|_| Repair {
                name: sync_name.clone(),
                steps: vec![step],
                timeout: None,
                pool: None,
            });
            let generated = Generated {
                origin: origin.clone(),
                entry: 0,
                ordered_after: upstreams.clone(),
                definition: relation.definition.clone(),
                unverifiable: self.connection.is_none(),
                read_by_tests_of: Vec::new(),
            };
            let mut asset = Asset {
                labels: relation.tags.iter().map(|tag| (format!("dbt/{tag}"), String::new())).collect(),
                upstreams,
                connection: self.connection.cloned(),
                table: Some(relation.table.clone()),
                on_drift: vec![Entry { conditions: origin.clone(), range: 0..0, sync }],
                auto_sync: self.auto_sync,
                generated: Some(Box::new(generated)),
                ..Asset::new(names[at].clone())
            };
            self.add_polls(&mut asset, relation);
            asset
        });
        let mut assets: Vec<Asset> = assets.collect();
        let depths = depths(digest);
        digest.tests.iter().for_each(|test| self.attach(test, digest, &depths, &mut assets));
        assets.iter_mut().for_each(|asset| asset.on_drift[0].range = 0..asset.conditions.len());
        for generated in assets.iter_mut().flat_map(|asset| &mut asset.generated) {
            generated.read_by_tests_of.sort_unstable();
            generated.read_by_tests_of.dedup();
        }
        Ok(assets)
    }

    fn node(&self, unique_id: &str, selector: &str, children: usize) -> Box<DbtNode> {
        Box::new(DbtNode {
            project: self.project.clone(),
            unique_id: unique_id.to_owned(),
            selector: selector.to_owned(),
            children,
        })
    }

    fn condition(&self, name: &str, check: Check, interval: Option<Period>, warns_only: bool) -> Condition {
        let of_connection =
            self.connection.filter(|_| !matches!(check, Check::DbtTest(_))).and_then(|connection| connection.timeout);
        Condition {
            name: name.into(),
            check,
            interval,
            check_at: None,
            timeout: of_connection.unwrap_or(self.default_timeout),
            evaluate_cache_ttl: None,
            // dbt takes a load time without a zone for UTC.
            timezone: Zone::UTC,
            severity: if warns_only { Severity::Warn } else { Severity::Error },
        }
    }

    fn add_polls(&self, asset: &mut Asset, relation: &Relation) {
        let Some(connection) = self.connection else { return };
        let dialect = connection.database.dialect();
        let Some(SourceFreshness { rows, warn_seconds, error_seconds }) = &relation.freshness else {
            let query = ReadOnlyQuery::generated(format!("select count(*) = 0 from {} where 1 = 0", relation.table));
            return asset.conditions.push(self.condition("exists", Check::Sql { query }, Some(self.interval), false));
        };
        let newest = rows
            .as_ref()
            .map(|rows| ReadOnlyQuery::new(&format!("select max(loaded_at) from {rows} as nagi_rows"), dialect));
        let source = match (rows, newest) {
            (Some(rows), Some(Ok(query))) if !rows.contains("{{") => {
                let timeout = connection.timeout.unwrap_or(self.default_timeout);
                asset.version = Some(Box::new(Version {
                    source: VersionSource::Sql { query },
                    interval: Some(self.interval),
                    timeout,
                    checked: true,
                }));
                AgeSource::Rows(rows.clone())
            }
            (None, _) if dialect == Dialect::BigQuery => AgeSource::Metadata,
            _ if warn_seconds.or(*error_seconds).is_none() => return,
            _ => {
                return tracing::warn!(asset = %asset.name, "its freshness is not checked: it needs a `loaded_at_field`, or a query without Jinja");
            }
        };
        for (name, seconds, warns_only) in
            [("freshness", error_seconds, false), ("freshness-warning", warn_seconds, true)]
        {
            let check =
                seconds.map(|seconds| Check::Freshness { max_age: Period::seconds(seconds), source: source.clone() });
            asset.conditions.extend(check.map(|check| self.condition(name, check, Some(self.interval), warns_only)));
        }
    }

    /// A test goes on the Asset that is built last of those that it reads, so that it cannot block what it needs.
    fn attach(&self, test: &Test, digest: &Digest, depths: &[usize], assets: &mut [Asset]) {
        let above = ancestors(digest, depths, &test.reads);
        let lowest: Vec<usize> = test.reads.iter().copied().filter(|read| !above.contains(read)).collect();
        let is_built = |at: &usize| digest.relations[*at].definition.is_some();
        let Some(home) = lowest.iter().copied().max_by_key(|at| (test.attached == Some(*at), is_built(at))) else {
            return tracing::warn!("the dbt test {} reads no model or source, so no Asset runs it", test.name);
        };
        let query = self
            .connection
            .zip(test.query.as_ref())
            .and_then(|(connection, query)| ReadOnlyQuery::new(query, connection.database.dialect()).ok());
        let check = match query {
            Some(query) => Check::Test(DbtTest { query, reads_beside: lowest.len() > 1 }),
            None => Check::DbtTest(self.node(&test.unique_id, &test.selector, 0)),
        };
        assets[home].conditions.push(self.condition(&test.name, check, None, test.warns_only));
        let name = assets[home].name.clone();
        for beside in lowest.into_iter().filter(|&other| other != home) {
            assets[beside].generated.iter_mut().for_each(|it| it.read_by_tests_of.push(name.clone()));
        }
    }
}

/// The length of the longest path down to each relation.
fn depths(digest: &Digest) -> Vec<usize> {
    let edges =
        digest.relations.iter().zip(0_u32..).flat_map(|(it, at)| it.reads.iter().map(move |&read| (read as u32, at)));
    let mut depths = vec![0; digest.relations.len()];
    for at in toposort(&DiGraph::<(), ()>::from_edges(edges), None).into_iter().flatten().map(|node| node.index()) {
        depths[at] = digest.relations[at].reads.iter().map(|&read| depths[read] + 1).max().unwrap_or_default();
    }
    depths
}

/// Only as far up as the highest of them, since the question is which of them lie above others.
fn ancestors(digest: &Digest, depths: &[usize], of: &[usize]) -> BTreeSet<usize> {
    let highest = of.iter().map(|&at| depths[at]).min().unwrap_or_default();
    let (mut found, mut pending) = (BTreeSet::new(), of.to_vec());
    while let Some(next) = pending.pop() {
        pending
            .extend(digest.relations[next].reads.iter().filter(|&&read| depths[read] >= highest && found.insert(read)));
    }
    found
}

/// A source that is another Origin's relation, or a seed of its own, lies below that Asset.
pub fn link_sources(assets: &mut [Asset]) {
    let relation = |asset: &Asset| asset.table.as_deref().unwrap_or_default().replace(['"', '`'], "").to_lowercase();
    let built = assets.iter().filter(|asset| asset.definition().is_some());
    let mut builders: HashMap<String, Vec<(Name, Option<Name>, bool)>> = HashMap::new();
    for asset in built {
        let origin = asset.generated.as_ref().map(|it| it.origin.clone());
        builders.entry(relation(asset)).or_default().push((asset.name.clone(), origin, asset.upstreams.is_empty()));
    }
    for source in assets.iter_mut().filter(|asset| asset.definition().is_none()) {
        let own = source.generated.as_ref().map(|it| &it.origin);
        // A model that reads its own table as a source must not become a cycle.
        let above = builders
            .get(&relation(source))
            .into_iter()
            .flatten()
            .filter(|(_, origin, is_root)| origin.as_ref() != own || *is_root);
        source.upstreams = above.map(|(name, ..)| name.clone()).collect();
        source.upstreams.sort_unstable();
        // Its builder says when it changes, and a load time may stay the same through a rebuild.
        source.version.take_if(|_| !source.upstreams.is_empty());
    }
}
