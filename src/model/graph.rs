//! The dependency graph, split into the connected components that Controllers run.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use petgraph::{
    Direction::{self, Incoming, Outgoing},
    algo::kosaraju_scc,
    graph::{DiGraph, NodeIndex},
    unionfind::UnionFind,
    visit::EdgeRef,
};

use super::{Asset, Name};

/// An Asset's place in its component. Upstreams come before their downstreams.
pub type AssetId = NodeIndex;

#[derive(Debug)]
pub struct Component {
    by_name: Vec<AssetId>,
    /// An edge holds its place in the downstream's [`Asset::upstreams`].
    graph: DiGraph<Arc<Asset>, u32>,
}

impl Component {
    /// That of the first of its Assets by name.
    pub fn name(&self) -> &Name {
        &self.graph[self.by_name[0]].name
    }

    pub fn size(&self) -> usize {
        self.graph.node_count()
    }

    pub fn edges(&self) -> usize {
        self.graph.edge_count()
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = AssetId> + use<> {
        self.graph.node_indices()
    }

    pub fn asset(&self, id: AssetId) -> &Arc<Asset> {
        &self.graph[id]
    }

    pub fn find(&self, name: &Name) -> Option<AssetId> {
        self.by_name.binary_search_by(|&id| self.graph[id].name.cmp(name)).ok().map(|at| self.by_name[at])
    }

    pub fn assets(&self) -> impl Iterator<Item = &Arc<Asset>> {
        self.graph.node_weights()
    }

    /// In the order of [`Asset::upstreams`].
    pub fn upstreams(&self, id: AssetId) -> impl Iterator<Item = AssetId> {
        self.neighbours(id, Incoming)
    }

    pub fn downstreams(&self, id: AssetId) -> impl Iterator<Item = AssetId> {
        self.neighbours(id, Outgoing)
    }

    /// Each with the place that this Asset has among its upstreams.
    pub fn downstreams_with_places(&self, id: AssetId) -> impl Iterator<Item = (AssetId, usize)> {
        self.graph.edges(id).map(|edge| (edge.target(), *edge.weight() as usize))
    }

    pub(super) fn neighbours(&self, id: AssetId, direction: Direction) -> impl Iterator<Item = AssetId> {
        self.graph.neighbors_directed(id, direction)
    }
}

impl PartialEq for Component {
    fn eq(&self, other: &Self) -> bool {
        self.assets().eq(other.assets())
    }
}

/// Where an Asset is in a project.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    pub component: usize,
    pub id: AssetId,
}

/// Assets of which each reads the next, and the last reads the first.
pub type Cycle = Vec<Name>;

/// Splits Assets, sorted by name, into components, and gives the place of each Asset.
/// Upstreams that name no Asset are passed over.
pub(super) fn split(assets: Vec<Arc<Asset>>) -> Result<(Vec<Component>, Vec<Place>), Vec<Cycle>> {
    let by_name: foldhash::HashMap<&Name, usize> =
        assets.iter().enumerate().map(|(at, asset)| (&asset.name, at)).collect();
    let mut whole = DiGraph::<(), ()>::with_capacity(assets.len(), assets.len());
    let mut joined = UnionFind::new(assets.len());
    assets.iter().for_each(|_| _ = whole.add_node(()));
    for (at, asset) in assets.iter().enumerate() {
        for &upstream in asset.upstreams.iter().filter_map(|name| by_name.get(name)) {
            whole.add_edge(NodeIndex::new(upstream), NodeIndex::new(at), ());
            joined.union(upstream, at);
        }
    }
    let mut first_of_origin = HashMap::new();
    for (at, generated) in assets.iter().enumerate().filter_map(|(at, asset)| Some((at, asset.generated.as_ref()?))) {
        joined.union(*first_of_origin.entry(&generated.origin).or_insert(at), at);
    }
    let order = upstreams_first(&whole);
    if order.len() < assets.len() {
        let paths = kosaraju_scc(&whole).into_iter().filter_map(|knot| shortest_cycle(&whole, &knot));
        return Err(paths.map(|path| path.iter().map(|node| assets[node.index()].name.clone()).collect()).collect());
    }

    let mut sizes: Vec<(usize, usize)> = Vec::new();
    let mut number_of_root = vec![None; assets.len()];
    let mut places = Vec::with_capacity(assets.len());
    for (at, asset) in assets.iter().enumerate() {
        let component = *number_of_root[joined.find_mut(at)].get_or_insert_with(|| {
            sizes.push((0, 0));
            sizes.len() - 1
        });
        sizes[component].0 += 1;
        sizes[component].1 += asset.upstreams.len();
        places.push(Place { component, id: AssetId::end() });
    }
    let empty =
        |(nodes, edges)| Component { by_name: Vec::with_capacity(nodes), graph: DiGraph::with_capacity(nodes, edges) };
    let mut components: Vec<Component> = sizes.into_iter().map(empty).collect();
    for node in order {
        let graph = &mut components[places[node.index()].component].graph;
        let id = graph.add_node(assets[node.index()].clone());
        places[node.index()].id = id;
        // petgraph lists neighbours newest first, so copying them restores the order by name.
        let last_first = (0..assets[node.index()].upstreams.len() as u32).rev();
        for (upstream, place) in whole.neighbors_directed(node, Incoming).zip(last_first) {
            graph.add_edge(places[upstream.index()].id, id, place);
        }
    }
    places.iter().for_each(|place| components[place.component].by_name.push(place.id));
    Ok((components, places))
}

/// Layer by layer, so that the order inside a component depends on that component alone.
/// Leaves out whatever is in or below a cycle.
fn upstreams_first(graph: &DiGraph<(), ()>) -> Vec<NodeIndex> {
    let mut waiting: Vec<usize> =
        graph.node_indices().map(|node| graph.neighbors_directed(node, Incoming).count()).collect();
    let mut order: Vec<NodeIndex> = graph.externals(Incoming).collect();
    let mut next = 0;
    while let Some(&node) = order.get(next) {
        next += 1;
        let freed_from = order.len();
        for downstream in graph.neighbors(node) {
            waiting[downstream.index()] -= 1;
            if waiting[downstream.index()] == 0 {
                order.push(downstream);
            }
        }
        order[freed_from..].reverse();
    }
    order
}

/// The shortest cycle through the first Asset of a strongly connected set, if there is one.
fn shortest_cycle(graph: &DiGraph<(), ()>, knot: &[NodeIndex]) -> Option<Vec<NodeIndex>> {
    let start = *knot.iter().min()?;
    let mut reads: HashMap<NodeIndex, Option<NodeIndex>> = knot.iter().map(|&node| (node, None)).collect();
    let mut frontier = VecDeque::from([start]);
    while reads[&start].is_none() {
        let node = frontier.pop_front()?;
        for downstream in graph.neighbors(node) {
            if let Some(unseen @ None) = reads.get_mut(&downstream) {
                *unseen = Some(node);
                frontier.push_back(downstream);
            }
        }
    }
    Some(std::iter::successors(Some(start), |node| reads[node].filter(|&next| next != start)).collect())
}
