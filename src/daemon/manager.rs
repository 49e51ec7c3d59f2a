//! Keeps the running subtrees matching the project: brings back one that gave up, after a pause
//! that supervisors do not have, and replaces those that a reload changed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::{Mutex, mpsc, oneshot, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{Daemon, Gone, Post, Purpose, roster::Holding};
use crate::{
    model::{Event, Name, Place, Project, back_off, roughly},
    supervise::{Context, Exit, Fault},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// A component counts as back once it has run for this long, so that a crash loop is told once.
const STEADY: Duration = Duration::from_secs(10);

enum Order {
    /// Answered with how many components were started.
    Reload(Arc<Project>, Vec<Place>, oneshot::Sender<usize>),
    Reseat(Holding, oneshot::Sender<usize>),
    Revive(Name),
    Ping(oneshot::Sender<()>),
}

pub struct Inbox {
    send: mpsc::UnboundedSender<Order>,
    receive: Mutex<mpsc::UnboundedReceiver<Order>>,
    reloads: watch::Sender<()>,
}

impl Default for Inbox {
    fn default() -> Self {
        let (send, receive) = mpsc::unbounded_channel();
        Self { send, receive: Mutex::new(receive), reloads: watch::Sender::new(()) }
    }
}

impl Inbox {
    pub fn reloads(&self) -> watch::Receiver<()> {
        self.reloads.subscribe()
    }
}

impl Daemon {
    /// Replaces the components that differ, and says how many were started.
    pub async fn reload(&self, project: Arc<Project>, selected: Vec<Place>) -> Result<usize, Gone> {
        let (reply, replaced) = oneshot::channel();
        _ = self.manager.send.send(Order::Reload(project, selected, reply));
        self.unless_draining(replaced).await?.map_err(|_| Gone::Restarted)
    }

    /// Starts and stops Controllers to match what it now holds.
    pub(super) async fn reseat(&self, holding: Holding) -> Result<usize, Gone> {
        let (reply, replaced) = oneshot::channel();
        _ = self.manager.send.send(Order::Reseat(holding, reply));
        self.unless_draining(replaced).await?.map_err(|_| Gone::Restarted)
    }

    /// Changes with each reload that succeeds, and with what this replica holds.
    pub fn reloads(&self) -> watch::Receiver<()> {
        self.manager.reloads()
    }

    /// Starts a component that gave up, or that a command has not needed yet.
    pub fn revive(&self, post: &Post) {
        if post.is_held() && !post.subtree.node().is_running() {
            _ = self.manager.send.send(Order::Revive(post.name().clone()));
        }
    }

    /// Returns once the manager and the store have both answered.
    pub async fn is_responsive(&self) -> bool {
        let (reply, answered) = oneshot::channel();
        _ = self.manager.send.send(Order::Ping(reply));
        self.store.mark();
        answered.await.is_ok()
    }
}

struct Charge {
    post: Post,
    /// `None` while it is down.
    stop: Option<CancellationToken>,
    since: Instant,
    give_ups: u32,
}

enum Happening {
    Ended(Name, Exit),
    /// With the time at which the pause began.
    PauseOver(Name, Instant),
    /// With the time at which it came back.
    Steady(Name, Instant),
}

struct Manager {
    daemon: Arc<Daemon>,
    charges: HashMap<Name, Charge>,
    happenings: FuturesUnordered<BoxFuture<'static, Happening>>,
}

pub async fn run(daemon: Arc<Daemon>, mut context: Context) -> Result<(), Fault> {
    let mut orders = daemon.manager.receive.lock().await;
    let mut manager = Manager { daemon: daemon.clone(), charges: HashMap::new(), happenings: FuturesUnordered::new() };
    manager.take_charge();
    context.ready();
    loop {
        tokio::select! {
            biased;
            () = context.stop.cancelled() => return Ok(()),
            Some(happening) = manager.happenings.next() => manager.note(happening)?,
            Some(order) = orders.recv() => match order {
                Order::Reload(project, selected, reply) => drop(reply.send(manager.reload(project, &selected).await?)),
                Order::Reseat(holding, reply) => {
                    // If it crashes on the way, the roster is as before, and so must this be.
                    let before = std::mem::replace(&mut *daemon.holding.lock(), holding);
                    let undo = scopeguard::guard(before, |before| *daemon.holding.lock() = before);
                    let roster = daemon.roster();
                    _ = reply.send(manager.reload(roster.project.clone(), &roster.selected()).await?);
                    scopeguard::ScopeGuard::into_inner(undo);
                }
                Order::Revive(name) => manager.start(&name),
                Order::Ping(reply) => drop(reply.send(())),
            },
        }
    }
}

impl Manager {
    /// Starts each post of the roster that is not in its charge yet, and says how many.
    fn take_charge(&mut self) -> usize {
        let before = self.charges.len();
        for post in &self.daemon.roster().posts {
            if post.is_held() && !self.charges.contains_key(post.name()) {
                let charge = Charge { post: post.clone(), stop: None, since: Instant::now(), give_ups: 0 };
                self.charges.insert(post.name().clone(), charge);
                // A command wakes only the components that it asks something of.
                if self.daemon.purpose != Purpose::Command {
                    self.start(post.name());
                }
            }
        }
        self.charges.len() - before
    }

    fn start(&mut self, name: &Name) {
        let Some(charge) = self.charges.get_mut(name).filter(|charge| charge.stop.is_none()) else { return };
        let Some(member) = self.daemon.components.start(charge.post.subtree.clone()) else { return };
        (charge.stop, charge.since) = (Some(member.stop), Instant::now());
        if charge.give_ups > 0 {
            let (name, began) = (name.clone(), charge.since);
            self.happenings.push(tokio::time::sleep(STEADY).map(move |()| Happening::Steady(name, began)).boxed());
        }
        let name = name.clone();
        let exit = member.ended.map(|ended| ended.unwrap_or_else(|error| Exit::Abnormal(error.to_string())));
        self.happenings.push(exit.map(|exit| Happening::Ended(name, exit)).boxed());
    }

    fn note(&mut self, happening: Happening) -> Result<(), Fault> {
        match happening {
            Happening::PauseOver(name, began) => {
                if self.charges.get(&name).is_some_and(|charge| charge.since == began) {
                    self.start(&name);
                }
            }
            Happening::Steady(name, began) => {
                if let Some(charge) = self.charges.get(&name).filter(|charge| charge.since == began) {
                    self.daemon.announce(charge.post.first_asset(), Event::GaveUp(None));
                }
            }
            Happening::Ended(name, exit) => {
                let Some(charge) = self.charges.get_mut(&name) else { return Ok(()) };
                charge.stop = None;
                let Exit::Abnormal(reason) = exit else { return Ok(()) };
                if self.daemon.purpose != Purpose::Serve {
                    return Err(format!("the component of {name} gave up: {reason}").into());
                }
                // A component that ran well for a while starts again from the shortest pause.
                let earlier = if charge.since.elapsed() > LONGEST_PAUSE { 0 } else { charge.give_ups };
                let (pause, began) = (back_off(FIRST_PAUSE, LONGEST_PAUSE, earlier), Instant::now());
                (charge.give_ups, charge.since) = (earlier + 1, began);
                self.daemon.announce(
                    charge.post.first_asset(),
                    Event::GaveUp(Some(format!("comes back in {}: {reason}", roughly(pause)))),
                );
                self.happenings
                    .push(tokio::time::sleep(pause).map(move |()| Happening::PauseOver(name, began)).boxed());
            }
        }
        Ok(())
    }

    /// Every old Controller has stopped before a new one starts, so no Asset ever has two.
    async fn reload(&mut self, project: Arc<Project>, selected: &[Place]) -> Result<usize, Fault> {
        let roster = self.daemon.plan_roster(project, selected);
        let is_kept = |post: &&Post| self.charges.get(post.name()).is_some_and(|charge| charge.post.is_same(post));
        let kept: HashSet<&Name> = roster.posts.iter().filter(is_kept).map(Post::name).collect();
        let leaving: Vec<(Name, Charge)> = self.charges.extract_if(|name, _| !kept.contains(name)).collect();
        let running = leaving.iter().filter_map(|(name, charge)| charge.stop.as_ref().map(|stop| (name, stop)));
        let mut stopping: HashSet<&Name> = running.inspect(|(_, stop)| stop.cancel()).map(|(name, _)| name).collect();
        while !stopping.is_empty()
            && let Some(happening) = self.happenings.next().await
        {
            if let Happening::Ended(name, _) = &happening {
                stopping.remove(name);
            }
            self.note(happening)?;
        }
        let is_unsteady =
            |charge: &Charge| charge.give_ups > 0 && (charge.stop.is_none() || charge.since.elapsed() < STEADY);
        for (_, charge) in leaving.iter().filter(|(_, charge)| is_unsteady(charge)) {
            self.daemon.announce(charge.post.first_asset(), Event::GaveUp(None));
        }
        self.daemon.install(roster);
        leaving.iter().for_each(|(_, charge)| charge.post.seat.retire());
        self.daemon.manager.reloads.send_replace(());
        Ok(self.take_charge())
    }
}
