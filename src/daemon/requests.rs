//! What a person can ask of the Controllers. Assets go by name, so a request survives a reload.

use std::sync::Arc;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{Daemon, Post, seat::Message};
use crate::{
    model::{AssetId, Cause, Halt, Name, Outcome, Record, Stage, SyncSummary},
    reconcile::{AssetInput, HandSync, Ticket},
    store::{Mark, OpenAsk},
};

/// A request that a restart or a reload dropped is made again, at most this often.
const TRIES: usize = 5;

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Gone {
    #[error("Nagi is shutting down")]
    Draining,
    #[error("the Controller keeps restarting")]
    Restarted,
    #[error("a reload has removed or changed `{0}`")]
    Changed(Name),
    #[error("this is in force, but a restart would forget it: {0}")]
    Unsaved(String),
    #[error("another replica holds the Asset")]
    Elsewhere,
    #[error("the replica that holds the Asset cannot be asked: {0}")]
    CutOff(String),
    #[error("the replica that holds the Asset runs another definition of it")]
    Outdated,
    #[error("the replica that holds the Asset runs another version of Nagi")]
    OtherVersion,
}

#[derive(Serialize, Deserialize)]
pub enum HandOutcome {
    Ran(Arc<SyncSummary>),
    Halted,
    Stopped,
    /// Its batch left it out, since something above it failed.
    PassedOver,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Nudge {
    Resume,
    Trigger { changed: bool },
}

/// What the holder of an Asset does for a person.
#[derive(Serialize, Deserialize)]
pub(super) enum Errand {
    Nudge(Nudge),
    Evaluate,
    /// If the entry's sync still has this name.
    Sync(HandSync, Name),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Reply {
    pub outcome: Option<HandOutcome>,
    /// After the evaluation.
    record: Option<Arc<Record>>,
}

/// Keeps Controllers from starting syncs that a sync by hand is about to make, until it is dropped.
pub struct Reservation {
    here: Reserved,
    _elsewhere: Option<OpenAsk>,
    force: bool,
}

pub(super) struct Reserved {
    daemon: Arc<Daemon>,
    assets: Vec<Name>,
    ticket: Ticket,
}

impl Daemon {
    pub(super) async fn unless_draining<T>(&self, answer: impl Future<Output = T>) -> Result<T, Gone> {
        self.draining.run_until_cancelled(answer).await.ok_or(Gone::Draining)
    }

    /// Halts live in the store, so that they work even while a Controller is down.
    pub async fn set_halts(&self, assets: &[Name], halt: Option<&Halt>) -> Result<(), Gone> {
        let mark = self.store.set_halts(assets.iter().cloned(), halt);
        self.roster().by_post(assets).for_each(|(post, ids)| post.seat.send(Message::HaltsChanged(ids)));
        self.store.try_saved(mark).await.map_err(Gone::Unsaved)
    }

    /// Returns when the result is saved.
    pub async fn nudge(&self, assets: &[Name], nudge: Nudge) -> Result<(), Gone> {
        let roster = self.roster();
        let is_here = |name: &Name| roster.locate(name).is_none_or(|(post, _)| post.is_held());
        let (here, mut elsewhere): (Vec<Name>, Vec<Name>) = assets.iter().cloned().partition(is_here);
        match self.nudge_here(&here, nudge).await {
            Err(Gone::Elsewhere) => elsewhere.extend(here),
            done => done?,
        }
        try_join_all(elsewhere.iter().map(|asset| self.ask_holder(asset, Errand::Nudge(nudge)))).await.map(drop)
    }

    /// Evaluates in full, blocked or not, after any sync of its own that is running.
    pub async fn evaluate(&self, asset: &Name) -> Result<Arc<Record>, Gone> {
        match self.evaluate_here(asset).await {
            Err(Gone::Elsewhere) => {
                Box::pin(self.ask_holder(asset, Errand::Evaluate)).await?.record.ok_or(Gone::OtherVersion)
            }
            done => done,
        }
    }

    pub fn reserve(self: &Arc<Self>, assets: Vec<Name>, force: bool) -> Reservation {
        // Other replicas hear of it too, so a number of this process would not do.
        let ticket = Ticket(Uuid::now_v7().as_u64_pair().1);
        Reservation {
            _elsewhere: self.tell_of_reservation(ticket, &assets),
            here: self.reserve_here(ticket, assets),
            force,
        }
    }

    pub(super) fn reserve_here(self: &Arc<Self>, ticket: Ticket, assets: Vec<Name>) -> Reserved {
        self.reservations.lock().insert(ticket, (assets.iter().cloned().collect(), Timestamp::now()));
        self.send_inputs(&assets, || AssetInput::Reserve(ticket));
        Reserved { daemon: self.clone(), assets, ticket }
    }

    pub(super) async fn run_here(&self, asset: &Name, errand: &Errand) -> Result<Reply, Gone> {
        match errand {
            Errand::Nudge(nudge) => {
                self.nudge_here(std::slice::from_ref(asset), *nudge).await.map(|()| Reply::default())
            }
            Errand::Evaluate => Ok(Reply { outcome: None, record: Some(self.evaluate_here(asset).await?) }),
            Errand::Sync(order, sync) => Box::pin(self.sync_here(asset, order, sync)).await,
        }
    }

    async fn nudge_here(&self, assets: &[Name], nudge: Nudge) -> Result<(), Gone> {
        let input = || match nudge {
            Nudge::Resume => AssetInput::Resume,
            Nudge::Trigger { changed } => AssetInput::Trigger { changed },
        };
        for _ in 0..TRIES {
            let roster = self.roster();
            let still_held =
                || roster.by_post(assets).all(|(post, _)| post.is_leased()).then_some(()).ok_or(Gone::Elsewhere);
            still_held()?;
            if let Ok(marks) = self.unless_draining(try_join_all(self.send_inputs(assets, input))).await? {
                self.store.try_saved(marks.into_iter().max().unwrap_or_default()).await.map_err(Gone::Unsaved)?;
                // Otherwise the write may have been refused.
                return still_held();
            }
        }
        Err(Gone::Restarted)
    }

    fn send_inputs(&self, assets: &[Name], input: impl Fn() -> AssetInput) -> Vec<oneshot::Receiver<Mark>> {
        let send = |(post, ids): (&Post, Vec<AssetId>)| {
            let (reply, applied) = oneshot::channel();
            self.revive(post);
            post.seat.send(Message::Apply(ids.into_iter().map(|id| (id, input())).collect(), reply));
            applied
        };
        self.roster().by_post(assets).map(send).collect()
    }

    async fn evaluate_here(&self, asset: &Name) -> Result<Arc<Record>, Gone> {
        for _ in 0..TRIES {
            let (reply, evaluated) = oneshot::channel();
            self.send_to(asset, |_, id| Some(Message::Evaluate { id, ticket: Ticket(self.serial()), reply }))?;
            if let Ok(record) = self.unless_draining(evaluated).await? {
                return Ok(record);
            }
        }
        Err(Gone::Restarted)
    }

    fn send_to(&self, asset: &Name, message: impl FnOnce(&Post, AssetId) -> Option<Message>) -> Result<(), Gone> {
        let (roster, changed) = (self.roster(), || Gone::Changed(asset.clone()));
        let (post, id) = roster.locate(asset).ok_or_else(changed)?;
        if !post.is_leased() {
            return Err(Gone::Elsewhere);
        }
        self.revive(post);
        post.seat.send(message(post, id).ok_or_else(changed)?);
        Ok(())
    }

    fn has_lost(&self, asset: &Name) -> bool {
        self.roster().locate(asset).is_some_and(|(post, _)| !post.is_leased())
    }

    /// The Asset's latest sync, if it already is the one that is asked for: an earlier holder began it, or
    /// a batch that this reservation's own sync led took the Asset along.
    fn already_made(&self, ticket: Ticket, asset: &Name, sync: &Name) -> Option<Uuid> {
        let (roster, record) = (self.roster(), self.store.look(|state| state.records.get(asset).cloned())?);
        let latest = record.latest_sync()?;
        let is_in_batch = roster.project.asset(roster.project.place(asset)?).generated.is_some()
            && self.reservations.lock().get(&ticket).is_some_and(|(_, since)| latest.started >= *since)
            && (&latest.cause, &latest.sync) == (&Cause::ByHand, sync);
        let is_inherited =
            record.running.as_ref().or(record.unjudged.as_ref()).is_some_and(|run| run.ticket == Some(ticket.0));
        (is_in_batch || is_inherited).then_some(latest.id)
    }

    async fn sync_here(&self, asset: &Name, order: &HandSync, sync: &Name) -> Result<Reply, Gone> {
        if let Some(id) = self.already_made(order.ticket, asset, sync) {
            let record = self.evaluate_here(asset).await?;
            let is_done = |last: &Arc<SyncSummary>| last.id == id && last.outcome != Some(Outcome::Interrupted);
            if let Some(summary) = record.last_sync.clone().filter(is_done) {
                return Ok(Reply { outcome: Some(HandOutcome::Ran(summary)), record: Some(record) });
            }
        }
        for _ in 0..TRIES {
            let ((ended, mut has_ended), (judged, is_judged)) = (oneshot::channel(), oneshot::channel());
            self.send_to(asset, |post, id| {
                let now_there = &post.seat.component.asset(id).on_drift.get(order.entry)?.sync.as_ref()?.name;
                (now_there == sync).then(|| Message::Sync { id, order: order.clone(), ended, judged })
            })?;
            let outcome = match self.unless_draining(&mut has_ended).await {
                Ok(outcome) => outcome,
                // A running sync finishes in spite of a shutdown, and one that has not begun never will.
                Err(_) if self.running.is_running(asset) => has_ended.await,
                Err(_) => Ok(has_ended.try_recv().unwrap_or(HandOutcome::Stopped)),
            };
            let outcome = match outcome {
                // The next holder takes its Job over, or runs it again.
                Ok(HandOutcome::Ran(summary))
                    if summary.outcome == Some(Outcome::Interrupted) && self.has_lost(asset) =>
                {
                    return Err(Gone::Elsewhere);
                }
                Ok(HandOutcome::Stopped) if self.draining.is_cancelled() => return Err(Gone::Draining),
                Ok(HandOutcome::Stopped) | Err(_) => continue,
                Ok(outcome) => outcome,
            };
            let record = match (&outcome, self.unless_draining(is_judged).await) {
                (HandOutcome::Ran(_), Ok(Ok(record))) => Some(record),
                (HandOutcome::Ran(_), Ok(Err(_))) => self.evaluate_here(asset).await.ok(),
                _ => None,
            };
            return Ok(Reply { outcome: Some(outcome), record });
        }
        Err(Gone::Restarted)
    }
}

impl Reservation {
    /// Runs the sync of that entry, if it still has that name. Gives the record after the evaluation that follows.
    pub async fn sync(
        &self,
        asset: &Name,
        (entry, sync): (usize, &Name),
        stages: &[Stage],
    ) -> Result<(HandOutcome, Option<Arc<Record>>), Gone> {
        let Reserved { daemon, ticket, .. } = &self.here;
        let order = HandSync { ticket: *ticket, entry, stages: stages.to_vec(), force: self.force };
        let errand = Errand::Sync(order, sync.clone());
        let Reply { outcome, record } = match daemon.run_here(asset, &errand).await {
            Err(Gone::Elsewhere) => match daemon.ask_holder(asset, errand).await? {
                // A holder that is shutting down leaves the verdict to the next.
                Reply { outcome: outcome @ Some(HandOutcome::Ran(_)), record: None } => {
                    Reply { outcome, record: daemon.evaluate(asset).await.ok() }
                }
                reply => reply,
            },
            done => done?,
        };
        Ok((outcome.ok_or(Gone::OtherVersion)?, record))
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.daemon.reservations.lock().remove(&self.ticket);
        self.daemon.send_inputs(&self.assets, || AssetInput::Withdraw(self.ticket));
    }
}
