//! Takes and gives up components in a bucket, and lets only those that it holds have Controllers.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::OptionFuture;
use jiff::Timestamp;

use super::{Daemon, Gone, Purpose, Roster, roster::Holding, seat::Message};
use crate::{
    model::{Event, Name, Project, text::count},
    reconcile::{Share, allot, bundles, keep_debts_of_dropped_edges},
    store::{Mark, MemberId, Replica, Role, Roll},
    supervise::{Context, Fault},
};

/// While something that is not in the roll, such as a running sync, holds a move back.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// Components that have one holder.
struct Bundle {
    components: Vec<usize>,
    assets: Vec<Name>,
    is_selected: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Free,
    Held(MemberId),
    /// The rest is free, as after a reload that added an Asset.
    PartlyHeld(MemberId),
    /// Between members that run other versions of the project.
    Split,
}

impl Bundle {
    fn standing(&self, roll: &Roll) -> Standing {
        let holders = || self.assets.iter().map(|name| roll.holders.get(name));
        match holders().flatten().next() {
            None => Standing::Free,
            Some(first) if holders().all(|holder| holder == Some(first)) => Standing::Held(*first),
            Some(first) if holders().flatten().all(|holder| holder == first) => Standing::PartlyHeld(*first),
            Some(_) => Standing::Split,
        }
    }
}

/// A project as replicas divide it.
struct Division {
    project: Arc<Project>,
    bundles: Vec<Bundle>,
    /// The same for all replicas that divide it in the same way.
    edition: String,
}

impl Division {
    fn of(Roster { project, posts }: &Roster) -> Self {
        let bundle = |components: Vec<usize>| {
            let seats = || components.iter().map(|&number| &posts[number].seat);
            let assets = seats().flat_map(|seat| seat.component.ids().map(|id| seat.component.asset(id).name.clone()));
            Bundle {
                assets: assets.collect(),
                is_selected: seats().any(|seat| seat.selected.contains(&true)),
                components,
            }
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

struct Sharing {
    daemon: Arc<Daemon>,
    replica: Arc<Replica>,
    /// Claims and releases that are on their way. There are no others until the roll shows what came of these.
    trade: Option<(Mark, HashSet<Name>)>,
    /// What the roll last showed it to hold.
    held: HashSet<Name>,
    /// The renewal of each member that was in the way when it was first met.
    met: HashMap<MemberId, u64>,
    must_look_again: bool,
}

pub async fn run(daemon: Arc<Daemon>, replica: Arc<Replica>, mut context: Context) -> Result<(), Fault> {
    let (mut turnover, mut reloads) = (replica.turnover(), daemon.reloads());
    let mut division = Division::of(&daemon.roster());
    // After a restart, it is not known what the last trade was.
    let trade = Some((daemon.store.mark(), HashSet::new()));
    let held = daemon.holding.lock().assets.clone().unwrap_or_default();
    let mut sharing =
        Sharing { daemon: daemon.clone(), replica, trade, held, met: HashMap::new(), must_look_again: false };
    context.ready();
    let share = async {
        daemon.store.saved(daemon.store.mark()).await;
        loop {
            let (roster, was_draining) = (daemon.roster(), daemon.draining.is_cancelled());
            if !Arc::ptr_eq(&roster.project, &division.project) {
                division = Division::of(&roster);
            }
            sharing.pass(&division, &roster).await;
            drop(roster);
            let traded = sharing.trade.as_ref().map(|(mark, _)| daemon.store.saved(*mark));
            tokio::select! {
                _ = turnover.changed() => {}
                _ = reloads.changed() => {}
                Some(()) = OptionFuture::from(traded) => {}
                () = daemon.draining.cancelled(), if !was_draining => {}
                () = tokio::time::sleep(LOOK_AGAIN), if sharing.must_look_again => {}
            }
        }
    };
    context.stop.run_until_cancelled(share).await.unwrap_or(Ok(()))
}

impl Sharing {
    async fn pass(&mut self, division: &Division, roster: &Roster) {
        let (daemon, me) = (self.daemon.clone(), self.replica.id);
        let is_draining = daemon.draining.is_cancelled();
        self.must_look_again = is_draining;
        self.replica.set_edition((daemon.purpose == Purpose::Serve && !is_draining).then(|| division.edition.clone()));
        for (post, ids) in roster.by_post(&self.replica.take_changed_halts()) {
            post.seat.send(Message::HaltsChanged(ids));
        }
        self.trade.take_if(|(mark, _)| daemon.store.is_saved(*mark));
        let (tenure, roll) = (self.replica.tenure(), self.replica.roll());
        self.note_grants(&roll, &division.project);

        let standings: Vec<Standing> = division.bundles.iter().map(|bundle| bundle.standing(&roll)).collect();
        let asked: HashSet<&Name> = roll.asks.values().filter_map(|ask| ask.asset.as_ref()).collect();
        let wanted = self.wanted(division, &standings, &roll, &asked);
        let (mut kept, mut claims, mut lacks_some) = (HashSet::new(), Vec::new(), false);
        for ((bundle, &standing), _) in division.bundles.iter().zip(&standings).zip(&wanted).filter(|(_, is)| **is) {
            let is_leaving = || self.trade.as_ref().is_some_and(|(_, released)| released.contains(&bundle.assets[0]));
            lacks_some |= standing != Standing::Held(me);
            match standing {
                Standing::Held(holder) if holder == me && !is_leaving() => kept.extend(bundle.assets.iter().cloned()),
                Standing::Free => claims.push(bundle.assets.clone()),
                Standing::PartlyHeld(holder) if holder == me => claims.push(bundle.assets.clone()),
                _ => {}
            }
        }
        for (at, bundle) in division.bundles.iter().enumerate().filter(|&(at, _)| standings[at] != Standing::Held(me)) {
            if wanted[at] || bundle.is_selected {
                self.meet(bundle, &roll, &division.edition);
            }
        }
        if daemon.purpose == Purpose::Once {
            // All or nothing, so that two runs never wait for each other.
            let is_in_reach = claims.iter().map(Vec::len).sum::<usize>() + kept.len()
                == division
                    .bundles
                    .iter()
                    .zip(&wanted)
                    .filter(|(_, is)| **is)
                    .map(|(it, _)| it.assets.len())
                    .sum::<usize>();
            claims = Vec::from_iter((is_in_reach && lacks_some).then(|| claims.concat()));
            self.must_look_again |= lacks_some;
        }

        if self.trade.is_none() && tenure.is_some() {
            claims.retain(|_| !is_draining);
            let releases = self.releases(division, roster, &kept, &claims);
            if !(claims.is_empty() && releases.is_empty()) {
                self.trade = Some((self.replica.trade(releases.clone(), claims), releases.into_iter().collect()));
            }
        }
        let is_complete = tenure.is_some() && !lacks_some;
        if daemon.purpose == Purpose::Once && !is_complete && daemon.rival.get().is_none() {
            daemon.unseated.lock().get_or_insert_with(|| daemon.hold());
        }
        let holding = Holding { assets: Some(if tenure.is_some() { kept } else { HashSet::new() }), tenure };
        if !is_draining && *daemon.holding.lock() != holding {
            if daemon.purpose == Purpose::Serve && holding.tenure.is_some() {
                let (some, all) = (holding.assets.as_ref().map_or(0, HashSet::len), division.project.places().len());
                tracing::info!("this replica holds {some} of {}", count(all, "Asset"));
            }
            if daemon.reseat(holding).await.is_err() {
                self.must_look_again = true;
                return;
            }
        }
        if is_complete || daemon.rival.get().is_some() {
            daemon.unseated.lock().take();
        }
    }

    fn note_grants(&mut self, roll: &Roll, project: &Project) {
        let mine = roll.holders.iter().filter(|(_, holder)| **holder == self.replica.id);
        let held: HashSet<Name> = mine.map(|(name, _)| name.clone()).collect();
        let granted = held.difference(&self.held).filter_map(|name| Some(project.asset(project.place(name)?)));
        self.daemon
            .store
            .amend(|state| keep_debts_of_dropped_edges(granted.clone(), &mut state.records, Timestamp::now()));
        for asset in granted {
            let record = self.daemon.store.look(|state| state.records.get(&asset.name).cloned());
            record.into_iter().for_each(|record| self.daemon.announce(asset, Event::TakenOver(record)));
        }
        self.held = held;
    }

    /// For each bundle, whether this member should hold it.
    fn wanted(
        &mut self,
        division: &Division,
        standings: &[Standing],
        roll: &Roll,
        asked: &HashSet<&Name>,
    ) -> Vec<bool> {
        let (me, bundles, purpose) = (self.replica.id, &division.bundles, self.daemon.purpose);
        let asked_by_me: HashSet<&Name> =
            roll.asks.values().filter(|ask| ask.by == me).filter_map(|ask| ask.asset.as_ref()).collect();
        let is_idle = |bundle: &Bundle| {
            self.daemon.store.look(|state| {
                let is_syncing = |name| state.records.get(name).is_some_and(|record| record.running.is_some());
                !bundle.assets.iter().any(|name| asked.contains(name) || is_syncing(name))
            })
        };
        let mut is_held_back = false;
        let mut stays = |bundle: &Bundle| {
            let stays = purpose != Purpose::Serve || !is_idle(bundle);
            is_held_back |= stays && purpose == Purpose::Serve;
            stays
        };
        let peers = roll.members.iter().filter(|(_, member)| member.edition.as_ref() == Some(&division.edition));
        let peers: Vec<MemberId> = peers.map(|(id, _)| *id).collect();
        let (mut wanted, mut shares, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
        for (number, (bundle, standing)) in bundles.iter().zip(standings).enumerate() {
            let is_needed = || bundle.assets.iter().any(|name| asked_by_me.contains(name));
            wanted.push(match *standing {
                Standing::Held(holder) if holder == me => bundle.is_selected || stays(bundle),
                Standing::PartlyHeld(holder) if holder == me => bundle.is_selected || is_needed(),
                _ => (bundle.is_selected && purpose == Purpose::Once) || is_needed(),
            });
            let holder = match standing {
                Standing::Free => None,
                Standing::Held(holder) if peers.contains(holder) => peers.binary_search(holder).ok(),
                _ => continue,
            };
            if bundle.is_selected {
                shares.push(Share { weight: bundle.assets.len(), holder });
                numbers.push(number);
            }
        }
        if let Ok(my_place) = peers.binary_search(&me) {
            let allotted = allot(&shares, peers.len(), |at| !stays(&bundles[numbers[at]]));
            for ((share, number), peer) in shares.iter().zip(&numbers).zip(allotted) {
                wanted[*number] = peer == my_place || (share.holder.is_none() && wanted[*number]);
            }
        }
        self.must_look_again |= is_held_back;
        wanted
    }

    /// Says who is in the way. `--once` waits for a daemon that is dead, and gives way to one that is not.
    fn meet(&mut self, bundle: &Bundle, roll: &Roll, edition: &String) {
        let mut holders = bundle.assets.iter().filter_map(|name| roll.holder(name));
        let Some((id, member)) = holders.find(|(id, _)| *id != self.replica.id) else { return };
        let is_once = self.daemon.purpose == Purpose::Once;
        let is_other_daemon = member.edition.as_ref().is_some_and(|other| other != edition);
        if is_other_daemon && member.seems_alive() && bundle.assets.iter().any(|name| !roll.holders.contains_key(name))
        {
            // Its project lacks these Assets, and nobody else can have them while it holds their neighbours.
            let is_unheld = |name: &Name| !roll.holders.contains_key(name) && bundle.assets.contains(name);
            for (ask, _) in roll.asks.iter().filter(|(_, ask)| ask.asset.as_ref().is_some_and(is_unheld)) {
                self.replica.settle_own(*ask, serde_json::json!(Err::<(), _>(Gone::Outdated)));
            }
        }
        let first = *self.met.entry(id).or_insert_with(|| {
            if is_once || (self.daemon.purpose == Purpose::Command && !member.seems_alive()) {
                tracing::info!("waiting for {}, whose lease lasts up to {}s", member.name, member.lease.as_secs());
            }
            if self.daemon.purpose == Purpose::Serve && is_other_daemon {
                tracing::warn!(
                    "{} runs another project or selection, and keeps what it holds until it goes",
                    member.name
                );
            }
            member.renewal
        });
        if is_once && member.role == Role::Serve && member.edition.is_some() && member.renewal > first {
            _ = self.daemon.rival.set(member.name.clone());
        }
    }

    /// What it holds and does not want, a bundle at a time, once nothing is at work there.
    fn releases(
        &mut self,
        division: &Division,
        roster: &Roster,
        kept: &HashSet<Name>,
        claims: &[Vec<Name>],
    ) -> Vec<Name> {
        let (daemon, is_draining) = (&self.daemon, self.daemon.draining.is_cancelled());
        let completing: HashSet<&Name> = claims.iter().flatten().collect();
        let is_spare = |name: &Name| is_draining || !(kept.contains(name) || completing.contains(name));
        let spare: HashSet<&Name> = self.held.iter().filter(|name| is_spare(name)).collect();
        if spare.is_empty() {
            return Vec::new();
        }
        self.must_look_again = true;
        // An errand's answer must go into the log first, or the next holder would repeat it.
        let mut at_work: HashSet<Name> = daemon.syncing().into_iter().collect();
        at_work.extend(daemon.errands.lock().values().cloned());
        let has_controller = |&number: &usize| {
            let post = &roster.posts[number];
            if is_draining { post.subtree.node().is_running() } else { post.is_held() }
        };
        let is_at_work = |name: &Name| at_work.contains(name);
        let quiet = division.bundles.iter().filter(|bundle| {
            bundle.assets.iter().any(|name| spare.contains(name))
                && !bundle.components.iter().any(has_controller)
                && !bundle.assets.iter().any(is_at_work)
        });
        let removed = spare.iter().copied().filter(|name| division.project.place(name).is_none() && !is_at_work(name));
        let releases = quiet.flat_map(|bundle| &bundle.assets).filter(|name| spare.contains(name)).chain(removed);
        releases.inspect(|name| daemon.record_leftover_outcome(roster, name)).cloned().collect()
    }
}
