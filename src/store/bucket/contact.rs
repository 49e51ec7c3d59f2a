//! Keeps a member in touch with the log: reads it, writes to it, renews the lease and evicts the silent.
//!
//! No two clocks are compared. A member counts its lease from before it sends an entry, and the
//! others count it from after they have read that entry, so it always ends first for its holder.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use tokio::time::sleep;

use super::{
    Log, MemberId, Replica,
    ledger::{Effects, Entry},
    log::{Draft, KEPT_FOR, compact},
};
use crate::{
    model::Name,
    process::{Tenure, uptime},
    store::{Mark, StateError},
};

/// How long changes gather before a write that nobody waits for.
const GATHER: Duration = Duration::from_millis(500);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
/// While a person may be waiting for another member.
const QUICK_POLL: Duration = Duration::from_millis(100);
const QUICK_FOR: Duration = Duration::from_secs(2);
const RENEWALS_A_LEASE: u32 = 4;
const TIME_TO_LEAVE: Duration = Duration::from_secs(20);

/// The others wait this much longer than a lease, which covers the time from a renewal to the start of a sync.
pub(super) fn margin(lease: Duration) -> Duration {
    lease / 10
}

pub(super) struct Contact {
    log: Log,
    is_tested: bool,
    /// With the mark that it will have saved.
    pending: Option<(Draft, Mark)>,
    /// Each member's last renewal, and when it was read.
    heard: HashMap<MemberId, (u64, Duration)>,
    quick_until: Duration,
}

impl Contact {
    pub fn new(log: Log) -> Self {
        Self { log, is_tested: false, pending: None, heard: HashMap::new(), quick_until: Duration::ZERO }
    }

    fn silent(&self, me: MemberId) -> Vec<(MemberId, u64)> {
        let members = self.log.ledger.state.roll.members.iter().filter(|(id, _)| **id != me);
        let is_overdue = |id, lease| self.heard.get(id).is_some_and(|(_, at)| uptime() > *at + lease + margin(lease));
        members.filter(|(id, member)| is_overdue(id, member.lease)).map(|(id, member)| (*id, member.renewal)).collect()
    }
}

impl Replica {
    pub(in crate::store) async fn keep_in_touch(&self) {
        let rounds = async {
            loop {
                let written = self.round().await.map_err(|error| error.to_string());
                let (has_failed, poll) = (written.is_err(), SLOWEST_POLL.min(self.lease / 8));
                self.store.note_write(written);
                let is_quick = !has_failed && uptime() < self.contact.lock().await.quick_until;
                tokio::select! {
                    () = sleep(if is_quick { poll.min(QUICK_POLL) } else { poll }) => {}
                    () = self.store.write_is_due(GATHER), if !has_failed => {}
                }
            }
        };
        let watch_lease = async {
            let mut turnover = self.turnover();
            loop {
                let Some(tenure) = self.tenure() else {
                    _ = turnover.changed().await;
                    continue;
                };
                tenure.lapsed().await;
                tracing::error!("its lease was not renewed in time, so this replica ends its syncs and starts nothing");
                self.turnover.send_replace(());
            }
        };
        let snapshots = async {
            loop {
                self.snapshot_is_due.notified().await;
                self.write_snapshot().await;
            }
        };
        tokio::join!(rounds, watch_lease, snapshots);
    }

    async fn write_snapshot(&self) {
        let Some(ledger) = self.desk.lock().snapshot.clone() else { return };
        let position = ledger.position;
        if let Err(error) = compact(&self.archive.objects, ledger, KEPT_FOR).await {
            tracing::warn!("the log of the state stays longer than it needs to: {error}");
        }
        self.desk.lock().snapshot.take_if(|due| due.position == position);
    }

    pub(in crate::store) async fn leave(&self) -> Result<(), String> {
        if !self.roll().members.contains_key(&self.id) && self.store.memory.lock().unsaved_halts.is_empty() {
            return Ok(());
        }
        let mark = self.post(|desk| desk.outbox.leaves = true);
        let leave = async {
            while self.round().await?.is_none_or(|saved| saved < mark) {}
            Ok::<_, StateError>(())
        };
        let left = tokio::time::timeout(TIME_TO_LEAVE, leave).await;
        left.unwrap_or_else(|_| Err(self.archive.objects.unreachable("it did not answer")))
            .map_err(|it| it.to_string())?;
        _ = tokio::time::timeout(TIME_TO_LEAVE, self.write_snapshot()).await;
        Ok(())
    }

    /// Reads what is new and writes what is due. Gives the mark that it has saved, if any.
    pub(super) async fn round(&self) -> Result<Option<Mark>, StateError> {
        let contact = &mut *self.contact.lock().await;
        let away = contact.log.time_away();
        let is_due = || {
            let renewal_is_due = |tenure: &Tenure| tenure.since_renewal() >= self.lease / RENEWALS_A_LEASE;
            self.store.has_unsaved() || self.tenure().is_none_or(|tenure| renewal_is_due(&tenure))
        };
        // Alone, it would nearly always find nothing, and a write tells it if it is wrong.
        if contact.log.ledger.state.roll.members.len() != 1 || contact.pending.is_some() || !is_due() {
            let read = contact.log.read_on().await;
            self.absorb(contact);
            read?;
        }
        if !contact.is_tested {
            contact.log.test_conditional_writes().await?;
            contact.is_tested = true;
        }
        // The others may have been cut off too, so they get time to renew.
        if away.is_some_and(|away| away > self.lease / 2) {
            for (id, (_, at)) in &mut contact.heard {
                let lease = contact.log.ledger.state.roll.members[id].lease;
                *at = (*at).max(uptime().saturating_sub(lease * 2 / 3));
            }
        }
        let evicts = contact.silent(self.id);
        if contact.pending.is_none() && (is_due() || !evicts.is_empty()) {
            contact.pending = Some(self.draft(contact, evicts));
        }
        let Some((draft, _)) = &mut contact.pending else { return Ok(None) };
        let appended = contact.log.append(draft).await;
        self.absorb(contact);
        appended?;
        let (draft, mark) = contact.pending.take().expect("it has just been appended");
        self.note_renewal(contact, &draft);
        Ok(Some(mark))
    }

    fn draft(&self, contact: &Contact, evicts: Vec<(MemberId, u64)>) -> (Draft, Mark) {
        let (mut desk, ledger) = (self.desk.lock(), &contact.log.ledger);
        let (mark, change) = self.store.memory.lock().take_unsaved();
        let mut entry = std::mem::take(&mut desk.outbox);
        let stands_as_wanted =
            ledger.state.roll.members.get(&self.id).is_some_and(|member| member.edition == desk.profile.edition);
        entry.joins = (!stands_as_wanted).then(|| desk.profile.clone());
        drop(desk);
        if !ledger.is_blank() {
            entry.seed = Default::default();
        } else if !entry.seed.is_empty() {
            tracing::info!("{} is empty, so it starts from the local state", contact.log.objects.name);
        }
        (
            Draft::new(&Entry { by: self.id, at: Timestamp::now(), after: ledger.position, change, evicts, ..entry }),
            mark,
        )
    }

    fn note_renewal(&self, Contact { log, .. }: &Contact, draft: &Draft) {
        let mut desk = self.desk.lock();
        if log.is_milestone(draft.place()) {
            desk.snapshot = Some(log.ledger.clone());
            self.snapshot_is_due.notify_one();
        }
        let is_member = log.ledger.state.roll.members.contains_key(&self.id);
        if is_member && !desk.tenure.as_ref().is_some_and(|tenure| tenure.renew(draft.sent)) {
            desk.tenure = Some(Tenure::leased(&self.abort, draft.sent, self.lease));
            self.turnover.send_replace(());
        }
    }

    /// Brings what the log has said into the store's memory, which is ahead of it only for what this member holds.
    fn absorb(&self, Contact { log, heard, quick_until, pending, .. }: &mut Contact) {
        let Effects { mut written, mut halted, granted, replies, evicted, is_turnover, is_total } =
            std::mem::take(&mut log.effects);
        let (state, mut desk) = (&log.ledger.state, self.desk.lock());
        let roll = &state.roll;
        heard.retain(|id, (renewal, _)| roll.members.get(id).is_some_and(|member| member.renewal == *renewal));
        roll.members.iter().for_each(|(id, member)| _ = heard.entry(*id).or_insert((member.renewal, uptime())));
        if is_turnover && !is_total || !roll.asks.is_empty() && !desk.awaited.is_empty() {
            *quick_until = uptime() + QUICK_FOR;
        }

        let memory = &mut *self.store.memory.lock();
        let mut is_evicted = memory.state.roll.members.contains_key(&self.id) && !roll.members.contains_key(&self.id);
        for (id, member) in evicted {
            is_evicted |= id == self.id;
            tracing::warn!("the lease of {} has run out", member.name);
        }
        if is_evicted {
            desk.tenure.take().inspect(|tenure| tenure.revoke());
        }
        if is_total || is_evicted {
            written = state.records.keys().chain(memory.state.records.keys()).cloned().collect();
            halted = state.halts.keys().chain(memory.state.halts.keys()).cloned().collect();
        }
        // What it held before this read and still holds is as it has it in memory.
        let is_kept = |name: &Name| !is_evicted && roll.holds(self.id, name) && memory.state.roll.holds(self.id, name);
        written.extend(granted);
        written.retain(|name| !is_kept(name));
        halted.retain(|name| {
            !memory.unsaved_halts.contains(name) && memory.state.halts.get(name) != state.halts.get(name)
        });
        for name in &written {
            memory.unsaved.remove(name);
            memory.lagging.remove(name);
            match state.records.get(name) {
                Some(record) => memory.state.records.insert(name.clone(), record.clone()),
                None => memory.state.records.remove(name),
            };
        }
        halted.iter().for_each(|name| memory.state.set_halt(name.clone(), state.halts.get(name).cloned()));
        memory.state.roll = roll.clone();

        for (id, reply) in replies {
            desk.awaited.remove(&id).map(|asker| asker.send(reply));
        }
        if is_evicted || (is_total && pending.is_none()) {
            // Their replies will never come.
            let unsent: Vec<_> = desk.outbox.asks.iter().map(|(id, _)| *id).collect();
            desk.awaited.retain(|id, _| roll.asks.contains_key(id) || unsent.contains(id));
        }
        if !written.is_empty() || !halted.is_empty() {
            self.news.send_replace(());
        }
        if is_turnover || !halted.is_empty() {
            desk.halts_changed.extend(halted);
            self.turnover.send_replace(());
        }
    }
}
