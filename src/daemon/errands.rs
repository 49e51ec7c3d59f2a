//! A request about an Asset that another member holds goes through the bucket, and its holder carries it out.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

use super::{
    Daemon, Gone,
    requests::{Errand, Reply, Reserved},
};
use crate::{
    model::{Name, Project},
    reconcile::Ticket,
    store::{Mark, OpenAsk, Replica},
    supervise::{Context, Fault},
};

const TIME_TO_ANSWER_AT_SHUTDOWN: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Letter {
    errand: Errand,
    /// How the sender's files define the Asset, where that must be what runs.
    definition: Option<String>,
}

/// It stands until it is withdrawn, and every member heeds it.
#[derive(Serialize, Deserialize)]
struct Notice {
    ticket: Ticket,
    reserved: Vec<Name>,
}

/// The same on every machine, wherever the project's folder is.
fn definition(project: &Project, asset: &Name) -> Option<String> {
    let asset = project.asset(project.place(asset)?);
    let text = json!((&asset.conditions, &asset.on_drift, &asset.version, &asset.table)).to_string();
    Some(blake3::hash(text.replace(&*project.dir.to_string_lossy(), "").as_bytes()).to_hex()[..16].to_owned())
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

    async fn run_for_another(&self, asset: &Name, letter: Json) -> Result<Reply, Gone> {
        let _busy = self.hold();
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
    // An errand that this member can no longer do stays open for the next holder.
    let finish = |id, done: Option<Result<Reply, Gone>>| match done? {
        Err(Gone::Elsewhere | Gone::Draining) => None,
        done => Some(Taken::Answered(replica.answer(id, json!(done)))),
    };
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
                    let (withdrawn, asset, letter, daemon) =
                        (CancellationToken::new(), asset.clone(), ask.errand.clone(), &daemon);
                    taken.insert(id, Taken::Running { _cancel: withdrawn.clone().drop_guard() });
                    running.push(async move {
                        (id, withdrawn.run_until_cancelled(daemon.run_for_another(&asset, letter)).await)
                    });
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
                Some((id, done)) = running.next() => match finish(id, done) {
                    Some(answered) => drop(taken.insert(id, answered)),
                    None => break drop(taken.remove(&id)),
                },
            }
        }
    }
    let rest = running.for_each(|(id, done)| async move {
        finish(id, done);
    });
    _ = tokio::time::timeout(TIME_TO_ANSWER_AT_SHUTDOWN, rest).await;
    Ok(())
}
