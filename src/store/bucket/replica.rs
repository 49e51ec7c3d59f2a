//! This process as a member of a bucket: what it may ask for, and what it hears.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::sync::{Notify, oneshot, watch};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    Archive, Ask, Log, Member, MemberId, Objects, Roll,
    contact::Contact,
    ledger::{Entry, Ledger},
};
use crate::{
    model::{Config, Name},
    process::Tenure,
    store::{Mark, Role, StateError, Store, journal::Journal, state::Change},
};

/// A daemon starts after this long whether or not the bucket has answered.
const TIME_FOR_FIRST_CONTACT: Duration = Duration::from_secs(3);
const TRIES_FOR_A_FRESH_LEASE: usize = 3;

pub struct Replica {
    pub id: MemberId,
    pub archive: Archive,
    pub(super) store: Arc<Store>,
    pub(super) lease: Duration,
    pub(super) abort: CancellationToken,
    /// Taken before the store's memory.
    pub(super) desk: Mutex<Desk>,
    pub(super) contact: tokio::sync::Mutex<Contact>,
    pub(super) snapshot_is_due: Notify,
    pub(super) turnover: watch::Sender<()>,
    pub(super) news: watch::Sender<()>,
}

pub(super) struct Desk {
    /// How it wants to stand in the roll.
    pub profile: Member,
    /// The next entry, apart from what the store has to save.
    pub outbox: Entry,
    pub awaited: HashMap<Uuid, oneshot::Sender<Json>>,
    pub halts_changed: Vec<Name>,
    pub tenure: Option<Arc<Tenure>>,
    pub snapshot: Option<Ledger>,
}

/// Withdrawn when it is dropped.
pub struct OpenAsk {
    replica: Arc<Replica>,
    pub id: Uuid,
    /// It is in the log once the store has saved this.
    pub mark: Mark,
    /// Closed if this member is evicted first.
    pub reply: oneshot::Receiver<Json>,
}

impl Drop for OpenAsk {
    fn drop(&mut self) {
        self.replica.settle_own(self.id, Json::Null);
    }
}

impl Replica {
    /// Reads the state into `store`. Only a daemon goes on without it.
    pub(in crate::store) async fn open(
        objects: Objects,
        config: &Config,
        role: Role,
        store: &Arc<Store>,
        abort: &CancellationToken,
    ) -> Result<Self, StateError> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let (name, lease) = (format!("{host}:{}", std::process::id()), config.lease);
        let profile = Member { name, role, lease, edition: None, renewal: 0, seen: Timestamp::UNIX_EPOCH };
        let (_, local) = Journal::read(&config.state_dir)?;
        let halts = local.halts.into_iter().map(|(name, halt)| (name, Some(halt))).collect();
        let outbox =
            Entry { seed: Change { readiness: local.records.into_iter().collect(), halts }, ..Entry::default() };
        let desk =
            Desk { profile, outbox, awaited: HashMap::new(), halts_changed: Vec::new(), tenure: None, snapshot: None };
        let replica = Self {
            id: MemberId(Uuid::now_v7().as_u64_pair().1),
            archive: Archive::new(objects.clone(), &config.state_dir),
            store: store.clone(),
            lease,
            abort: abort.clone(),
            desk: Mutex::new(desk),
            contact: Contact::new(Log::new(objects)).into(),
            snapshot_is_due: Notify::new(),
            turnover: watch::Sender::new(()),
            news: watch::Sender::new(()),
        };
        match role {
            Role::Command => replica.round().await.map(drop)?,
            Role::Serve => match tokio::time::timeout(TIME_FOR_FIRST_CONTACT, replica.round()).await {
                Ok(Ok(_)) => {}
                Err(_) => {
                    store.note_write(Err(replica.archive.objects.unreachable("it has not answered yet").to_string()))
                }
                Ok(Err(error @ StateError::Unreachable { .. })) => store.note_write(Err(error.to_string())),
                Ok(Err(error)) => return Err(error),
            },
        }
        Ok(replica)
    }

    pub fn roll(&self) -> Roll {
        self.store.look(|state| state.roll.clone())
    }

    /// `None` while it has no lease.
    pub fn tenure(&self) -> Option<Arc<Tenure>> {
        self.desk.lock().tenure.clone().filter(|tenure| !tenure.has_lapsed())
    }

    /// Changes with the roll, the halts and the tenure.
    pub fn turnover(&self) -> watch::Receiver<()> {
        self.turnover.subscribe()
    }

    /// Changes when other members have written records or halts.
    pub fn news(&self) -> watch::Receiver<()> {
        self.news.subscribe()
    }

    pub fn take_changed_halts(&self) -> Vec<Name> {
        std::mem::take(&mut self.desk.lock().halts_changed)
    }

    /// What `add` puts on the desk is written with all that the store has been given so far.
    pub(super) fn post(&self, add: impl FnOnce(&mut Desk)) -> Mark {
        let mut desk = self.desk.lock();
        add(&mut desk);
        self.store.change(|_| true)
    }

    pub fn set_edition(&self, edition: Option<String>) -> Option<Mark> {
        let differs = self.desk.lock().profile.edition != edition;
        differs.then(|| self.post(|desk| desk.profile.edition = edition))
    }

    /// The roll shows what was granted once the mark is saved.
    pub fn trade(&self, releases: Vec<Name>, claims: Vec<Vec<Name>>) -> Mark {
        self.post(|desk| {
            let memory = &mut *self.store.memory.lock();
            memory.unsaved.extend(releases.iter().filter_map(|name| memory.lagging.take(name)));
            desk.outbox.releases.extend(releases);
            desk.outbox.claims.extend(claims);
        })
    }

    pub fn ask(self: &Arc<Self>, asset: Option<Name>, errand: Json) -> OpenAsk {
        let (id, (send, reply)) = (Uuid::now_v7(), oneshot::channel());
        let mark = self.post(|desk| {
            desk.awaited.insert(id, send);
            desk.outbox.asks.push((id, Arc::new(Ask { by: self.id, asset, errand })));
        });
        OpenAsk { replica: self.clone(), id, mark, reply }
    }

    /// Withdraws an ask if it is this member's, and gives whoever waits for it this reply.
    pub fn settle_own(&self, ask: Uuid, reply: Json) {
        let asker = self.desk.lock().awaited.remove(&ask);
        if let Some(asker) = asker {
            self.post(|desk| desk.outbox.answers.push((ask, None)));
            _ = asker.send(reply);
        }
    }

    pub fn answer(&self, ask: Uuid, reply: Json) -> Mark {
        self.post(|desk| desk.outbox.answers.push((ask, Some(reply))))
    }

    /// Saves everything and renews the lease, so that what starts now has a whole one and has heard of every halt.
    pub async fn clear_for_start(&self, tenure: &Tenure) {
        for _ in 0..TRIES_FOR_A_FRESH_LEASE {
            self.store.saved(self.post(|_| ())).await;
            if tenure.since_renewal() < super::contact::margin(self.lease) {
                return;
            }
        }
    }
}
