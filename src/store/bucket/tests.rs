//! The log's rules, on a store in memory.

use std::{sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use object_store::{
    ObjectStore, ObjectStoreExt,
    memory::InMemory,
    throttle::{ThrottleConfig, ThrottledStore},
};

use super::{
    Log, Member, MemberId, Objects,
    ledger::{Effects, Entry, Ledger},
    log::{Draft, compact},
};
use crate::{
    model::{Name, Record},
    store::{Role, StateError, state::Change},
};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn by(member: u64) -> Entry {
    Entry { by: MemberId(member), ..Entry::default() }
}

fn joins(member: u64, claims: &[&[&str]]) -> Entry {
    let (lease, seen) = (Duration::from_secs(60), Default::default());
    let joins = Some(Member { name: member.to_string(), role: Role::Serve, lease, edition: None, renewal: 0, seen });
    Entry {
        joins,
        claims: claims.iter().map(|claim| claim.iter().copied().map(name).collect()).collect(),
        ..by(member)
    }
}

fn writes(member: u64, asset: &str, generation: u64) -> Entry {
    let readiness = [(name(asset), Arc::new(Record { generation, ..Record::default() }))].into();
    Entry { change: Change { readiness, ..Change::default() }, ..by(member) }
}

fn after(entries: impl IntoIterator<Item = Entry>) -> Ledger {
    let mut ledger = Ledger::default();
    entries.into_iter().for_each(|entry| ledger.apply(entry, &mut Effects::default()));
    ledger
}

#[test]
fn a_stale_owners_write_is_refused_even_if_it_joins_again() {
    let evicts = Entry { evicts: vec![(MemberId(1), 2)], ..joins(2, &[&["a"]]) };
    let comes_back = Entry { change: writes(1, "a", 9).change, ..joins(1, &[&["a"]]) };
    let ledger = after([joins(1, &[&["a"]]), writes(1, "a", 1), evicts, writes(1, "a", 8), comes_back]);
    assert_eq!((ledger.state.records["a"].generation, ledger.state.roll.holders["a"]), (1, MemberId(2)));
}

#[test]
fn an_eviction_that_crosses_a_renewal_does_nothing() {
    let ledger = after([joins(1, &[&["a"]]), by(1), Entry { evicts: vec![(MemberId(1), 1)], ..joins(2, &[&["a"]]) }]);
    assert_eq!(ledger.state.roll.holders["a"], MemberId(1));
}

#[test]
fn a_claim_is_granted_whole_or_not_at_all() {
    let holders = after([joins(1, &[&["a", "b"]]), joins(2, &[&["b", "c"], &["d"]])]).state.roll.holders;
    assert_eq!((holders.get("c"), holders["b"], holders["d"]), (None, MemberId(1), MemberId(2)));
}

fn log(store: &Arc<InMemory>, millis: u64) -> Log {
    let wait = Duration::from_millis(millis);
    let config = ThrottleConfig {
        wait_get_per_call: wait,
        wait_put_per_call: wait,
        wait_list_per_call: wait,
        ..Default::default()
    };
    let store = Arc::new(ThrottledStore::new(store.clone(), config));
    Log::new(Objects { store, name: "memory".to_owned(), is_stand_in: false })
}

async fn append(log: &mut Log, entry: Entry) {
    log.append(&mut Draft::new(&Entry { after: log.ledger.position, ..entry })).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_distant_writer_gets_in_once_among_near_ones_that_never_pause() {
    let store = Arc::new(InMemory::new());
    let (mut near, mut far) = (log(&store, 10), log(&store, 150));
    append(&mut near, joins(1, &[&["a"]])).await;
    let busy = async {
        for generation in 1..3_000 {
            append(&mut near, writes(1, "a", generation)).await;
        }
    };
    tokio::select! {
        () = busy => panic!("it starved"),
        () = append(&mut far, joins(2, &[&["b"]])) => {}
    }
    near.read_on().await.unwrap();
    assert_eq!(
        near.ledger.state.roll.members[&MemberId(2)].renewal,
        far.ledger.state.roll.members[&MemberId(2)].renewal
    );
}

#[tokio::test]
async fn a_write_that_landed_unnoticed_is_not_made_twice() {
    let store = Arc::new(InMemory::new());
    let (mut first, mut again) = (log(&store, 0), log(&store, 0));
    again.read_on().await.unwrap();
    append(&mut first, joins(1, &[])).await;
    append(&mut again, joins(1, &[])).await;
    assert_eq!(again.ledger.position, 1);
}

#[tokio::test]
async fn compaction_keeps_the_state_and_a_lost_entry_is_noticed() {
    let store = Arc::new(InMemory::new());
    let mut writer = log(&store, 0);
    append(&mut writer, joins(1, &[&["a"]])).await;
    for generation in 1..=22 {
        append(&mut writer, writes(1, "a", generation)).await;
        if generation % 10 == 0 {
            tokio::time::sleep(Duration::from_millis(30)).await;
            compact(&writer.objects, writer.ledger.clone(), Duration::from_millis(20)).await.unwrap();
        }
    }
    let left: Vec<_> = store.list(None).try_collect().await.unwrap();
    assert_eq!(left.len(), 12 + 1);
    assert_eq!(log(&store, 0).into_state().await.unwrap().records["a"].generation, 22);
    store.delete(&format!("state/log/{:020}.json", 22).into()).await.unwrap();
    assert!(matches!(log(&store, 0).into_state().await, Err(StateError::Damaged { .. })));
}
