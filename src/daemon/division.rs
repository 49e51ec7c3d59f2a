//! The running project, cut into the parts that replicas take.

use std::sync::Arc;

use super::Roster;
use crate::{
    model::{Name, Project},
    reconcile::bundles,
};

/// Components that have one holder.
pub struct Bundle {
    pub components: Vec<usize>,
    pub assets: Vec<Name>,
    pub is_selected: bool,
}

pub struct Division {
    pub project: Arc<Project>,
    pub bundles: Vec<Bundle>,
    /// The same for all replicas that divide it in the same way.
    pub edition: String,
}

impl Division {
    pub fn of(Roster { project, posts }: &Roster) -> Self {
        let bundle = |components: Vec<usize>| {
            let seats = || components.iter().map(|&number| &posts[number].seat);
            let assets = seats().flat_map(|seat| seat.component.assets().map(|asset| asset.name.clone())).collect();
            Bundle { assets, is_selected: seats().any(|seat| seat.selected.contains(&true)), components }
        };
        let bundles: Vec<Bundle> = bundles(project).into_iter().map(bundle).collect();
        let mut edition = blake3::Hasher::new();
        for bundle in bundles.iter().filter(|bundle| bundle.is_selected) {
            bundle.assets.iter().for_each(|name| _ = edition.update(name.as_bytes()).update(b" "));
            edition.update(b"\n");
        }
        Self { project: project.clone(), bundles, edition: edition.finalize().to_hex()[..16].to_owned() }
    }
}
