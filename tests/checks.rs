//! Command conditions, Freshness of files, and versions.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::{Project, is_alive, sh, step, until, with};

fn command(project: &Project, fields: Value) -> (String, String) {
    project.watch("a", json!({}), with(json!({"type": "Command"}), fields), Value::Null);
    project.verdict("a")
}

#[test]
fn each_ending_of_a_command_has_its_verdict_and_reason() {
    let project = Project::new();
    for (fields, state, reason) in [
        (json!({"run": ["true"]}), "ready", ""),
        (
            json!({"run": sh("printf 'one\\n\\033[31mtwo\\377\\n' >&2; exit 4")}),
            "drifted",
            "`sh` exited with 4: one | two\u{fffd}",
        ),
        (json!({"run": sh("kill -9 $$")}), "error", "`sh` was killed by signal 9"),
        (json!({"run": ["no-such-program"]}), "error", "`no-such-program` cannot start: it is not on PATH"),
        (
            json!({"run": ["true"], "env": {"A": "${UNSET}"}}),
            "error",
            "`true` cannot start: the environment variable UNSET is not set",
        ),
        (json!({"run": ["sleep", "60"], "timeout": "100ms"}), "error", "`sleep` timed out after 100ms"),
    ] {
        assert_eq!(command(&project, fields), (state.to_owned(), reason.to_owned()));
    }
}

#[test]
fn a_check_that_times_out_takes_its_group_with_it() {
    let project = Project::new();
    command(&project, json!({"run": sh("trap '' INT TERM; sleep 60 & echo $! > pid; wait"), "timeout": "500ms"}));
    until("the grandchild is gone", || !is_alive(&project.read("pid")));
}

#[test]
fn a_check_ends_with_its_process_however_much_it_prints_or_leaves_behind() {
    let run = sh("head -c 20000000 /dev/zero >&2; sleep 5 & printf '\\nthe end' >&2; false");
    assert_eq!(command(&Project::new(), json!({"run": run, "timeout": "4s"})).1, "`sh` exited with 1: the end");
}

#[test]
fn a_warning_is_reported_and_never_drifts() {
    let project = Project::new();
    project.watch(
        "a",
        json!({}),
        json!({"type": "Command", "run": ["false"], "severity": "warn"}),
        json!({"run": step("touch ran")}),
    );
    assert!(project.run("serve --once").exits(0).stderr.contains("warning: ok: `false` exited with 1"));
    assert_eq!(project.run("evaluate").exits(0).json()[0]["conditions"][0]["status"]["warning"], true);
    assert!(!project.has("ran"));
}

#[test]
fn freshness_of_files_goes_by_the_newest() {
    let project = Project::new();
    project.watch(
        "a",
        json!({}),
        json!({"type": "Freshness", "path": "in/**/*.csv", "maxAge": "1h", "interval": "1h"}),
        Value::Null,
    );
    assert_eq!(project.verdict("a").1, "no file matches in/**/*.csv");
    let (now, minute) = (SystemTime::now(), Duration::from_secs(60));
    for (file, time, state) in [
        ("in/old.csv", now - 90 * minute, "drifted"),
        ("in/.partial.csv", now, "drifted"),
        ("in/x/new.csv", now + 4 * minute, "ready"),
        ("in/future.csv", now + 10 * minute, "error"),
    ] {
        project.write(file, "");
        std::fs::File::open(project.path(file)).unwrap().set_modified(time).unwrap();
        assert_eq!(project.verdict("a").0, state, "{file}");
    }
}

/// Converges after each change, and says for each whether the downstream was synced.
fn syncs_after(project: &Project, version: Value, changes: &[&dyn Fn()]) -> Vec<bool> {
    project.declare("Connection", "db", json!({"type": "sqlite", "path": "w.db"}));
    project.declare("Asset", "feed", json!({"connection": "db", "version": version}));
    project.asset("b", &["feed"]);
    project.run("serve --once").exits(0);
    let synced = |change: &&dyn Fn()| {
        project.remove("starts");
        change();
        project.run("serve --once").exits(0);
        project.has("starts")
    };
    changes.iter().map(synced).collect()
}

#[test]
fn a_version_of_files_follows_names_and_contents() {
    let project = Project::new();
    project.write("in/a", "one");
    let same_size_and_time = || drop(project.shell("touch -r in/a t; printf two > in/a; touch -r t in/a").exits(0));
    let changes: [&dyn Fn(); 5] = [
        &|| project.write("in/a", "one"),
        &same_size_and_time,
        &|| project.write("in/deep/b", ""),
        &|| drop(project.shell("mv in/a in/c")),
        &|| project.remove("in/c"),
    ];
    assert_eq!(
        syncs_after(&project, json!({"type": "Files", "paths": ["in/**"]}), &changes),
        [false, true, true, true, true]
    );
}

#[test]
fn files_are_not_read_again_while_their_metadata_stands() {
    const SIZE: usize = 8 << 20;
    let project = Project::new();
    project.write("in/large", vec![7; SIZE]);
    project.declare("Asset", "feed", json!({"version": {"type": "Files", "paths": ["in/*"], "interval": "50ms"}}));
    std::thread::sleep(Duration::from_millis(2_100));
    for (run, times_read) in [("first", 1), ("second", 0)] {
        let daemon = project.serve("");
        project.until_ready();
        let before = project.status("feed")["version"].take();
        if run == "first" {
            project.write("in/small", "x");
            until("the version moves", || project.status("feed")["version"] != before);
            std::thread::sleep(Duration::from_millis(2_200));
        }
        std::thread::sleep(Duration::from_millis(200));
        let io = std::fs::read_to_string(format!("/proc/{}/io", daemon.0.id())).unwrap();
        assert_eq!(io.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / SIZE, times_read, "the {run} run");
        daemon.stop();
    }
}

#[test]
fn a_version_by_query_ignores_the_order_of_rows() {
    let project = Project::new();
    project.sqlite("w.db", "create table feed (a, b); insert into feed values ('x', 1), ('y', null)");
    let run = |sql: &'static str| || drop(project.sqlite("w.db", sql));
    let changes: [&dyn Fn(); 3] = [
        &run("delete from feed; insert into feed values ('y', null), ('x', 1)"),
        &run("update feed set b = 'NULL' where b is null"),
        &run("insert into feed values ('z', 1), ('z', 1)"),
    ];
    assert_eq!(
        syncs_after(&project, json!({"type": "SQL", "query": "select * from feed"}), &changes),
        [false, true, true]
    );
}

#[test]
fn a_version_by_command_is_all_of_its_output_and_fails_as_an_error() {
    let project = Project::new();
    let long = |end: &str| project.write("v", "x".repeat(200_000) + end);
    long("1");
    let changes: [&dyn Fn(); 3] = [&|| long("1"), &|| long("2"), &|| project.write("v", "v7\n")];
    assert_eq!(syncs_after(&project, json!({"type": "Command", "run": ["cat", "v"]}), &changes), [false, true, true]);
    assert_eq!(project.status("feed")["version"], "v7");
    project.remove("v");
    project.run("serve --once").exits(3);
    assert_eq!((&project.status("feed")["state"], &project.status("b")["state"]), (&json!("error"), &json!("blocked")));
}

#[test]
fn a_command_does_not_inherit_the_allocators_ban_on_huge_pages() {
    let allowed = "test ! -d /sys/kernel/mm/transparent_hugepage || grep 'THP_enabled:.*1' /proc/self/status";
    assert_eq!(command(&Project::new(), json!({"run": sh(allowed)})).0, "ready");
}
