//! How replicas divide the components. Each works this out alone, from the same facts.

use std::collections::HashMap;

use petgraph::unionfind::UnionFind;

use crate::model::{Limit, Project};

/// The numbers of the components that must have one holder, since a pool or a database file limits them together.
pub fn bundles(project: &Project) -> Vec<Vec<usize>> {
    let (mut together, mut first_user) = (UnionFind::<usize>::new(project.components.len()), HashMap::new());
    for (number, component) in project.components.iter().enumerate() {
        let assets = component.ids().map(|id| component.asset(id));
        for limit in assets.flat_map(|asset| (0..asset.on_drift.len()).flat_map(|entry| asset.limits(entry))) {
            let key = match &limit {
                Limit::Pool(pool) => (true, pool.to_string()),
                Limit::File(connection) => {
                    (false, connection.database.file().map(ToString::to_string).unwrap_or_default())
                }
            };
            together.union(number, *first_user.entry(key).or_insert(number));
        }
    }
    let (mut bundles, mut places) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for (number, root) in together.into_labeling().into_iter().enumerate() {
        let at = *places.entry(root).or_insert(bundles.len());
        if at == bundles.len() {
            bundles.push(Vec::new());
        }
        bundles[at].push(number);
    }
    bundles
}

/// A bundle that one of some equal peers holds, or that none does.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// How many Assets it has.
    pub weight: usize,
    pub holder: Option<usize>,
}

/// Which peer should hold each share. A free one goes to the least loaded, and a held one moves only
/// if that narrows the gap and it `is_idle`, so that no running sync holds up a component for this.
pub fn allot(shares: &[Share], peers: usize, mut is_idle: impl FnMut(usize) -> bool) -> Vec<usize> {
    let mut loads = vec![0; peers];
    shares.iter().for_each(|share| share.holder.into_iter().for_each(|peer| loads[peer] += share.weight));
    let mut order: Vec<usize> = (0..shares.len()).collect();
    order.sort_by_key(|&at| (shares[at].holder.is_some(), std::cmp::Reverse(shares[at].weight)));
    let mut allotted = vec![0; shares.len()];
    for at in order {
        let Share { weight, holder } = shares[at];
        let lightest = (0..peers).min_by_key(|&peer| loads[peer]).expect("the caller is a peer");
        let stays = holder.filter(|&holder| loads[holder] <= loads[lightest] + weight || !is_idle(at));
        allotted[at] = stays.unwrap_or_else(|| {
            holder.into_iter().for_each(|holder| loads[holder] -= weight);
            loads[lightest] += weight;
            lightest
        });
    }
    allotted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_that_act_in_any_order_settle_on_an_even_division() {
        for seed in 0..300 {
            let dice = &mut fastrand::Rng::with_seed(seed);
            let peers = dice.usize(1..6);
            let share =
                |_| Share { weight: dice.usize(1..4).pow(3), holder: dice.bool().then(|| dice.usize(0..peers) / 2) };
            let mut shares: Vec<Share> = (0..seed % 40).map(share).collect();
            for _ in 0..100 {
                let (me, allotted) = (dice.usize(0..peers), allot(&shares, peers, |_| true));
                for (share, to) in shares.iter_mut().zip(allotted).filter(|(it, _)| it.holder.is_none_or(|it| it == me))
                {
                    share.holder = (to == me).then_some(me);
                }
            }
            let holders: Vec<Option<usize>> = allot(&shares, peers, |_| true).into_iter().map(Some).collect();
            assert!(shares.iter().map(|share| share.holder).eq(holders), "seed {seed}");
            let load = |peer| shares.iter().filter(|it| it.holder == Some(peer)).map(|it| it.weight).sum::<usize>();
            let lightest = (0..peers).map(load).min().unwrap();
            assert!(shares.iter().all(|it| load(it.holder.unwrap()) <= lightest + it.weight), "seed {seed}");
        }
    }

    #[test]
    fn a_busy_share_stays_where_it_is() {
        let shares = [Share { weight: 1, holder: Some(0) }; 2];
        assert_eq!(allot(&shares, 2, |at| at == 1), [0, 1]);
        assert_eq!(allot(&shares, 2, |_| false), [0, 0]);
    }
}
