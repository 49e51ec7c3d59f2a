//! Commands from a machine that runs no daemon.

use rustix::process::Signal;
use serde_json::json;

use super::until_shares;
use crate::support::{Daemon, Project, bucket::Bucket, until};

/// The laptop has a folder of its own, so a sync that ran there would show.
fn server_and_laptop(bucket: &Bucket) -> (Project, Daemon, Project) {
    let [mut server, mut laptop] = [Project::chain(), Project::chain()];
    [&mut server, &mut laptop].into_iter().for_each(|project| bucket.attach(project, json!({"lockTtlSeconds": 8})));
    let daemon = server.serve("");
    until_shares(&laptop, &[(&daemon, 3)]);
    laptop.until_ready();
    (server, daemon, laptop)
}

#[test]
fn halt_why_trigger_and_resume_reach_the_holder() {
    let bucket = Bucket::gcs();
    let (server, _daemon, laptop) = server_and_laptop(&bucket);
    laptop.run("serve halt --select b --reason audit").exits(0);
    assert_eq!(laptop.run("trigger a --changed").exits(0).json()["evaluations"], json!([]));
    laptop.until_state("b", "stale");
    let why = laptop.run("why b").json();
    assert_eq!((why["waiting"].as_str(), &*server.starts()), (Some("halted by a person: audit"), "a b c"));
    let table = laptop.run("status --output text").stdout;
    assert_eq!(table.lines().filter(|line| line.contains(why["replica"].as_str().unwrap())).count(), 4, "{table}");
    laptop.run("serve reload").fails_with("on this machine");
    laptop.run("serve resume").exits(0);
    server.until_file("ends", "c\nb\nc");
    assert_eq!(laptop.starts(), "");
}

#[test]
fn sync_and_evaluate_run_on_the_holder_and_each_asset_syncs_once() {
    let bucket = Bucket::gcs();
    let (server, _daemon, laptop) = server_and_laptop(&bucket);
    assert_eq!(laptop.run("sync --select a --select b --auto-approve").exits(0).json()[1]["result"], "synced");
    server.until_file("ends", "c\na\nb\nc");
    laptop.run("evaluate").exits(0);
    assert_eq!((&*server.starts(), &*laptop.starts()), ("a b c a b c", ""));

    laptop.asset_with("c", &["b"], json!({"version": {"type": "Files", "paths": ["c.data"]}}));
    let refused = laptop.run("sync --select c --auto-approve").exits(1).json();
    assert!(refused[0]["reason"].as_str().unwrap().contains("other definitions"), "{refused}");
    laptop.asset("unknown-there", &["c"]);
    laptop.run("trigger unknown-there").fails_with("other definitions");
    laptop.run("serve halt").exits(0);
    laptop.run("serve resume").exits(0);
}

#[test]
fn a_running_sync_shows_and_its_log_comes_when_it_ends() {
    let bucket = Bucket::gcs();
    let (server, _daemon, laptop) = server_and_laptop(&bucket);
    server.write("a.hold", "");
    server.drift("a", "new");
    laptop.until_state("a", "syncing");
    assert_eq!(laptop.run("serve halt").json()["stillSyncing"], json!(["a"]));
    let mut follower = laptop.spawn("logs a --follow");
    until("it says where the sync runs", || laptop.read("daemon.log").contains("runs on"));
    server.remove("a.hold");
    assert_eq!(follower.exit_code(), Some(0));
    assert!(laptop.read("daemon.log").contains("building a"));
}

#[test]
fn once_gives_way_to_a_live_daemon_and_a_command_outwaits_a_dead_one() {
    let bucket = Bucket::gcs();
    let (_server, daemon, laptop) = server_and_laptop(&bucket);
    laptop.run("serve --once").fails_with("is already running on this bucket");
    drop(daemon);
    laptop.run("sync --select a --auto-approve").exits(0);
    assert_eq!(laptop.starts(), "a");
}

#[test]
fn a_sync_goes_on_when_its_holder_shuts_down_or_is_cut_short() {
    for is_cut_short in [false, true] {
        let bucket = Bucket::gcs();
        let (server, mut daemon, laptop) = server_and_laptop(&bucket);
        server.write("a.hold", "");
        let mut sync = laptop.spawn("sync --select a --select b --auto-approve");
        server.until_file("starts", "c\na");
        let _next = server.on("next").serve("");
        daemon.signal(Signal::TERM);
        server.until_file("daemon.log", "shutting down: waiting");
        if is_cut_short {
            daemon.signal(Signal::TERM);
            assert_eq!(daemon.exit_code(), Some(1));
        }
        server.remove("a.hold");
        assert_eq!(sync.exit_code(), Some(0), "{}", laptop.read("daemon.log"));
        assert_eq!(laptop.starts(), "");
    }
}

#[test]
fn a_command_on_a_new_machine_keeps_its_history() {
    let (mut project, bucket) = (Project::chain(), Bucket::gcs());
    bucket.attach(&mut project, json!({}));
    let log = project.on("new").run("evaluate").exits(3).stderr;
    assert!(!log.contains("history cannot be used"), "{log}");
}
