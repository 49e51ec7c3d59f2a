//! How replicas divide the components. Each works this out alone, from the same facts.

use std::{collections::HashMap, sync::Arc};

use petgraph::unionfind::UnionFind;

use crate::model::{Asset, EnvText, Limit, Project};

/// The numbers of the components that must have one holder, since a pool or a database file limits them together.
pub fn bundles(project: &Project) -> Vec<Vec<usize>> {
    let (mut together, mut first_user) = (UnionFind::<usize>::new(project.components.len()), HashMap::new());
    for (number, component) in project.components.iter().enumerate() {
        let limits = |asset: &Arc<Asset>| -> Vec<Limit> {
            let of_checks = asset.connection.clone().filter(|to| to.database.file().is_some()).map(Limit::File);
            (0..asset.on_drift.len()).flat_map(|entry| asset.limits(entry)).chain(of_checks).collect()
        };
        for limit in component.assets().flat_map(limits) {
            let key = match &limit {
                Limit::Pool(pool) => (true, pool.to_string()),
                // A path has many spellings, and differs between machines.
                Limit::File(connection) => {
                    let path = connection.database.file().map_or("", EnvText::as_written);
                    (false, path.rsplit('/').next().unwrap_or(path).to_owned())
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing<M> {
    Free,
    Held(M),
    /// The rest is free, as after a reload that added an Asset.
    PartlyHeld(M),
    /// Between members that run other versions of the project.
    Split,
}

impl<M: Copy + PartialEq> Standing<M> {
    /// From the holder of each Asset of a bundle.
    pub fn of(holders: impl Iterator<Item = Option<M>> + Clone) -> Self {
        match holders.clone().flatten().next() {
            None => Self::Free,
            Some(first) if holders.clone().all(|holder| holder == Some(first)) => Self::Held(first),
            Some(first) if holders.flatten().all(|holder| holder == first) => Self::PartlyHeld(first),
            Some(_) => Self::Split,
        }
    }
}

/// A bundle, as one member sees it.
pub struct Stake<M> {
    /// How many Assets it has.
    pub weight: usize,
    pub standing: Standing<M>,
    pub is_selected: bool,
    /// This member has asked for something to be done there.
    pub is_needed: bool,
}

pub enum Ambition<'a, M> {
    /// A daemon's: an even share among these, which are sorted.
    Share(&'a [M]),
    /// That of `--once`.
    All,
    /// A command's.
    Needed,
}

/// Bundles, by number. The member gives up all else.
#[derive(Debug, Default, PartialEq)]
pub struct Portion {
    pub kept: Vec<usize>,
    /// Each is to be granted whole or not at all.
    pub claims: Vec<Vec<usize>>,
    /// It wants these, and another is in the way.
    pub awaited: Vec<usize>,
    /// Something would move, were it idle.
    pub is_held_back: bool,
}

pub fn divide<M: Copy + Ord>(
    stakes: &[Stake<M>],
    me: M,
    ambition: Ambition<M>,
    is_idle: impl Fn(usize) -> bool,
) -> Portion {
    let mut portion = Portion::default();
    let mut may_move = |at| {
        let (is_daemon, is_idle) = (matches!(ambition, Ambition::Share(_)), is_idle(at));
        portion.is_held_back |= is_daemon && !is_idle;
        is_daemon && is_idle
    };
    let wants = |(at, stake): (usize, &Stake<M>)| match stake.standing {
        Standing::Held(holder) if holder == me => stake.is_selected || !may_move(at),
        Standing::PartlyHeld(holder) if holder == me => stake.is_selected || stake.is_needed,
        _ => stake.is_needed || (stake.is_selected && matches!(ambition, Ambition::All)),
    };
    let mut wanted: Vec<bool> = stakes.iter().enumerate().map(wants).collect();
    if let Ambition::Share(peers) = ambition
        && let Ok(my_place) = peers.binary_search(&me)
    {
        let share = |(at, stake): (usize, &Stake<M>)| match stake.standing {
            Standing::Free => Some((at, Share { weight: stake.weight, holder: None })),
            Standing::Held(by) => {
                Some((at, Share { weight: stake.weight, holder: Some(peers.binary_search(&by).ok()?) }))
            }
            Standing::PartlyHeld(_) | Standing::Split => None,
        };
        let (numbers, shares): (Vec<usize>, Vec<Share>) =
            stakes.iter().enumerate().filter(|(_, stake)| stake.is_selected).filter_map(share).unzip();
        let allotted = allot(&shares, peers.len(), |at| may_move(numbers[at]));
        for ((share, at), peer) in shares.iter().zip(numbers).zip(allotted) {
            wanted[at] = peer == my_place || (share.holder.is_none() && wanted[at]);
        }
    }
    for (at, stake) in stakes.iter().enumerate().filter(|&(at, _)| wanted[at]) {
        match stake.standing {
            Standing::Held(holder) if holder == me => portion.kept.push(at),
            Standing::PartlyHeld(holder) if holder == me => portion.claims.push(vec![at]),
            Standing::Free => portion.claims.push(vec![at]),
            _ => portion.awaited.push(at),
        }
    }
    if matches!(ambition, Ambition::All) && !portion.claims.is_empty() {
        // All or nothing, so that two runs never wait for each other.
        portion.claims = Vec::from_iter(portion.awaited.is_empty().then(|| portion.claims.concat()));
    }
    portion
}

/// A bundle that one of some equal peers holds, or that none does.
#[derive(Clone, Copy, Debug)]
struct Share {
    weight: usize,
    holder: Option<usize>,
}

/// Which peer should hold each share. A free one goes to the least loaded, and a held one moves only
/// if that narrows the gap and it `is_idle`, so that no running sync holds up a component for this.
fn allot(shares: &[Share], peers: usize, mut is_idle: impl FnMut(usize) -> bool) -> Vec<usize> {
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
    fn each_kind_of_member_takes_what_it_should() {
        use Standing::*;
        let stake = |standing| Stake { weight: 1, standing, is_selected: true, is_needed: false };
        let stakes = [Held(0), Free, Free, PartlyHeld(0), Split, Held(7)].map(stake);
        let portion = |ambition, some: usize| divide(&stakes[..some], 0, ambition, |_| true);
        assert_eq!(portion(Ambition::Share(&[0, 1]), 6).claims, [[2], [3]]);
        assert_eq!(portion(Ambition::All, 4).claims, [[1, 2, 3]]);
        assert_eq!(portion(Ambition::All, 6), Portion { kept: vec![0], awaited: vec![4, 5], ..Portion::default() });
    }

    #[test]
    fn a_busy_share_stays_where_it_is() {
        let shares = [Share { weight: 1, holder: Some(0) }; 2];
        assert_eq!(allot(&shares, 2, |at| at == 1), [0, 1]);
        assert_eq!(allot(&shares, 2, |_| false), [0, 0]);
    }
}
