//! Takes and gives up components in a bucket, and lets only those that it holds have Controllers.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::OptionFuture;
use jiff::Timestamp;

use super::{
    Daemon, Gone, Purpose, Roster,
    division::{Bundle, Division},
    roster::Holding,
    seat::Message,
};
use crate::{
    model::{Event, Name, Project, text::count},
    reconcile::{Ambition, Portion, Stake, Standing, divide, keep_debts_of_dropped_edges},
    store::{Mark, MemberId, Replica, Role, Roll},
    supervise::{Context, Fault},
};

/// While something that is not in the roll, such as a running sync, holds a move back.
const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// A command leaves what is free to the daemons for this long, since it may be on its way from one to another.
const DAEMONS_FIRST: Duration = Duration::from_secs(5);

struct Sharing {
    daemon: Arc<Daemon>,
    replica: Arc<Replica>,
    /// Claims and releases that are on their way. There are no others until the roll shows what came of these.
    trade: Option<(Mark, HashSet<Name>)>,
    /// What the roll last showed it to hold.
    held: HashSet<Name>,
    /// The renewal of each member that was in the way when it was first met.
    met: HashMap<MemberId, u64>,
    /// Since when a command has had something to claim.
    deferring: Option<Instant>,
    must_look_again: bool,
}

pub async fn run(daemon: Arc<Daemon>, replica: Arc<Replica>, mut context: Context) -> Result<(), Fault> {
    let (mut turnover, mut reloads) = (replica.turnover(), daemon.reloads());
    let mut division = Division::of(&daemon.roster());
    // After a restart, it is not known what the last trade was.
    let trade = Some((daemon.store.mark(), HashSet::new()));
    let held = daemon.holding.lock().assets.clone().unwrap_or_default();
    let mut sharing = Sharing {
        daemon: daemon.clone(),
        replica,
        trade,
        held,
        met: HashMap::new(),
        deferring: None,
        must_look_again: false,
    };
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
        let daemon = self.daemon.clone();
        let is_draining = daemon.draining.is_cancelled();
        self.must_look_again = is_draining;
        self.replica.set_edition((daemon.purpose == Purpose::Serve && !is_draining).then(|| division.edition.clone()));
        for (post, ids) in roster.by_post(&self.replica.take_changed_halts()) {
            post.seat.send(Message::HaltsChanged(ids));
        }
        self.trade.take_if(|(mark, _)| daemon.store.is_saved(*mark));
        let (tenure, roll) = (self.replica.tenure(), self.replica.roll());
        self.note_grants(&roll, &division.project);

        let Portion { kept, claims, awaited, is_held_back } = self.portion(division, &roll);
        let lacks_some = !(claims.is_empty() && awaited.is_empty());
        self.must_look_again |= is_held_back || (lacks_some && daemon.purpose == Purpose::Once);
        let assets = |at: usize| division.bundles[at].assets.iter().cloned();
        let is_leaving = |name: &Name| self.trade.as_ref().is_some_and(|(_, released)| released.contains(name));
        let kept: HashSet<Name> = kept.into_iter().flat_map(assets).filter(|name| !is_leaving(name)).collect();
        let mut claims: Vec<Vec<Name>> =
            claims.into_iter().map(|claim| claim.into_iter().flat_map(assets).collect()).collect();
        let mut out_of_reach = HashSet::new();
        for (at, bundle) in division.bundles.iter().enumerate() {
            if (bundle.is_selected || awaited.binary_search(&at).is_ok()) && !kept.contains(&bundle.assets[0]) {
                self.meet(bundle, &roll, &division.edition, &mut out_of_reach);
            }
        }
        for (id, _) in
            roll.asks.iter().filter(|(_, ask)| ask.asset.as_ref().is_some_and(|it| out_of_reach.contains(it)))
        {
            self.replica.settle_own(*id, serde_json::json!(Err::<(), _>(Gone::Outdated)));
        }

        let defers = self.defers_to_daemons(&roll, !claims.is_empty());
        self.must_look_again |= defers;
        if self.trade.is_none() && tenure.is_some() {
            claims.retain(|_| !is_draining && !defers);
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

    fn defers_to_daemons(&mut self, roll: &Roll, has_claims: bool) -> bool {
        let is_served = roll.members.values().any(|member| member.role == Role::Serve && member.seems_alive());
        let may_defer = has_claims && is_served && self.daemon.purpose == Purpose::Command;
        self.deferring = may_defer.then(|| self.deferring.unwrap_or_else(Instant::now));
        self.deferring.is_some_and(|since| since.elapsed() < DAEMONS_FIRST)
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

    fn portion(&self, Division { bundles, edition, .. }: &Division, roll: &Roll) -> Portion {
        let me = self.replica.id;
        let asked_by = |is_meant: &dyn Fn(MemberId) -> bool| -> HashSet<&Name> {
            roll.asks.values().filter(|ask| is_meant(ask.by)).filter_map(|ask| ask.asset.as_ref()).collect()
        };
        let (needed, asked) = (asked_by(&|member| member == me), asked_by(&|_| true));
        let stake = |bundle: &Bundle| Stake {
            weight: bundle.assets.len(),
            standing: Standing::of(bundle.assets.iter().map(|name| roll.holders.get(name).copied())),
            is_selected: bundle.is_selected,
            is_needed: bundle.assets.iter().any(|name| needed.contains(name)),
        };
        let is_idle = |at: usize| {
            self.daemon.store.look(|state| {
                let is_syncing = |name| state.records.get(name).is_some_and(|record| record.running.is_some());
                !bundles[at].assets.iter().any(|name| asked.contains(name) || is_syncing(name))
            })
        };
        let peers = roll.members.iter().filter(|(_, member)| member.edition.as_ref() == Some(edition));
        let peers: Vec<MemberId> = peers.map(|(id, _)| *id).collect();
        let ambition = match self.daemon.purpose {
            Purpose::Serve => Ambition::Share(&peers),
            Purpose::Once => Ambition::All,
            Purpose::Command => Ambition::Needed,
        };
        divide(&bundles.iter().map(stake).collect::<Vec<_>>(), me, ambition, is_idle)
    }

    /// Says who is in the way. `--once` waits for a daemon that is dead, and gives way to one that is not.
    fn meet(&mut self, bundle: &Bundle, roll: &Roll, edition: &String, out_of_reach: &mut HashSet<Name>) {
        let mut holders = bundle.assets.iter().filter_map(|name| roll.holder(name));
        let Some((id, member)) = holders.find(|(id, _)| *id != self.replica.id) else { return };
        let is_once = self.daemon.purpose == Purpose::Once;
        let is_other_daemon = member.edition.as_ref().is_some_and(|other| other != edition);
        if is_other_daemon && member.seems_alive() {
            // Its project lacks these Assets, and nobody else can have them while it holds their neighbours.
            out_of_reach.extend(bundle.assets.iter().filter(|name| !roll.holders.contains_key(*name)).cloned());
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
        let releases: Vec<Name> = quiet
            .flat_map(|bundle| &bundle.assets)
            .filter(|name| spare.contains(name))
            .chain(removed)
            .cloned()
            .collect();
        roster.by_post(&releases).for_each(|(post, ids)| daemon.record_leftover_outcomes(post, ids));
        releases
    }
}
