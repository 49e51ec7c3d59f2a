//! A request about an Asset that another member holds goes through the bucket, and its holder carries it out.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

use super::{
    Daemon, Gone, HandOutcome,
    requests::{Errand, Reply, Reserved},
};
use crate::{
    model::{Name, Outcome, Project},
    reconcile::Ticket,
    store::{Mark, OpenAsk, Replica},
    supervise::{Context, Fault},
};

const TIME_TO_ANSWER_AT_SHUTDOWN: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Letter {
    errand: Errand,
    /// How the sender's files define the Asset, where that must be what runs.
    definition: Option<u64>,
}

/// It stands until it is withdrawn, and every member heeds it.
#[derive(Serialize, Deserialize)]
struct Notice {
    ticket: Ticket,
    reserved: Vec<Name>,
}

fn definition(project: &Project, asset: &Name) -> Option<u64> {
    Some(project.asset(project.place(asset)?).portable_fingerprint())
}

impl Daemon {
    pub(super) async fn ask_holder(&self, asset: &Name, errand: Errand) -> Result<Reply, Gone> {
        let replica = self.backend.replica().ok_or(Gone::Elsewhere)?;
        let needs_definition = !matches!(errand, Errand::Nudge(_));
        let definition = needs_definition.then(|| definition(&self.roster().project, asset)).flatten();
        let mut ask = replica.ask(Some(asset.clone()), json!(Letter { errand, definition }));
        self.store.try_saved(ask.mark).await.map_err(Gone::CutOff)?;
        let cut_off = || Gone::CutOff("the lease ran out before an answer came".to_owned());
        let tenure = replica.tenure().ok_or_else(cut_off)?;
        let reply = tokio::select! {
            biased;
            reply = self.unless_draining(&mut ask.reply) => reply?.map_err(|_| cut_off())?,
            () = tenure.lapsed() => return Err(cut_off()),
        };
        serde_json::from_value(reply).unwrap_or(Err(Gone::OtherVersion))
    }

    pub(super) fn tell_of_reservation(&self, ticket: Ticket, assets: &[Name]) -> Option<OpenAsk> {
        Some(self.backend.replica()?.ask(None, json!(Notice { ticket, reserved: assets.to_vec() })))
    }

    /// `None` if this member can no longer do it. The ask then stays open for the next holder.
    async fn answer(&self, replica: &Replica, id: Uuid, asset: Name, letter: Json) -> Option<Mark> {
        self.errands.lock().insert(id, asset.clone());
        let _at_work = scopeguard::guard(self.hold(), |_| _ = self.errands.lock().remove(&id));
        match self.run_for_another(&asset, letter).await {
            Err(Gone::Elsewhere | Gone::Draining) => None,
            Ok(Reply { outcome: Some(HandOutcome::Ran(sync)), .. })
                if sync.outcome == Some(Outcome::Interrupted) && self.draining.is_cancelled() =>
            {
                None
            }
            done => Some(replica.answer(id, json!(done))),
        }
    }

    async fn run_for_another(&self, asset: &Name, letter: Json) -> Result<Reply, Gone> {
        let Letter { errand, definition: expected } = serde_json::from_value(letter).map_err(|_| Gone::OtherVersion)?;
        if expected.is_some() && expected != definition(&self.roster().project, asset) {
            return Err(Gone::Outdated);
        }
        self.run_here(asset, &errand).await
    }
}

/// Each is let go when its ask is no longer open.
enum Taken {
    Reservation {
        _kept: Reserved,
    },
    Running {
        _cancel: DropGuard,
    },
    /// If the ask is still open once this is saved, the answer was refused.
    Answered(Mark),
}

pub async fn run(daemon: Arc<Daemon>, replica: Arc<Replica>, mut context: Context) -> Result<(), Fault> {
    let (mut turnover, mut reloads) = (replica.turnover(), daemon.reloads());
    let (mut taken, mut running) = (HashMap::<Uuid, Taken>::new(), FuturesUnordered::new());
    context.ready();
    'listen: loop {
        taken.retain(|_, taken| !matches!(taken, Taken::Answered(mark) if daemon.store.is_saved(*mark)));
        let (roll, roster) = (replica.roll(), daemon.roster());
        taken.retain(|id, _| roll.asks.contains_key(id));
        for (&id, ask) in roll.asks.iter().filter(|_| !daemon.draining.is_cancelled()) {
            match &ask.asset {
                _ if taken.contains_key(&id) => {}
                None if ask.by == replica.id => {}
                None => {
                    let Ok(Notice { ticket, reserved }) = Notice::deserialize(&ask.errand) else { continue };
                    taken.insert(id, Taken::Reservation { _kept: daemon.reserve_here(ticket, reserved) });
                }
                Some(asset) if roster.locate(asset).is_some_and(|(post, _)| post.is_leased()) => {
                    let withdrawn = CancellationToken::new();
                    taken.insert(id, Taken::Running { _cancel: withdrawn.clone().drop_guard() });
                    let answer = daemon.answer(&replica, id, asset.clone(), ask.errand.clone());
                    running.push(withdrawn.run_until_cancelled_owned(answer).map(move |mark| (id, mark.flatten())));
                }
                Some(_) => {}
            }
        }
        drop((roll, roster));
        loop {
            tokio::select! {
                () = context.stop.cancelled() => break 'listen,
                _ = turnover.changed() => break,
                _ = reloads.changed() => break,
                Some(first) = running.next() => {
                    let (more, mut any_is_open) = (std::iter::from_fn(|| running.next().now_or_never()?), false);
                    for (id, answered) in std::iter::once(first).chain(more) {
                        any_is_open |= answered.is_none();
                        taken.remove(&id);
                        taken.extend(answered.map(|mark| (id, Taken::Answered(mark))));
                    }
                    if any_is_open {
                        break;
                    }
                }
            }
        }
    }
    _ = tokio::time::timeout(TIME_TO_ANSWER_AT_SHUTDOWN, running.count()).await;
    Ok(())
}
