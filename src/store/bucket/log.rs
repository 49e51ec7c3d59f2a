//! The log as objects: `state/log/N.json` for each entry, and now and then `state/snapshots/N.json`.
//!
//! Each object is written once. Whoever creates number N has the Nth place, so all see one order.

use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, stream};
use object_store::{ObjectMeta, PutMode, PutPayload, path::Path};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Objects,
    ledger::{Effects, Entry, Ledger},
};
use crate::{
    process::uptime,
    store::{State, StateError},
};

const FORMAT: u32 = 1;
const ENTRIES: &str = "state/log";
const SNAPSHOTS: &str = "state/snapshots";
/// A deleted number could be created again. So an entry is kept this long after a snapshot has covered it,
pub(super) const KEPT_FOR: Duration = Duration::from_secs(600);
/// and a reader that has been away for this long starts again from a snapshot.
const LONGEST_AWAY: Duration = Duration::from_secs(240);
/// Further behind than this, a listing and reads side by side are quicker.
const READ_ONE_BY_ONE: usize = 4;
const READS_AT_ONCE: usize = 64;
const LONGEST_LEAD: u64 = 256;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    content: T,
}

fn path(folder: &str, number: u64) -> Path {
    format!("{folder}/{number:020}.json").into()
}

fn number_of(object: &ObjectMeta) -> Option<u64> {
    object.location.filename()?.strip_suffix(".json")?.parse().ok()
}

fn encode(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Stored { version: FORMAT, content }).expect("the state is plain data")
}

/// An entry on its way into the log.
pub struct Draft {
    bytes: Vec<u8>,
    /// Where it was last sent. It stays there until it is known not to have landed.
    place: Option<u64>,
    is_placed: bool,
    /// By [`uptime`], no later than the request that placed it.
    pub sent: Duration,
    losses: u32,
}

impl Draft {
    pub fn new(entry: &Entry) -> Self {
        Self { bytes: encode(entry), place: None, is_placed: false, sent: Duration::ZERO, losses: 0 }
    }

    pub fn place(&self) -> u64 {
        self.place.unwrap_or_default()
    }
}

/// Both clocks, since either may stand still while a virtual machine is paused.
#[derive(Clone, Copy)]
struct Moment(Duration, SystemTime);

impl Moment {
    fn now() -> Self {
        Self(uptime(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        (uptime() - self.0).max(self.1.elapsed().unwrap_or_default())
    }
}

pub struct Log {
    pub(super) objects: Objects,
    pub(super) ledger: Ledger,
    /// What has been applied to the ledger and not yet taken from here.
    pub(super) effects: Effects,
    /// When the ledger was last known to hold the whole log.
    complete: Option<Moment>,
}

impl Log {
    pub fn new(objects: Objects) -> Self {
        Self { objects, ledger: Ledger::default(), effects: Effects::default(), complete: None }
    }

    pub async fn into_state(mut self) -> Result<State, StateError> {
        self.read_afresh().await?;
        Ok(self.ledger.state)
    }

    /// `None` before the first read.
    pub(super) fn time_away(&self) -> Option<Duration> {
        self.complete.map(Moment::elapsed)
    }

    fn is_in_touch(&self) -> bool {
        self.time_away().is_some_and(|away| away < LONGEST_AWAY)
    }

    fn damaged(&self, at: &Path, problem: impl ToString) -> StateError {
        StateError::Damaged { place: self.objects.name.clone(), part: at.to_string(), problem: problem.to_string() }
    }

    fn decode<T: DeserializeOwned>(&self, at: &Path, bytes: &[u8]) -> Result<T, StateError> {
        let newer = |found| StateError::Newer { place: self.objects.name.clone(), found, known: FORMAT };
        match serde_json::from_slice::<Stored<T>>(bytes) {
            Ok(Stored { version: ..=FORMAT, content }) => Ok(content),
            Ok(Stored { version, .. }) => Err(newer(version)),
            Err(error) => match serde_json::from_slice::<serde_json::Value>(bytes).map(|it| it["version"].as_u64()) {
                Ok(Some(version)) if version > FORMAT.into() => Err(newer(version as u32)),
                _ => Err(self.damaged(at, error)),
            },
        }
    }

    async fn read<T: DeserializeOwned>(&self, at: Path) -> Result<Option<T>, StateError> {
        self.objects.get(&at).await?.map(|bytes| self.decode(&at, &bytes)).transpose()
    }

    /// Applies the entries that have come since the last call.
    pub(super) async fn read_on(&mut self) -> Result<(), StateError> {
        for _ in 0..READ_ONE_BY_ONE {
            if !self.is_in_touch() {
                return self.read_afresh().await;
            }
            let asked = Moment::now();
            match self.read(path(ENTRIES, self.ledger.position + 1)).await? {
                _ if !self.is_in_touch() => {}
                Some(entry) => self.ledger.apply(entry, &mut self.effects),
                None => {
                    self.complete = Some(asked);
                    return Ok(());
                }
            }
        }
        let (asked, entries) = (Moment::now(), self.entries_after(self.ledger.position).await?);
        if !self.is_in_touch() {
            return self.read_afresh().await;
        }
        entries.into_iter().for_each(|entry| self.ledger.apply(entry, &mut self.effects));
        self.complete = Some(asked);
        Ok(())
    }

    async fn read_afresh(&mut self) -> Result<(), StateError> {
        let asked = Moment::now();
        let newest = self.objects.list(&SNAPSHOTS.into(), None).await?.iter().filter_map(number_of).max();
        let mut ledger = Ledger::default();
        if let Some(number) = newest {
            let replaced = || self.objects.unreachable("its snapshot was replaced during the read");
            ledger = self.read(path(SNAPSHOTS, number)).await?.ok_or_else(replaced)?;
        }
        for entry in self.entries_after(ledger.position).await? {
            ledger.apply(entry, &mut Effects::default());
        }
        let roll = &ledger.state.roll;
        if roll.holders.values().any(|holder| !roll.members.contains_key(holder)) {
            return Err(self.damaged(&path(SNAPSHOTS, newest.unwrap_or_default()), "a holder is no member"));
        }
        (self.ledger, self.complete) = (ledger, Some(asked));
        (self.effects.is_total, self.effects.is_turnover) = (true, true);
        Ok(())
    }

    /// Up to the first number that is free. An entry may be waiting beyond it.
    async fn entries_after(&self, position: u64) -> Result<Vec<Entry>, StateError> {
        let listed = self.objects.list(&ENTRIES.into(), Some(&path(ENTRIES, position))).await?;
        let last = listed.iter().filter_map(number_of).max().unwrap_or_default();
        let mut reads =
            stream::iter(position + 1..=last).map(|number| self.read(path(ENTRIES, number))).buffered(READS_AT_ONCE);
        let mut entries = Vec::new();
        while let Some(entry) = reads.next().await.transpose()? {
            let Some(entry) = entry else {
                let free = position + 1 + entries.len() as u64;
                if self.read::<Entry>(path(ENTRIES, last)).await?.is_some_and(|beyond| beyond.after >= free) {
                    return Err(self.damaged(&path(ENTRIES, free), "it is missing"));
                }
                break;
            };
            entries.push(entry);
        }
        Ok(entries)
    }

    /// Returns once the ledger includes it. After an error, the same draft goes on from where it was.
    pub(super) async fn append(&mut self, draft: &mut Draft) -> Result<(), StateError> {
        while !draft.is_placed {
            self.place(draft).await?;
        }
        while self.ledger.position < draft.place() {
            self.read_on().await?;
            if self.ledger.position < draft.place() {
                self.create_next(&encode(&Entry { after: self.ledger.position, ..Entry::default() })).await?;
            }
        }
        Ok(())
    }

    /// A writer that keeps losing to nearer ones takes a number further ahead, which they soon reach.
    async fn place(&mut self, draft: &mut Draft) -> Result<(), StateError> {
        if !self.is_in_touch() {
            self.read_afresh().await?;
        }
        let next = self.ledger.position + 1;
        if draft.place.is_none() {
            let lead = 2_u64.saturating_pow(draft.losses.saturating_sub(1)).min(LONGEST_LEAD) - 1;
            (draft.place, draft.sent) = (Some(next + lead), uptime());
        }
        let at = path(ENTRIES, draft.place());
        let is_created = match draft.place().cmp(&next) {
            std::cmp::Ordering::Less => false,
            std::cmp::Ordering::Equal => self.create_next(&draft.bytes).await?,
            std::cmp::Ordering::Greater => self.create(&at, draft.bytes.clone().into()).await?,
        };
        if is_created {
            draft.is_placed = true;
            return Ok(());
        }
        // A write that landed and was repeated comes back as a conflict with itself.
        match self.objects.get(&at).await? {
            Some(bytes) if bytes == draft.bytes => draft.is_placed = true,
            // S3 also refuses while another write of that name is under way, and that one may fail.
            None if draft.place() >= next => {}
            _ => {
                (draft.place, draft.losses) = (None, draft.losses + 1);
                self.read_on().await?;
            }
        }
        Ok(())
    }

    async fn create(&self, at: &Path, content: PutPayload) -> Result<bool, StateError> {
        let is_created = self.objects.put(at, content, PutMode::Create).await?;
        match self.is_in_touch() {
            true => Ok(is_created),
            false => Err(self.objects.unreachable("its answer came too late to trust")),
        }
    }

    async fn create_next(&mut self, bytes: &[u8]) -> Result<bool, StateError> {
        let (asked, at) = (Moment::now(), path(ENTRIES, self.ledger.position + 1));
        let is_created = self.create(&at, bytes.to_vec().into()).await?;
        if is_created {
            let entry = self.decode(&at, bytes)?;
            self.ledger.apply(entry, &mut self.effects);
            self.complete = Some(asked);
        }
        Ok(is_created)
    }

    /// A server that ignores the condition would let two replicas hold one Asset.
    pub(super) async fn test_conditional_writes(&self) -> Result<(), StateError> {
        let create = async || self.objects.put(&"state/probe".into(), "".into(), PutMode::Create).await;
        if self.objects.is_stand_in && create().await? && create().await? {
            let problem = "it does not support conditional writes (If-None-Match)".to_owned();
            return Err(StateError::Unfit { bucket: self.objects.name.clone(), problem });
        }
        Ok(())
    }

    /// Whether the writer of this entry owes a snapshot. A larger state gets fewer.
    pub(super) fn is_milestone(&self, position: u64) -> bool {
        position.is_multiple_of((self.ledger.state.records.len() as u64 / 100).next_power_of_two().clamp(64, 1_024))
    }
}

/// Writes a snapshot, and deletes what an earlier one has long covered. Ages are by the bucket's clock.
pub(super) async fn compact(objects: &Objects, ledger: Ledger, kept_for: Duration) -> Result<(), StateError> {
    let at = path(SNAPSHOTS, ledger.position);
    let bytes =
        tokio::task::spawn_blocking(move || encode(&ledger)).await.map_err(|error| objects.unreachable(error))?;
    objects.put(&at, bytes.into(), PutMode::Create).await?;
    let snapshots = objects.list(&SNAPSHOTS.into(), None).await?;
    let Some(newest) = snapshots.last() else { return Ok(()) };
    let is_old = |snapshot: &&ObjectMeta| snapshot.last_modified + kept_for <= newest.last_modified;
    let Some(covered) = snapshots.iter().filter(is_old).filter_map(number_of).max() else { return Ok(()) };
    let superseded = objects.list(&ENTRIES.into(), None).await?.into_iter().chain(snapshots);
    let superseded = superseded.filter(|object| number_of(object).is_some_and(|number| number <= covered));
    objects.delete(superseded.map(|object| object.location).collect()).await
}
