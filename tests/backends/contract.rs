//! What every backend must do. With a bucket, each step runs on a machine that has never seen the project.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::support::{Project, bucket::Bucket, until};

struct Subject {
    project: Project,
    bucket: Option<Bucket>,
    machines: Cell<usize>,
}

impl Subject {
    fn new(bucket: Option<Bucket>, settings: Value) -> Self {
        let mut project = Project::chain();
        match &bucket {
            Some(bucket) => bucket.attach(&mut project, settings),
            None => project.configure(settings),
        }
        Self { project, bucket, machines: Cell::new(0) }
    }

    fn next(&self) -> Project {
        self.project.on(&format!("machine{}", self.machines.replace(self.machines.get() + 1)))
    }
}

fn readiness_outlives_a_restart(bucket: Option<Bucket>) {
    let it = Subject::new(bucket, json!({}));
    for synced in [3, 0] {
        assert_eq!(it.next().run("serve --once").exits(0).json()["synced"], synced);
    }
    assert_eq!((it.next().status("c")["state"].as_str(), &*it.project.starts()), (Some("ready"), "a b c"));
    assert_eq!(it.project.files_holding("fake-bucket-secret"), [] as [std::path::PathBuf; 0]);
}

fn what_is_owed_outlives_a_kill(bucket: Option<Bucket>) {
    let it = Subject::new(bucket, json!({}));
    let (project, machine) = (&it.project, it.next());
    let daemon = machine.serve("");
    machine.until_ready();
    project.write("b.hold", "");
    project.drift("a", "new");
    project.until_file("starts", "c\na\nb");
    drop(daemon);
    project.remove("b.hold");
    it.next().run("serve --once").exits(0);
    assert_eq!((&*project.read("c.data"), project.has("doubled")), ("new", false));
}

fn a_declared_change_and_a_halt_are_recorded_without_a_daemon(bucket: Option<Bucket>) {
    let it = Subject::new(bucket, json!({}));
    it.next().run("serve --once").exits(0);
    it.next().run("serve halt --select c --reason audit").exits(0);
    it.next().run("trigger a --changed").exits(0);
    it.next().run("serve --once").exits(3);
    assert_eq!(
        (it.next().status("c")["suspended"]["reason"].as_str(), &*it.project.starts()),
        (Some("audit"), "a b c b")
    );
    it.next().run("serve resume").exits(0);
    it.next().run("serve --once").exits(0);
    assert_eq!(it.project.starts(), "a b c b c");
}

fn a_suspension_lasts_until_it_is_lifted(bucket: Option<Bucket>) {
    let it = Subject::new(bucket, json!({"maxConsecutiveSyncFailures": 1}));
    it.project.write("a.fail", "");
    it.next().run("serve --once").exits(3);
    it.project.remove("a.fail");
    it.next().run("serve --once").exits(3);
    assert_eq!(it.next().status("a")["suspended"]["by"], "guardrail");
    assert_eq!(it.next().run("serve resume").json()["resumed"], json!(["a"]));
    assert_eq!(it.next().run("serve --once").exits(0).json()["synced"], 3);
}

fn two_syncs_by_hand_take_turns(bucket: Option<Bucket>) {
    let it = Subject::new(bucket, json!({}));
    it.project.write("a.hold", "");
    let mut first = it.next().spawn("sync --select a --auto-approve");
    it.project.until_file("starts", "a");
    let mut second = it.next().spawn("sync --select a --auto-approve");
    // Longer than a lease: no lock expires under a live sync.
    std::thread::sleep(std::time::Duration::from_secs(if it.bucket.is_some() { 4 } else { 1 }));
    assert_eq!(it.project.starts(), "a");
    it.project.remove("a.hold");
    assert_eq!((first.exit_code(), second.exit_code()), (Some(0), Some(0)), "{}", it.project.read("daemon.log"));
    assert_eq!((&*it.project.starts(), it.project.has("doubled")), ("a a", false));
}

fn logs_and_past_syncs_are_kept(bucket: Option<Bucket>) {
    let it = Subject::new(bucket, json!({}));
    it.next().run("serve --once").exits(0);
    it.project.write("a.fail", "");
    it.next().run("sync --select a --auto-approve").exits(1);
    assert_eq!(it.next().run("logs a").json()["output"], "building a\nno space left\n");
    let syncs = it.next().run("inspect a").json()["syncs"].take();
    assert_eq!((syncs.as_array().unwrap().len(), &syncs[1]["after"][0]["state"]), (2, &json!("ready")));
    let first = &syncs[1]["summary"]["id"].as_str().unwrap()[28..];
    assert_eq!(it.next().run(&format!("logs a --id {first}")).json()["output"], "building a\n");
    it.bucket.iter().for_each(|bucket| assert_eq!(bucket.mock.lock().unwrap().throttled, [""; 0]));
}

fn old_logs_are_pruned(bucket: Option<Bucket>) {
    let it = Subject::new(bucket, json!({"history": {"maxAge": "2s"}}));
    it.next().run("serve --once").exits(0);
    until("the logs are gone", || {
        it.project.remove("c.ok");
        it.next().run("serve --once").exits(0);
        it.next().run("inspect a").json()["syncs"] == json!([])
    });
    it.bucket.iter().for_each(|bucket| assert!(!bucket.keys().iter().any(|key| key.starts_with("syncs/a/"))));
}

fn damaged_or_newer_state_is_refused(bucket: Option<Bucket>) {
    let it = Subject::new(bucket, json!({}));
    for (content, words) in [("{\"version\": 99}\n", "has format 99"), ("nonsense\n", "is damaged")] {
        match &it.bucket {
            Some(bucket) => bucket.put(&format!("state/log/{:020}.json", 1), content),
            None => it.project.write(".nagi/state.jsonl", content),
        }
        ["serve", "status", "serve halt"].iter().for_each(|command| it.next().run(command).fails_with(words));
        it.bucket.iter().for_each(|bucket| assert_eq!(bucket.keys().len(), 1));
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}

macro_rules! for_every_backend {
    ($($case:ident),*) => {
        mod local { $( #[test] fn $case() { super::$case(None) } )* }
        mod gcs_mock { $( #[test] fn $case() { super::$case(Some(super::Bucket::gcs())) } )* }
        mod s3 { $( #[test] #[ignore = "needs the S3 server"] fn $case() { super::$case(Some(super::Bucket::s3())) } )* }
    };
}

for_every_backend!(
    readiness_outlives_a_restart,
    what_is_owed_outlives_a_kill,
    a_declared_change_and_a_halt_are_recorded_without_a_daemon,
    a_suspension_lasts_until_it_is_lifted,
    two_syncs_by_hand_take_turns,
    logs_and_past_syncs_are_kept,
    old_logs_are_pruned,
    damaged_or_newer_state_is_refused
);

#[test]
fn an_empty_bucket_starts_from_the_local_state() {
    let (mut project, bucket) = (Project::chain(), Bucket::gcs());
    project.run("serve --once").exits(0);
    project.run("serve halt --select c").exits(0);
    project.run("trigger a --changed").exits(0);
    bucket.attach(&mut project, json!({}));
    project.run("serve --once").exits(3);
    assert_eq!((project.on("other").status("c")["state"].as_str(), &*project.starts()), (Some("stale"), "a b c b"));
}

#[test]
fn a_bad_backend_is_a_compile_error() {
    let project = Project::chain();
    for (backend, words) in [
        (json!({"type": "s3"}), "`bucket` is missing"),
        (json!({"bucket": "b"}), "a local backend has no bucket"),
        (json!({"type": "S3", "bucket": "s3://b/p"}), "not the name of a bucket"),
        (json!({"type": "gcs", "bucket": "b", "region": "r"}), "without a region"),
        (json!({"type": "s3", "bucket": "b", "endpoint": "localhost:9"}), "not an endpoint"),
    ] {
        project.configure(json!({"backend": backend}));
        project.run("compile").fails_with(words);
    }
}
