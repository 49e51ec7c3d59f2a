//! `sync`, `evaluate`, `trigger`, `halt` and selectors, with a daemon and without one.

use serde_json::{Value, json};

use crate::support::{Project, step, until};

/// Runs `test` on a converged chain twice. Its second argument lets pending work finish.
fn with_and_without_a_daemon(test: impl Fn(&Project, &dyn Fn())) {
    for served in [true, false] {
        let project = Project::chain();
        project.run("serve --once").exits(0);
        project.remove("starts");
        let _daemon = served.then(|| project.serve(""));
        test(&project, &|| if served { project.until_ready() } else { drop(project.run("serve --once").exits(0)) });
    }
}

fn results(ran: &crate::support::Ran) -> Vec<Value> {
    ran.json().as_array().unwrap().iter().map(|it| it["result"].clone()).collect()
}

#[test]
fn a_selection_syncs_once_each_in_order_and_what_is_below_it_follows() {
    with_and_without_a_daemon(|project, converge| {
        project.write("a.input", "v2\n");
        project.run("sync --select +b").fails_with("--auto-approve");
        assert_eq!(results(&project.run("sync --select +b --auto-approve").exits(0)), ["synced", "synced"]);
        converge();
        assert_eq!((project.starts(), project.read("c.data")), ("a b c".into(), "v2".into()));
    });
}

#[test]
fn a_failed_sync_by_hand_skips_what_is_below_and_a_halted_asset_is_refused() {
    with_and_without_a_daemon(|project, _| {
        project.write("a.fail", "");
        assert_eq!(results(&project.run("sync --select a --select c --auto-approve").exits(1)), ["failed", "skipped"]);
        project.run("serve halt --select b").exits(0);
        assert_eq!(results(&project.run("sync --select b+ --auto-approve").exits(1)), ["refused", "synced"]);
        assert_eq!(project.starts(), "a c");
    });
}

#[test]
fn a_declared_change_syncs_what_is_below() {
    with_and_without_a_daemon(|project, converge| {
        project.run("trigger b").exits(0);
        converge();
        project.run("trigger a --changed").exits(0);
        converge();
        assert_eq!(project.starts(), "b c");
    });
}

#[test]
fn a_halt_outlives_a_daemon_and_only_resume_lifts_it() {
    with_and_without_a_daemon(|project, converge| {
        project.run("serve halt --reason 'on fire'").exits(0);
        project.drift("a", "v2");
        assert_eq!(project.verdict("a").0, "drifted");
        assert_eq!(
            (&project.status("a")["waiting"], project.starts()),
            (&json!("halted by a person: on fire"), String::new())
        );
        project.run("serve resume").exits(0);
        converge();
        assert_eq!(project.starts(), "a b c");
    });
}

#[test]
fn evaluate_looks_at_blocked_assets_and_its_drift_is_not_forgotten() {
    let project = Project::chain();
    project.run("serve --once").exits(0);
    project.remove("a.ok");
    let ready: Vec<Value> =
        project.run("evaluate").exits(3).json().as_array().unwrap().iter().map(|it| it["ready"].clone()).collect();
    assert_eq!((ready, project.starts()), (vec![json!(false), json!(true), json!(true)], "a b c".into()));
    project.write("a.ok", "");
    project.run("serve --once").exits(0);
    assert_eq!(project.starts(), "a b c b c");
}

#[test]
fn beside_a_daemon_nothing_runs_a_definition_that_is_out_of_date() {
    let project = Project::chain();
    let _daemon = project.serve("");
    project.until_ready();
    project.declare("Conditions", "b", json!([{"name": "new", "type": "Command", "run": ["false"]}]));
    assert_eq!((project.verdict("b").0, &project.status("b")["state"]), ("drifted".into(), &json!("ready")));
    project.run("sync --select b --auto-approve").fails_with("nagi serve reload");
    project.run("sync --select c --auto-approve").exits(0);
}

#[test]
fn a_sync_by_hand_takes_the_entry_that_drifted_and_only_the_stages_asked_for() {
    let project = Project::new();
    for name in ["one", "two"] {
        project.declare("Conditions", name, json!([{"name": name, "type": "Command", "run": ["test", "-e", name]}]));
        let stage = |stage: &str| step(&format!("echo {name}-{stage} >> starts"));
        project.declare("Sync", name, json!({"pre": stage("pre"), "run": stage("run"), "post": stage("post")}));
    }
    project.declare(
        "Asset",
        "a",
        json!({"onDrift": [{"conditions": "one", "sync": "one"}, {"conditions": "two", "sync": "two"}]}),
    );
    for healthy in ["one", "two"] {
        project.write(healthy, "");
        project.run("sync --dry-run").exits(0);
        project.run("sync --stage pre,run --auto-approve").exits(0);
    }
    assert_eq!(project.starts(), "two-pre two-run one-pre one-run");
}

#[test]
fn a_view_inside_a_sync_by_hand_causes_no_second_sync() {
    for selection in ["", "--exclude b"] {
        let project = Project::chain();
        project.declare("Asset", "b", json!({"upstreams": ["a"]}));
        project.run(&format!("sync {selection} --auto-approve")).exits(0);
        project.run("serve --once").exits(0);
        assert_eq!(project.starts(), "a c");
    }
}

#[test]
fn a_sync_by_hand_survives_a_reload_and_is_withdrawn_when_its_command_dies() {
    let project = Project::chain();
    let _daemon = project.serve("");
    project.until_ready();
    for dies in [false, true] {
        project.remove("starts");
        project.write("a.hold", "");
        let mut by_hand = project.spawn("sync --select +b --auto-approve");
        project.until_file("starts", "a");
        if dies {
            by_hand.ctrl_c();
        } else {
            project.configure(json!({"maxSyncConcurrency": 3}));
            project.run("serve reload").exits(0);
        }
        project.remove("a.hold");
        assert_eq!(by_hand.exit_code(), (!dies).then_some(0));
        until("the wave is through", || project.starts().ends_with('c'));
        project.until_ready();
        assert_eq!(project.starts(), "a b c");
    }
}

#[test]
fn logs_follows_a_running_sync_to_its_end() {
    let project = Project::chain();
    ["a.hold", "a.fail"].into_iter().for_each(|file| project.write(file, ""));
    let _daemon = project.serve("--log-level off");
    project.until_file("starts", "a");
    let mut follower = project.spawn("logs a --follow --output text");
    project.until_file("daemon.log", "building a");
    project.remove("a.hold");
    assert_eq!(follower.exit_code(), Some(0));
    assert!(project.read("daemon.log").ends_with("building a\nno space left"));
}

#[test]
fn serve_keeps_to_its_selection() {
    let project = Project::chain();
    project.run("serve --once --select b").exits(0);
    assert_eq!(project.starts(), "b");
}

#[test]
fn selectors_choose_by_name_graph_and_label() {
    let project = Project::example("sales");
    project.declare("Asset", "2024", json!({"upstreams": ["raw-logs"]}));
    let chosen = |flags: &str| {
        let listed = project.run(&format!("ls {flags}")).json();
        listed["assets"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    for (flags, names) in [
        ("-s 1+monthly-report", "daily-sales monthly-report product-sales"),
        ("-s raw-sales+1 --exclude 'raw-*'", "daily-sales product-sales"),
        ("-s +daily-sales+", "daily-sales monthly-report raw-sales"),
        ("-s 'label:team,raw-*' -s 2024+1", "2024 raw-logs raw-sales"),
        ("-s label:team=web+ --exclude +access-stats", "2024"),
        ("-s 1+2024", "2024 raw-logs"),
    ] {
        assert_eq!(chosen(flags), names, "{flags}");
    }
    for (flags, words) in [
        ("-s raw-sale", "did you mean `raw-sales`"),
        ("-s 'x*'", "matches no Asset"),
        ("-s a++", "not a selector"),
        ("-s raw-logs,raw-sales", "matches no"),
    ] {
        project.run(&format!("status {flags}")).fails_with(words);
    }
}

#[test]
fn a_second_sync_by_hand_waits_and_runs_in_its_own_environment() {
    let project = Project::chain();
    let run = crate::support::with(step("echo $TARGET > target"), json!({"env": {"TARGET": "${TARGET}"}}));
    project.watch("other", json!({}), json!({"type": "Command", "run": ["true"]}), json!({"run": run}));
    project.write("a.hold", "");
    let script = "TARGET=prod $NAGI sync -s a --auto-approve & until [ -e starts ]; do sleep 0.02; done
        TARGET=dev $NAGI sync -s other --auto-approve 2> said & until grep -q waiting said; do sleep 0.02; done; rm a.hold; wait";
    project.shell(script).exits(0);
    assert_eq!(project.read("target"), "dev");
}

#[test]
fn why_says_when_the_daemon_has_not_seen_an_edit() {
    let project = Project::chain();
    let _daemon = project.serve("");
    project.until_ready();
    project.asset("c", &["a"]);
    assert_eq!(project.run("why c").json()["next"][0]["command"], "nagi serve reload");
}

#[test]
fn a_sync_by_hand_of_many_siblings_runs_each_once_and_reports_each_ones_own_result() {
    let project = Project::new();
    project.asset("root", &[]);
    (0..30).for_each(|number| project.asset(&format!("s{number}"), &["root"]));
    project.write("s7.fail", "");
    let results = project.run("sync --auto-approve").exits(1).json();
    let unsynced = results.as_array().unwrap().iter().filter(|it| it["result"] != "synced");
    assert_eq!(unsynced.map(|it| it["asset"].clone()).collect::<Vec<_>>(), ["s7"]);
    assert_eq!(project.read("starts").lines().count(), 31);
}
