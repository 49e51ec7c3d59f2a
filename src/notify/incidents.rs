//! Decides what to say. Assets in the same trouble share one incident, with one message as it opens
//! and one as the last of them recovers.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use serde::Serialize;
use tokio::time::Instant;

use crate::model::{Asset, Event, Name, Record, Verdict, text::some_of};

/// Polls are spread out, so an outage reaches its Assets over a whole interval, or at least over this.
const JOINING_TIME: Duration = Duration::from_secs(900);
const REASONS_SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Trouble {
    EvaluationFailed,
    NeedsRepair,
    Suspended,
    LockNotObtained,
    ControllerGaveUp,
}

#[derive(Debug, Serialize)]
pub struct Message {
    pub event: Trouble,
    pub recovered: bool,
    pub assets: Vec<Name>,
    pub reasons: Vec<String>,
    /// The incidents that it is about.
    #[serde(skip)]
    pub incidents: Vec<u64>,
}

impl Message {
    pub fn text(&self) -> String {
        let (trouble, recovery) = match self.event {
            Trouble::EvaluationFailed => ("Evaluation failed", "Evaluation works again"),
            Trouble::NeedsRepair => ("Drifted, and nothing will repair it", "Ready again"),
            Trouble::Suspended => ("Suspended", "No longer suspended"),
            Trouble::LockNotObtained => ("A sync cannot get its lock", "No longer waiting for a lock"),
            Trouble::ControllerGaveUp => ("A Controller gave up", "The Controller is back"),
        };
        let assets = some_of(&self.assets);
        if self.recovered {
            return format!("Recovered. {recovery}: {assets}");
        }
        let reasons: String = self.reasons.iter().map(|reason| format!("\n{reason}")).collect();
        format!("{trouble}: {assets}{reasons}\nNext: nagi why {}", self.assets[0])
    }
}

struct Incident {
    trouble: Trouble,
    reason: String,
    /// The reason without what differs from one Asset to the next.
    gist: String,
    opened: Instant,
    assets: BTreeSet<Name>,
    still_affected: usize,
    is_told: bool,
}

#[derive(Default)]
pub struct Incidents {
    all: BTreeMap<u64, Incident>,
    latest: HashMap<(Trouble, String), u64>,
    affected: HashMap<(Name, Trouble), u64>,
    opened: u64,
}

impl Incidents {
    /// Trouble that no event will tell of, since it is older than the settings or the Asset's definition.
    pub fn catch_up(&mut self, asset: &Asset, record: &Record, now: Instant) {
        let reason = || record.reason(asset).unwrap_or_default();
        let troubles = [
            (Trouble::EvaluationFailed, (record.verdict(asset) == Some(Verdict::Error)).then(reason)),
            (Trouble::NeedsRepair, record.needs_a_person(asset).then(reason)),
            (Trouble::Suspended, record.suspension.as_ref().map(|it| it.guardrail.to_string())),
        ];
        for (trouble, reason) in troubles {
            reason.into_iter().for_each(|reason| _ = self.open(asset, trouble, &reason, now));
        }
    }

    /// Trouble from before a restart has been told, and its recovery has not. What comes now is news.
    pub fn count_as_told(&mut self) {
        self.all.values_mut().for_each(|incident| incident.is_told = true);
        self.latest.clear();
    }

    /// An Asset that is gone neither recovers nor holds up the recovery of the others.
    pub fn forget(&mut self, is_gone: impl Fn(&Name) -> bool) {
        for ((name, _), number) in self.affected.extract_if(|(name, _), _| is_gone(name)) {
            let incident = self.all.get_mut(&number).expect("an incident lasts while it affects an Asset");
            incident.still_affected -= 1;
            incident.assets.remove(&name);
        }
        self.all.retain(|_, incident| !incident.assets.is_empty());
    }

    /// Says whether there may be something new to tell.
    pub fn note(&mut self, asset: &Asset, event: &Event, now: Instant) -> bool {
        match event {
            Event::Verdict { to: Verdict::Error, reason, .. } => {
                self.open(asset, Trouble::EvaluationFailed, reason.as_deref().unwrap_or_default(), now)
            }
            Event::Verdict { to, .. } => {
                self.close(asset, Trouble::EvaluationFailed)
                    | (*to == Verdict::Ready && self.close(asset, Trouble::NeedsRepair))
            }
            Event::NeedsRepair(reason) => self.open(asset, Trouble::NeedsRepair, reason, now),
            Event::Suspended(guardrail) => self.open(asset, Trouble::Suspended, &guardrail.to_string(), now),
            Event::Lifted => self.close(asset, Trouble::Suspended),
            Event::LockWait(Some(reason)) => {
                self.open(asset, Trouble::LockNotObtained, &format!("it waits for {reason}"), now)
            }
            Event::LockWait(None) => self.close(asset, Trouble::LockNotObtained),
            Event::GaveUp(Some(reason)) => self.open(asset, Trouble::ControllerGaveUp, reason, now),
            Event::GaveUp(None) => self.close(asset, Trouble::ControllerGaveUp),
            Event::TakenOver(record) => {
                // Its last holder has told of its trouble, and this replica tells of the recovery.
                let (latest, first) = (std::mem::take(&mut self.latest), self.opened + 1);
                self.catch_up(asset, record, now);
                self.all.range_mut(first..).for_each(|(_, incident)| incident.is_told = true);
                self.latest = latest;
                false
            }
            _ => false,
        }
    }

    fn open(&mut self, asset: &Asset, trouble: Trouble, reason: &str, now: Instant) -> bool {
        if self.affected.contains_key(&(asset.name.clone(), trouble)) {
            return false;
        }
        let cause = reason.split_once(": ").map_or(reason, |(_condition, cause)| cause);
        let words = cause.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c));
        let is_number_or_id =
            |word: &str| word.starts_with(char::is_numeric) || word.matches(char::is_numeric).count() > 8;
        let gist = words.filter(|word| *word != &*asset.name && !is_number_or_id(word)).collect::<Vec<_>>().join(" ");
        let interval = (0..=asset.conditions.len()).filter_map(|at| asset.interval(at)).min();
        // An outage is one fault, whenever each Asset meets it. Other trouble is shared only if it comes together.
        let can_join = |incident: &Incident| match trouble {
            _ if !incident.is_told => true,
            Trouble::EvaluationFailed => {
                incident.still_affected > 0
                    && now - incident.opened < interval.map_or(JOINING_TIME, |it| JOINING_TIME.max(*it))
            }
            _ => false,
        };
        let known = self
            .latest
            .get(&(trouble, gist.clone()))
            .copied()
            .filter(|number| self.all.get(number).is_some_and(can_join));
        let number = known.unwrap_or_else(|| {
            self.opened += 1;
            self.latest.insert((trouble, gist.clone()), self.opened);
            self.opened
        });
        let new = || Incident {
            trouble,
            reason: reason.to_owned(),
            gist,
            opened: now,
            assets: BTreeSet::new(),
            still_affected: 0,
            is_told: false,
        };
        let incident = self.all.entry(number).or_insert_with(new);
        incident.assets.insert(asset.name.clone());
        incident.still_affected += 1;
        self.affected.insert((asset.name.clone(), trouble), number);
        !incident.is_told
    }

    fn close(&mut self, asset: &Asset, trouble: Trouble) -> bool {
        let incident =
            self.affected.remove(&(asset.name.clone(), trouble)).and_then(|number| self.all.get_mut(&number));
        incident.is_some_and(|incident| {
            incident.still_affected -= 1;
            incident.still_affected == 0
        })
    }

    /// At most one for each kind of trouble, and one for its recovery. What came and went meanwhile is not told.
    pub fn take_messages(&mut self) -> Vec<Message> {
        let mut messages: BTreeMap<(bool, Trouble), Message> = BTreeMap::new();
        self.all.retain(|&number, incident| {
            let (event, recovered) = (incident.trouble, incident.still_affected == 0);
            if incident.is_told == recovered {
                let new =
                    || Message { event, recovered, assets: Vec::new(), reasons: Vec::new(), incidents: Vec::new() };
                // Recoveries first: an Asset that has recovered and failed again is in trouble now.
                let message = messages.entry((!recovered, event)).or_insert_with(new);
                message.assets.extend(incident.assets.iter().cloned());
                message.reasons.extend((message.reasons.len() < REASONS_SHOWN).then(|| incident.reason.clone()));
                message.incidents.push(number);
            }
            incident.is_told = true;
            let key = (event, incident.gist.clone());
            if recovered && self.latest.get(&key) == Some(&number) {
                self.latest.remove(&key);
            }
            !recovered
        });
        messages.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(incidents: &mut Incidents, asset: usize, to: Verdict, reason: &str, at: Instant) -> Vec<Message> {
        let event = Event::Verdict { from: None, to, reason: Some(reason.to_owned()) };
        incidents.note(&Asset::new(format!("a{asset}").parse().unwrap()), &event, at);
        incidents.take_messages()
    }

    #[test]
    fn an_outage_that_reaches_500_assets_one_by_one_is_one_message_and_one_recovery() {
        let (incidents, start) = (&mut Incidents::default(), Instant::now());
        let mut all = |to| {
            let each = |n: usize| {
                verdict(
                    incidents,
                    n,
                    to,
                    &format!("check-{n}: cannot connect to `db`"),
                    start + Duration::from_secs(n as u64),
                )
            };
            (0..500).flat_map(each).map(|message| (message.recovered, message.assets.len())).collect::<Vec<_>>()
        };
        assert_eq!((all(Verdict::Error), all(Verdict::Ready)), (vec![(false, 1)], vec![(true, 500)]));
    }

    #[test]
    fn another_fault_or_a_much_later_one_is_told() {
        let (incidents, start) = (&mut Incidents::default(), Instant::now());
        for (asset, reason, hours) in [(0, "c: no db1", 0), (1, "c: no db2", 0), (2, "c: no db1", 5)] {
            assert_eq!(
                verdict(incidents, asset, Verdict::Error, reason, start + Duration::from_secs(hours * 3_600)).len(),
                1
            );
        }
    }
}
