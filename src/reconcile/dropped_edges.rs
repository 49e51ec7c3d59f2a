//! An owed sync is not saved as it starts, since the edges tell of it again after a crash.
//! This covers the one that an edge would have told of, had it not been removed meanwhile.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::model::{Asset, Beginning, Name, Origin, Record};

/// For Assets whose records come from storage. Each keeps the debt of a change that was on its way down a removed edge.
pub fn keep_debts_of_dropped_edges<'a>(
    assets: impl Iterator<Item = &'a Arc<Asset>>,
    records: &mut HashMap<Name, Arc<Record>>,
    now: Timestamp,
) {
    let mut dropped = Vec::new();
    for asset in assets {
        let edges = records.get(&asset.name).into_iter().flat_map(|record| record.built_from.iter());
        let gone = edges.filter(|(upstream, _)| asset.upstreams.binary_search(upstream).is_err());
        dropped.extend(gone.map(|edge| (asset, edge.clone())));
    }
    if dropped.is_empty() {
        return;
    }
    let changing = changing(records);
    dropped.retain(|(_, edge)| changing.contains(&edge.0) || is_behind(records, edge));
    for (asset, _) in dropped {
        let record = Arc::make_mut(records.get_mut(&asset.name).expect("the edge is from its record"));
        match asset.owed_entry() {
            Some(entry) if asset.auto_sync => _ = record.unfinished.get_or_insert(entry),
            // A sync by hand is saved before it starts.
            Some(_) => {}
            None => {
                record.pending.get_or_insert(Arc::new(Origin {
                    asset: asset.name.clone(),
                    how: Beginning::Rerun,
                    at: now,
                }));
            }
        }
    }
}

fn is_behind(records: &HashMap<Name, Arc<Record>>, (upstream, built): &(Name, u64)) -> bool {
    records.get(upstream).is_some_and(|upstream| upstream.generation > *built)
}

/// The Assets with a change under way in or above them, by the edges that the records hold.
fn changing(records: &HashMap<Name, Arc<Record>>) -> HashSet<&Name> {
    let (mut below, mut next) = (HashMap::<&Name, Vec<&Name>>::new(), Vec::new());
    for (name, record) in records {
        record.built_from.iter().for_each(|(upstream, _)| below.entry(upstream).or_default().push(name));
        let is_busy = record.pending.is_some() || record.running.is_some() || record.unfinished.is_some();
        next.extend((is_busy || record.built_from.iter().any(|edge| is_behind(records, edge))).then_some(name));
    }
    let mut changing = HashSet::new();
    while let Some(name) = next.pop() {
        changing.insert(name);
        next.extend(below.remove(name).unwrap_or_default());
    }
    changing
}
