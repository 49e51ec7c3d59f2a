//! On seeded random graphs in simulated time: the syncs run against the fewest possible, and the
//! time to converge under a limit against first come, first served.

// The tests use parts of the world that this does not.
#![allow(dead_code)]

#[path = "../../tests/machine/oracle.rs"]
mod oracle;
#[path = "../../tests/machine/scenario.rs"]
mod scenario;
#[path = "../../tests/machine/world/mod.rs"]
mod world;

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;
use nagi::model::Policy;
use scenario::{Happening, Spec, asset, policy};
use world::World;

const GRAPHS: u64 = 200;
const ASSETS: usize = 100;
const CHECK_MILLIS: u64 = 10;

/// One root. Most syncs take seconds, and one in ten takes minutes.
fn graph(dice: &mut Rng, cut_offs: bool) -> Vec<Spec> {
    let spec = |at: usize| {
        let upstreams: BTreeSet<usize> =
            (0..dice.usize(1..=3)).filter(|_| at > 0).map(|_| dice.usize(0..at.max(1))).collect();
        let cuts_off = cut_offs && dice.u8(0..4) == 0;
        Spec {
            sync_takes: if dice.u8(0..10) == 0 { dice.u64(60_000..300_000) } else { dice.u64(1_000..30_000) },
            check_takes: CHECK_MILLIS,
            versioned: cuts_off,
            constant: cuts_off,
            ..asset(&Vec::from_iter(upstreams))
        }
    };
    (0..ASSETS).map(spec).collect()
}

/// Returns when the last sync ended.
fn wave(world: &mut World, origin: usize) -> u64 {
    let start = world.now;
    world.story.clear();
    world.apply(Happening::Announce(origin));
    world.run_for(86_400_000);
    world.story.iter().filter(|line| line.2 == "done").map(|line| line.0 - start).max().unwrap_or(0)
}

/// An Asset must sync if, and only if, the content of an upstream came out different.
fn fewest_syncs(specs: &[Spec], origin: usize) -> usize {
    let (mut changed, mut syncs) = (vec![false; specs.len()], 0);
    for (at, spec) in specs.iter().enumerate() {
        let must_sync = spec.upstreams.iter().any(|&upstream| changed[upstream]);
        changed[at] = at == origin || (must_sync && !spec.constant);
        syncs += usize::from(must_sync);
    }
    syncs
}

/// A change at the root, with syncs started in the order in which they become ready.
fn first_come_first_served(specs: &[Spec], limit: usize) -> u64 {
    let mut waiting: Vec<usize> = specs.iter().map(|spec| spec.upstreams.len()).collect();
    // The flag tells the end of a check from the end of a sync.
    let mut agenda = BTreeSet::from([(CHECK_MILLIS, true, 0)]);
    let (mut queue, mut free, mut last_end) = (VecDeque::new(), limit, 0);
    while let Some((now, is_checked, asset)) = agenda.pop_first() {
        if is_checked {
            for (below, _) in specs.iter().enumerate().filter(|(_, spec)| spec.upstreams.contains(&asset)) {
                waiting[below] -= 1;
                queue.extend((waiting[below] == 0).then_some(below));
            }
        } else {
            (free, last_end) = (free + 1, now);
            agenda.insert((now + CHECK_MILLIS, true, asset));
        }
        for next in queue.drain(..free.min(queue.len())) {
            free -= 1;
            agenda.insert((now + specs[next].sync_takes, false, next));
        }
    }
    last_end
}

pub fn run() {
    let (mut ran, mut fewest) = (0, 0);
    for seed in 0..GRAPHS {
        let dice = &mut Rng::with_seed(seed);
        let mut world = World::at_rest(graph(dice, true), policy());
        for origin in [0, dice.usize(0..20), dice.usize(0..ASSETS)] {
            wave(&mut world, origin);
            ran += world.syncs().iter().sum::<usize>();
            fewest += fewest_syncs(&world.specs, origin);
        }
    }
    println!("{GRAPHS} graphs of {ASSETS} Assets, 3 changes each: {ran} syncs run, {fewest} the fewest possible\n");
    println!("time to converge, as a share of first come, first served\nlimit  by depth  by history");
    for limit in [2, 4, 8] {
        let (mut by_depth, mut by_history, mut baseline) = (0, 0, 0);
        for seed in 0..GRAPHS {
            let mut world =
                World::at_rest(graph(&mut Rng::with_seed(seed), false), Policy { max_syncs: limit, ..policy() });
            by_depth += wave(&mut world, 0);
            by_history += wave(&mut world, 0);
            baseline += first_come_first_served(&world.specs, limit);
        }
        println!("{limit:5}  {:8.3}  {:10.3}", by_depth as f64 / baseline as f64, by_history as f64 / baseline as f64);
    }
}
