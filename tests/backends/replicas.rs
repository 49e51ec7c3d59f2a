//! Several daemons on one bucket.

use std::{thread::sleep, time::Duration};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{holders, until_shares};
use crate::{
    fronts::http::Listening,
    support::{Project, bucket::Bucket, is_alive, step, until},
};

fn apart(bucket: &Bucket, assets: usize, settings: Value) -> Project {
    let mut project = Project::new();
    (0..assets).for_each(|number| project.asset(&format!("a{number}"), &[]));
    bucket.attach(&mut project, settings);
    project
}

#[test]
fn replicas_share_evenly_as_they_come_and_go_and_nothing_syncs_twice() {
    let bucket = Bucket::gcs();
    // With a lease longer than the test's patience, only a hand-over can pass.
    let project = apart(&bucket, 6, json!({"lockTtlSeconds": 600}));
    let (first, second) = (project.on("1").serve(""), project.on("2").serve(""));
    until_shares(&project, &[(&first, 3), (&second, 3)]);
    // This one shares its state folder with the second.
    let third = project.on("2").serve("");
    until_shares(&project, &[(&first, 2), (&second, 2), (&third, 2)]);
    project.until_ready();
    second.stop();
    until_shares(&project, &[(&first, 3), (&third, 3)]);
    until("the third has the socket", || project.on("2").run("status").json()["daemon"] == third.0.id());
    assert_eq!(project.read("starts").lines().count(), 6);
}

#[test]
fn a_draining_replica_keeps_only_what_is_syncing() {
    let bucket = Bucket::gcs();
    let project = apart(&bucket, 3, json!({"lockTtlSeconds": 600}));
    project.write("a0.hold", "");
    let mut first = project.on("1").serve("");
    project.until_state("a0", "syncing");
    let second = project.on("2").serve("");
    first.signal(Signal::TERM);
    project.on("laptop").run("trigger a1 a2").exits(0);
    until_shares(&project, &[(&first, 1), (&second, 2)]);
    project.remove("a0.hold");
    assert_eq!(first.exit_code(), Some(0));
    until_shares(&project, &[(&second, 3)]);
    project.until_ready();
    assert_eq!(project.read("starts").lines().count(), 3);
}

#[test]
fn components_that_share_a_pool_have_one_holder() {
    let bucket = Bucket::gcs();
    let project = apart(&bucket, 4, json!({"pools": {"heavy": 1}}));
    for name in ["a0", "a1", "a3"] {
        project.declare("Sync", name, json!({"run": step(&format!("touch {name}.ok")), "pool": "heavy"}));
    }
    let _replicas = [project.on("1").serve(""), project.on("2").serve("")];
    until("the pool is on one replica and the rest on the other", || {
        let held = holders(&project);
        held.values().all(Option::is_some)
            && held["a0"] == held["a1"]
            && held["a0"] == held["a3"]
            && held["a0"] != held["a2"]
    });
}

#[test]
fn a_database_file_has_one_holder_however_it_is_spelled_and_used() {
    let bucket = Bucket::gcs();
    let project = apart(&bucket, 2, json!({}));
    project.declare("Connection", "writer", json!({"type": "sqlite", "path": "shop.db"}));
    project.declare("Connection", "reader", json!({"type": "sqlite", "path": project.path("./shop.db")}));
    project.asset_with("a0", &[], json!({"connection": "writer"}));
    project.declare("Asset", "a2", json!({"connection": "reader"}));
    project.declare("Asset", "a3", json!({"connection": "reader"}));
    let _replicas = [project.on("1").serve(""), project.on("2").serve("")];
    until("the file is on one replica and the rest on the other", || {
        let held = holders(&project);
        held.values().all(Option::is_some) && ["a0", "a2", "a3"].iter().all(|user| held[*user] != held["a1"])
    });
}

#[test]
fn a_replica_that_is_cut_off_ends_its_sync_before_another_starts_it() {
    let bucket = Bucket::gcs();
    let (mut project, link) = (Project::new(), bucket.another_link());
    let script = "trap '' INT TERM; echo $$ >> pids; flock -n busy sh -c 'until [ -e go ]; do sleep 0.02; done; touch ok' || touch doubled";
    project.watch(
        "a",
        json!({}),
        json!({"type": "Command", "run": ["test", "-e", "ok"]}),
        json!({"run": step(script)}),
    );
    bucket.attach_by(&link, &mut project, json!({}));
    let first = project.on("1").serve("");
    project.until_file("pids", "");
    bucket.attach(&mut project, json!({}));
    let second = project.on("2").serve("");
    link.set_up(false);
    until("the second starts it", || project.read("pids").lines().count() == 2);
    assert!(!is_alive(project.read("pids").lines().next().unwrap()));
    project.write("go", "");
    link.set_up(true);
    project.on("1").until_ready();
    until_shares(&project, &[(&first, 0), (&second, 1)]);
    assert_eq!((project.read("pids").lines().count(), project.has("doubled")), (2, false));
}

#[test]
fn a_frozen_replica_loses_its_assets_and_starts_nothing_when_it_wakes() {
    let (mut project, bucket) = (Project::chain(), Bucket::gcs());
    bucket.attach(&mut project, json!({}));
    project.write("a.hold", "");
    let first = project.on("1").serve("");
    project.until_file("starts", "a");
    let second = project.on("2").serve("");
    first.signal(Signal::STOP);
    project.remove("a.hold");
    until_shares(&project, &[(&second, 3)]);
    project.until_ready();
    let starts = project.starts();
    first.signal(Signal::CONT);
    until("the first is back", || project.run("status").json()["replicas"].as_array().unwrap().len() == 2);
    project.on("1").until_ready();
    assert_eq!((project.starts(), &*starts), (starts.clone(), "a a b c"));
}

#[test]
fn versions_of_a_project_never_both_hold_an_asset() {
    let (mut project, bucket) = (Project::new(), Bucket::gcs());
    ["a", "b", "kept"].iter().for_each(|name| project.asset(name, &[]));
    bucket.attach(&mut project, json!({}));
    let old = project.on("1").serve("");
    until_shares(&project, &[(&old, 3)]);
    project.until_ready();
    project.asset("joined", &["a", "b"]);
    project.asset("added", &[]);
    let new = project.on("2").serve("");
    until_shares(&project, &[(&old, 3), (&new, 1)]);
    project.drift("a", "during");
    project.until_file("a.data", "during");
    assert!(!project.has("joined.ok"));
    old.stop();
    until_shares(&project, &[(&new, 5)]);
    project.until_file("joined.data", "during");

    // A reload that joins what two replicas hold gives it all to one.
    let other = project.on("3").serve("");
    until("each holds some", || {
        [&new, &other].iter().all(|it| holders(&project).values().any(|pid| *pid == Some(it.0.id())))
    });
    project.asset("all", &["joined", "added", "kept"]);
    [&new, &other].iter().for_each(|replica| replica.signal(Signal::HUP));
    project.until_file("all.data", "during");
    assert_eq!((project.read("starts").lines().count(), project.has("doubled")), (7, false), "{}", project.starts());
}

#[test]
fn an_outage_is_reported_and_outlasted_from_the_start_on() {
    let (mut project, bucket) = (Project::chain(), Bucket::gcs());
    bucket.attach(&mut project, json!({}));
    bucket.link.set_up(false);
    let listening = Listening::start(&mut project);
    for (input, starts) in [("first", ""), ("second", "a b c")] {
        bucket.link.set_up(false);
        until("it is not ready", || listening.get("/readyz").0 == 503);
        project.drift("a", input);
        sleep(Duration::from_secs(4));
        assert!(project.run("status").json()["problems"][0].as_str().unwrap().contains("cannot reach gs://"));
        project.on("laptop").run("serve halt").fails_with("cannot reach gs://");
        assert_eq!((&*project.starts(), listening.get("/healthz").0), (starts, 200));
        bucket.link.set_up(true);
        project.until_file("c.data", input);
        project.until_ready();
        assert_eq!(listening.get("/readyz").0, 200);
    }
    assert_eq!(project.starts(), "a b c a b c");
}

#[test]
fn idle_assets_cost_no_requests() {
    let bucket = Bucket::gcs();
    let project = apart(&bucket, 8, json!({"lockTtlSeconds": 600}));
    let _daemon = project.serve("");
    project.until_ready();
    let requests = || bucket.mock.lock().map(|mock| (mock.reads, mock.writes)).unwrap();
    until("it comes to one read a second and no write", || {
        let before = requests();
        sleep(Duration::from_secs(2));
        requests().0 - before.0 <= 3 && requests().1 == before.1
    });
}

#[test]
fn trouble_is_told_by_one_replica_and_its_end_by_the_next() {
    let (bucket, hook) = (Bucket::gcs(), crate::support::mock::Mock::scripted(vec![(200, json!({}))]));
    let project = apart(&bucket, 1, json!({"maxConsecutiveSyncFailures": 1, "notify": {"webhook": {"url": hook.url}}}));
    project.write("a0.fail", "");
    let first = project.on("1").serve("");
    until("it is told", || hook.asked().len() == 1);
    let second = project.on("2").serve("");
    first.stop();
    until_shares(&project, &[(&second, 1)]);
    project.write("a0.ok", "");
    until("its end is told", || hook.asked().len() == 2);
    assert_eq!(hook.asked()[1].body["recovered"], true);
}

#[test]
#[ignore = "needs the S3 server and faketime"]
fn clocks_that_are_hours_apart_neither_take_a_live_lease_nor_keep_a_dead_one() {
    let bucket = Bucket::s3();
    let project = apart(&bucket, 2, json!({}));
    let library = project.shell("faketime -f +0 printenv LD_PRELOAD").exits(0).stdout;
    let [ahead, behind] = ["+5h", "-5h"].map(|offset| {
        let mut machine = project.on(offset);
        machine.set_env("LD_PRELOAD", library.trim());
        machine.set_env("FAKETIME", offset);
        machine.set_env("FAKETIME_DONT_FAKE_MONOTONIC", 1);
        (machine.serve(""), machine)
    });
    let shares = || {
        let replicas = behind.1.run("status").json()["replicas"].take();
        replicas.as_array().map(|all| all.iter().map(|replica| replica["assets"].as_u64().unwrap()).collect::<Vec<_>>())
    };
    until("each holds one", || shares() == Some(vec![1, 1]));
    sleep(Duration::from_secs(5));
    assert!(!project.read("daemon.log").contains("has run out"));
    drop(ahead);
    until("one holds both", || shares() == Some(vec![2]));
}
