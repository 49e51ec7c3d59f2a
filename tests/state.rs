//! `kill -9`, a second daemon, and state that is torn, damaged, newer or unwritable.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Project, is_alive, step, until, with};

const STATE: &str = ".nagi/state.jsonl";

#[test]
fn a_sync_that_outlives_its_daemon_is_not_doubled_and_its_change_not_lost() {
    let project = Project::chain();
    project.run("serve --once").exits(0);
    project.write("a.hold", "");
    project.drift("a", "v2");
    let daemon = project.serve("");
    until("a syncs", || project.starts() == "a b c a");
    drop(daemon);
    let _daemon = project.serve("");
    project.until_file("daemon.log", "waits for its lock");
    assert!(project.status("a")["waiting"].as_str().unwrap().contains("outlived its daemon"));
    project.remove("a.hold");
    project.until_file("c.data", "v2");
    assert!(!project.has("doubled"));
    assert_eq!(project.run("inspect a").json()["syncs"][1]["summary"]["outcome"], "interrupted");
}

/// The first run of the sync does `first_time`, and its daemon is killed meanwhile.
fn goes_on_after(first_time: &str, timeout: &str) -> Project {
    let project = Project::new();
    let run = with(step(&format!("[ -e pid ] && touch done && exit; {first_time}")), json!({"timeout": timeout}));
    project.watch("a", json!({}), json!({"type": "Command", "run": ["test", "-e", "done"]}), json!({"run": run}));
    let daemon = project.serve("");
    until("the lock names the step", || project.has("pid") && project.read(".nagi/locks/a.lock").contains("running"));
    drop(daemon);
    project.run("serve --once").exits(0);
    project
}

#[test]
fn what_a_survivor_leaves_in_the_background_holds_no_lock() {
    let project = goes_on_after("sleep 8 & echo $! > pid; sleep 1", "1h");
    assert!(is_alive(&project.read("pid")));
}

#[test]
fn a_survivor_is_ended_at_its_timeout() {
    let project = goes_on_after("echo $$ > pid; exec sleep 600 > /dev/null 2>&1", "2s");
    assert!(!is_alive(&project.read("pid")));
}

#[test]
fn a_second_serve_names_the_first() {
    let project = Project::chain();
    let daemon = project.serve("");
    for second in ["serve", "serve --once"] {
        project.run(second).fails_with(&format!("pid {}", daemon.0.id()));
    }
}

#[test]
fn serve_waits_for_a_sync_by_hand_which_answers_meanwhile() {
    let project = Project::chain();
    project.write("a.hold", "");
    let mut by_hand = project.spawn("sync --select a --auto-approve");
    project.until_file("starts", "a");
    let _daemon = project.spawn("serve");
    project.until_file("daemon.log", "waiting for the nagi command");
    assert_eq!(project.run("serve halt --select c").exits(0).json()["halted"], json!(["c"]));
    project.remove("a.hold");
    assert_eq!(by_hand.exit_code(), Some(0));
    project.until_state("b", "ready");
    assert_eq!(project.starts(), "a b");
}

#[test]
fn a_torn_last_write_is_recovered() {
    let project = Project::chain();
    project.run("serve --once").exits(0);
    project.shell(&format!("printf '{{\"crc\":12,\"cha' >> {STATE}")).exits(0);
    for _ in 0..2 {
        project.run("serve --once").exits(0);
    }
    assert_eq!(project.starts(), "a b c");
}

#[test]
fn damaged_or_newer_state_stops_the_start_and_is_left_untouched() {
    for (from, to, words) in
        [("\"generation\":1", "\"generation\":7", "is damaged"), ("\"version\":1", "\"version\":2", "has format 2")]
    {
        let project = Project::chain();
        project.run("serve --once").exits(0);
        let spoilt = project.read(STATE).replacen(from, to, 1);
        project.write(STATE, format!("{spoilt}\n"));
        for args in ["serve", "status", "serve halt"] {
            project.run(args).fails_with(words);
        }
        assert_eq!(project.read(STATE), spoilt);
    }
}

#[test]
fn while_the_state_cannot_be_written_syncs_wait_and_then_go_on() {
    let project = Project::chain();
    let _daemon = project.serve("");
    project.until_ready();
    // Permissions would not stop root.
    project.shell(&format!("mv {STATE} kept && mkdir {STATE}")).exits(0);
    project.drift("a", "v2");
    project.until_file("daemon.log", "syncs wait until the state can be saved");
    assert!(project.run("status").json()["problems"][0].as_str().unwrap().contains("state.jsonl"));
    project.run("serve halt --select c").fails_with("a restart would forget it");
    assert_eq!(project.starts(), "a b c");
    project.shell(&format!("rmdir {STATE}")).exits(0);
    project.until_file("b.data", "v2");
}

#[test]
fn idle_polls_write_nothing() {
    let project = Project::chain();
    let _daemon = project.serve("");
    project.until_ready();
    let written = || {
        std::thread::sleep(std::time::Duration::from_millis(1_000));
        project.shell("stat -c '%n %s %y' .nagi/state.jsonl .nagi/history.db*").exits(0).stdout
    };
    assert_eq!(written(), written());
}

#[test]
fn the_socket_is_private_and_works_in_a_deep_folder_with_broken_settings() {
    let project = Project::chain();
    let deep = "deep/".repeat(60);
    project.configure(json!({"stateDir": deep}));
    let _daemon = project.serve("");
    assert_eq!(project.path(&format!("{deep}control")).metadata().unwrap().permissions().mode() & 0o777, 0o700);
    project.write("nagi.yaml", "stateDir: [");
    project.run("serve halt").exits(0);
    assert_eq!(project.status("a")["suspended"]["by"], "person");
}

#[test]
fn a_broken_history_stops_nothing() {
    let project = Project::chain();
    project.write(".nagi/history.db", "not a database, but long enough to be looked at as one");
    assert!(project.run("serve --once").exits(0).stderr.contains("everything else goes on"));
    assert_eq!(project.run("logs c").json()["output"], "building c\n");
    project.run("inspect c").fails_with("history.db");
}

#[test]
fn history_and_logs_are_pruned_by_size_and_by_age() {
    let project = Project::new();
    project.watch(
        "a",
        json!({}),
        json!({"type": "Command", "run": ["true"]}),
        json!({"run": step("head -c 300000 /dev/zero")}),
    );
    let kept = |settings, syncs| {
        project.configure(json!({"history": settings}));
        (0..syncs).for_each(|_| drop(project.run("sync --auto-approve").exits(0)));
        let files: usize = project.shell("find .nagi/logs -type f | wc -l").stdout.trim().parse().unwrap();
        (project.run("inspect a --limit 99").json()["syncs"].as_array().unwrap().len(), files)
    };
    assert_eq!(kept(json!({}), 5), (5, 5));
    assert_eq!(kept(json!({"maxSize": "800kB"}), 1), (2, 2));
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(kept(json!({"maxAge": "2s"}), 1), (1, 1));
}

#[test]
fn short_logs_count_for_the_disk_that_they_take() {
    let project = Project::new();
    project.configure(json!({"history": {"maxSize": "400KiB"}}));
    (0..120).for_each(|at| project.asset(&format!("a{at}"), &[]));
    project.run("serve --once").exits(0);
    let files: usize = project.shell("find .nagi/logs -type f | wc -l").stdout.trim().parse().unwrap();
    assert!((1..100).contains(&files), "{files}");
}

#[test]
fn an_asset_is_not_evaluated_during_a_sync_that_outlived_its_command() {
    let project = Project::new();
    project.asset_with("a", &[], json!({"autoSync": false}));
    project.write("a.hold", "");
    let by_hand = project.spawn("sync --auto-approve");
    project.until_file("starts", "a");
    drop(by_hand);
    let _daemon = project.serve("");
    project.until_file("daemon.log", "waits for its lock");
    assert!(project.status("a")["evaluation"].is_null());
    project.remove("a.hold");
    until("it is evaluated", || project.status("a")["evaluation"]["ready"] == true);
}

/// The files are what 0.1.0 left after `serve --once`, `serve halt --select b` and `trigger a --changed`.
#[test]
fn state_and_history_of_the_first_release_open_whole() {
    let project = Project::chain();
    project.write(".nagi/state.jsonl", include_bytes!("fixtures/0.1.0/state.jsonl"));
    project.write(".nagi/history.db", include_bytes!("fixtures/0.1.0/history.db"));
    let states = ["a", "b", "c"].map(|asset| project.status(asset)["state"].take());
    assert_eq!(
        (states, &project.status("b")["suspended"]["by"]),
        (["ready", "stale", "ready"].map(|it| json!(it)), &json!("person"))
    );
    assert_eq!(project.run("inspect c").json()["syncs"][0]["summary"]["outcome"], "succeeded");
}
