//! Joins documents into a project: follows each name, fills each template and builds the graph.

mod asset;
mod check;
mod connection;
mod job;
mod origin;
mod sync;

use std::{
    collections::{BTreeMap, HashMap, HashSet, hash_map::Entry},
    path::PathBuf,
    sync::Arc,
};

use super::{
    dbt::link_sources,
    diagnostic::{Problems, Span},
    documents::Documents,
    spec::{Body, ExportSpec, Metadata, OriginBody, OriginSpec},
    template::Template,
    values::{At, Tried},
};
use crate::model::{Asset, Config, Connection, Cycle, Kind, Name, Project, Resource, text::count};

type Declared<'d> = foldhash::HashMap<(Kind, &'d str), (&'d Metadata, &'d Body)>;

struct Resolver<'d> {
    dir: &'d std::path::Path,
    config: &'d Config,
    declared: &'d Declared<'d>,
    /// Every word of the text that could not be read.
    maybe_declared: HashSet<&'d str>,
    connections: HashMap<Name, Arc<Connection>>,
    /// dbt Connections to a database that Nagi cannot query itself.
    only_for_dbt: HashSet<Name>,
    generated: HashSet<Name>,
    /// What the Assets of each Origin that could not be read would start with.
    unread_origins: Vec<String>,
    watched: Vec<PathBuf>,
    /// The files of SQL steps, or `None` for one that cannot be read.
    included: BTreeMap<PathBuf, Option<Arc<Template>>>,
    problems: &'d mut Problems,
}

pub fn project(
    dir: PathBuf,
    config: Config,
    export: Option<ExportSpec>,
    documents: &Documents,
    problems: &mut Problems,
) -> Option<Project> {
    let mut declared = Declared::with_capacity_and_hasher(documents.sound.len(), Default::default());
    let mut resources = Vec::with_capacity(documents.sound.len());
    let mut origins = Vec::new();
    let mut unique = Vec::with_capacity(documents.sound.len());
    for (file, document) in &documents.sound {
        let Some(metadata) = &document.metadata.0 else { continue };
        let (kind, name) = (document.body.kind(), &metadata.name);
        match declared.entry((kind, name)) {
            Entry::Occupied(first) => {
                let problem = problems.at(name.span, format!("the {kind:?} `{}` is declared twice", name.value));
                problem.see(first.get().0.name.span, "first declared here").hint("rename or remove one of them");
            }
            Entry::Vacant(free) => {
                unique.push(*free.insert((metadata, &document.body)));
                origins.extend((kind == Kind::Origin).then_some((file, name, &document.body)));
                resources.push(Resource { kind, name: name.value.clone(), file: file.clone() });
            }
        }
    }

    let ends_word = |c: char| c.is_whitespace() || "\"',:[]{}".contains(c);
    let mut resolver = Resolver {
        dir: &dir,
        config: &config,
        declared: &declared,
        maybe_declared: documents.unread.iter().flat_map(|text| text.split(ends_word)).collect(),
        connections: HashMap::new(),
        only_for_dbt: HashSet::new(),
        generated: HashSet::new(),
        unread_origins: Vec::new(),
        watched: Vec::new(),
        included: BTreeMap::new(),
        problems,
    };
    for &(metadata, body) in &unique {
        match body {
            Body::Connection(body) => body.spec.0.iter().for_each(|spec| resolver.add_connection(&metadata.name, spec)),
            Body::Conditions(body) => body.spec.0.iter().for_each(|specs| resolver.check_conditions(specs)),
            Body::Sync(body) => body.spec.0.iter().for_each(|spec| resolver.check_sync(&metadata.name, spec)),
            Body::Asset(_) | Body::Identity(_) | Body::Origin(_) => {}
        }
    }
    let mut generated = Vec::new();
    for (file, name, body) in origins {
        let Body::Origin(OriginBody { spec: Tried(Some(spec)) }) = body else { continue };
        let OriginSpec::Dbt(spec) = &**spec;
        for asset in resolver.origin(name, spec) {
            if !resolver.generated.insert(asset.name.clone()) {
                resolver
                    .problems
                    .at(name.span, format!("two dbt nodes would be the Asset `{}`", asset.name))
                    .hint("rename one");
            } else if !declared.contains_key(&(Kind::Asset, &*asset.name)) {
                resources.push(Resource { kind: Kind::Asset, name: asset.name.clone(), file: file.clone() });
            }
            generated.push(asset);
        }
    }
    link_sources(&mut generated);
    let mut generated: HashMap<Name, Asset> = generated.into_iter().map(|asset| (asset.name.clone(), asset)).collect();
    let written = unique.iter().filter_map(|&(metadata, body)| match body {
        Body::Asset(body) => {
            Some(Arc::new(resolver.asset(metadata, body.spec.as_ref(), generated.remove(&metadata.name.value))))
        }
        _ => None,
    });
    let mut assets: Vec<Arc<Asset>> = written.collect();
    assets.extend(generated.into_values().map(Arc::new));
    let export = export.and_then(|spec| resolver.export(&spec));
    let included_files = resolver.included.into_keys().chain(resolver.watched).collect();

    let report = |cycles: Vec<Cycle>| cycles.iter().for_each(|cycle| report_cycle(cycle, &declared, problems));
    let mut project = Project::new(dir, config, assets).map_err(report).ok()?;
    if let Some(most) = project.config.max_controllers.filter(|&most| project.components.len() > most) {
        let found = count(project.components.len(), "connected component");
        let problem = problems.general(format!("the graph has {found}, and `maxControllers` in nagi.yaml is {most}"));
        problem.hint("raise `maxControllers`, or leave it out");
    }
    resources.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
    project.export = export;
    project.resources = resources;
    project.included_files = included_files;
    Some(project)
}

fn report_cycle(cycle: &Cycle, declared: &Declared, problems: &mut Problems) {
    let edge = |at: usize| -> Option<Span> {
        let Body::Asset(body) = declared.get(&(Kind::Asset, &*cycle[at]))?.1 else { return None };
        let upstreams = body.spec.as_ref()?.upstreams.as_ref()?;
        upstreams.iter().find(|name| name.value == cycle[(at + 1) % cycle.len()]).map(|name| name.span)
    };
    let path: Vec<&str> = cycle.iter().chain(cycle.first()).map(|name| &**name).collect();
    let message = format!("the upstreams form a cycle: {}", path.join(" -> "));
    let problem = match edge(0) {
        Some(span) => problems.at(span, message),
        None => problems.general(message),
    };
    problem.hint("each Asset lists the next as an upstream; remove one of these edges");
    for (at, span) in (1..cycle.len()).filter_map(|at| Some((at, edge(at)?))) {
        problem.see(span, format!("`{}` reads `{}`", path[at], path[at + 1]));
    }
}

impl<'d> Resolver<'d> {
    fn upstream(&mut self, name: &At<Name>) -> Option<Name> {
        self.generated.get(&name.value).cloned().or_else(|| Some(self.follow(Kind::Asset, name)?.0.clone()))
    }

    /// The resource that a name refers to, and its name as declared.
    fn follow(&mut self, kind: Kind, name: &At<Name>) -> Option<(&'d Name, &'d Body)> {
        let typed: &str = name;
        let found = self.declared.get(&(kind, typed)).map(|&(metadata, body)| (&metadata.name.value, body));
        let may_exist = || {
            self.maybe_declared.contains(typed) || self.unread_origins.iter().any(|prefix| typed.starts_with(prefix))
        };
        if found.is_none() && !may_exist() {
            let of_kind = self.declared.keys().filter(|(other, _)| *other == kind).map(|&(_, name)| name);
            let of_kind = of_kind.chain(self.generated.iter().filter(|_| kind == Kind::Asset).map(|name| &**name));
            let problem =
                self.problems.unknown(name.span, format!("there is no {kind:?} named `{typed}`"), typed, of_kind);
            problem.hint(format!("declare it with `kind: {kind:?}` in the resources folder"));
        }
        found
    }
}
