//! The entries of the log, and what they add up to. These types are the stored format.
//!
//! An entry only proposes. Every reader applies the same rules to it, so all agree on what it did,
//! however late it landed. That is how the writes of a stale owner are refused.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use uuid::Uuid;

use crate::{
    model::{Name, between},
    store::{Role, State, state::Change},
};

/// One process, for as long as it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub(super) u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Its host and process id.
    pub name: String,
    pub role: Role,
    /// How long its lease lasts after each of its entries.
    pub lease: Duration,
    /// Members with the same one divide the same work. `None` takes no share.
    pub edition: Option<String>,
    /// The position of its last entry.
    pub renewal: u64,
    /// That entry's time by the member's own clock. It is for showing, and decides nothing.
    pub seen: Timestamp,
}

impl Member {
    /// A guess from two clocks, for a reader that has no time to watch the lease.
    pub fn seems_alive(&self) -> bool {
        between(self.seen, Timestamp::now()) < self.lease * 2
    }
}

/// Something for the holder of an Asset to do or, with no Asset, for all to heed while it stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ask {
    pub by: MemberId,
    pub asset: Option<Name>,
    pub errand: Json,
}

/// Who is there, what each holds, and what they have asked of each other.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Roll {
    pub members: BTreeMap<MemberId, Member>,
    pub holders: Arc<HashMap<Name, MemberId>>,
    pub asks: Arc<BTreeMap<Uuid, Arc<Ask>>>,
}

impl Roll {
    pub fn holder(&self, asset: &str) -> Option<(MemberId, &Member)> {
        self.holders.get(asset).map(|id| (*id, &self.members[id]))
    }

    pub fn holds(&self, member: MemberId, asset: &str) -> bool {
        self.holders.get(asset) == Some(&member)
    }

    fn dismiss(&mut self, member: MemberId) {
        self.members.remove(&member);
        Arc::make_mut(&mut self.holders).retain(|_, holder| *holder != member);
        Arc::make_mut(&mut self.asks).retain(|_, ask| ask.by != member);
    }
}

/// Its parts apply in this order.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub by: MemberId,
    pub at: Timestamp,
    /// How far its writer had read, which tells a lost entry from one not yet written.
    pub after: u64,
    /// A local state to begin with. It counts only while the log holds no record or halt.
    #[serde(skip_serializing_if = "Change::is_empty")]
    pub seed: Change,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joins: Option<Member>,
    #[serde(skip_serializing_if = "Change::is_empty")]
    pub change: Change,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub asks: Vec<(Uuid, Arc<Ask>)>,
    /// From the holder, or with no reply from the one who asked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<(Uuid, Option<Json>)>,
    /// Each member goes only if that renewal is still its last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evicts: Vec<(MemberId, u64)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub releases: Vec<Name>,
    /// Each is granted whole or not at all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<Vec<Name>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub leaves: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// Of the last entry that it includes.
    pub position: u64,
    pub state: State,
}

/// What some entries did.
#[derive(Default)]
pub struct Effects {
    /// Assets whose records were offered, taken or not.
    pub written: Vec<Name>,
    pub halted: Vec<Name>,
    pub granted: Vec<Name>,
    pub replies: Vec<(Uuid, Json)>,
    pub evicted: Vec<(MemberId, Member)>,
    /// Whether more of the roll moved than the times of renewal.
    pub is_turnover: bool,
    /// The ledger was read afresh, so anything may have happened.
    pub is_total: bool,
}

impl Ledger {
    pub fn is_blank(&self) -> bool {
        self.state.records.is_empty() && self.state.halts.is_empty()
    }

    pub fn apply(&mut self, entry: Entry, effects: &mut Effects) {
        let Entry { by, at, after: _, seed, joins, mut change, asks, answers, evicts, releases, claims, leaves } =
            entry;
        self.position += 1;
        if self.is_blank() && !seed.is_empty() {
            effects.is_total = true;
            self.state.apply(seed);
        }
        effects.is_turnover |= joins.is_some() || leaves;
        effects.is_turnover |= asks.len() + answers.len() + evicts.len() + releases.len() + claims.len() > 0;
        self.state.roll.members.extend(joins.map(|member| (by, member)));

        effects.written.extend(change.readiness.keys().cloned());
        effects.halted.extend(change.halts.keys().cloned());
        change.readiness.retain(|name, _| self.state.roll.holds(by, name));
        self.state.apply(change);

        let roll = &mut self.state.roll;
        let Some(member) = roll.members.get_mut(&by) else { return };
        (member.renewal, member.seen) = (self.position, at);
        if !asks.is_empty() {
            Arc::make_mut(&mut roll.asks).extend(asks);
        }
        for (id, reply) in answers {
            let may_answer = |ask: &Arc<Ask>| match reply {
                Some(_) => ask.asset.as_ref().is_some_and(|name| roll.holds(by, name)),
                None => ask.by == by,
            };
            if roll.asks.get(&id).is_some_and(may_answer) {
                Arc::make_mut(&mut roll.asks).remove(&id);
                effects.replies.extend(reply.map(|reply| (id, reply)));
            }
        }
        for (id, renewal) in evicts {
            if let Some(member) = roll.members.get(&id).filter(|member| member.renewal == renewal && id != by) {
                effects.evicted.push((id, member.clone()));
                roll.dismiss(id);
            }
        }
        for name in releases {
            if roll.holds(by, &name) {
                Arc::make_mut(&mut roll.holders).remove(&name);
            }
        }
        for mut claim in claims {
            claim.retain(|name| !roll.holds(by, name));
            if claim.iter().all(|name| !roll.holders.contains_key(name)) {
                Arc::make_mut(&mut roll.holders).extend(claim.iter().map(|name| (name.clone(), by)));
                effects.granted.extend(claim);
            }
        }
        if leaves {
            roll.dismiss(by);
        }
    }
}
