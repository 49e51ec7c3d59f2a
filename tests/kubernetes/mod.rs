//! The `KubernetesJob` step, and the manifests in examples/kubernetes.

mod cluster;

use std::{thread::sleep, time::Duration};

use cluster::Cluster;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Project, bucket::Bucket, step, until, with};

fn job(more: Value) -> Value {
    with(json!({"type": "KubernetesJob", "image": "loader:1"}), more)
}

/// `a` is Ready once its sync has ended with `touch ok`, and `b` is below it.
fn project_with(sync: Value) -> (Project, Cluster) {
    let mut project = Project::new();
    let check = json!({"type": "Command", "run": ["test", "-e", "ok"]});
    project.watch("A_1", json!({}), check, with(json!({"post": step("echo post >> posts; touch ok")}), sync));
    project.asset("b", &["A_1"]);
    let cluster = Cluster::for_project(&mut project);
    cluster.admit_any_pod();
    (project, cluster)
}

fn outcome(project: &Project) -> String {
    project.status("A_1")["lastSync"]["outcome"].to_string()
}

#[test]
#[ignore = "needs Kubernetes"]
fn each_step_is_a_job_whose_log_is_kept_and_whose_spec_holds_no_secret() {
    let env = json!({"URL": "db://me:${PASSWORD}@host", "PLAIN": "$(HOME) {{ asset.name }}"});
    let (mut project, cluster) =
        project_with(json!({"pre": job(json!({})), "run": job(json!({"args": ["$(date)", 5], "env": env}))}));
    project.set_env("PASSWORD", "fake-hunter2");
    let mut once = project.spawn("serve --once");
    let first = cluster.pending_pod();
    cluster.start(&first, "preparing\n");
    cluster.exit(&first, 0, "Completed");
    let second = cluster.pending_pod();
    cluster.start(&second, "loading\n");
    let (jobs, secrets) = (cluster.jobs(), cluster.all("secrets", ""));
    let container = &jobs[1]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        (&container["args"], &container["env"][0]["value"]),
        (&json!(["$$(date)", "5"]), &json!("$$(HOME) A_1"))
    );
    let reference = &container["env"][1]["valueFrom"]["secretKeyRef"];
    assert_eq!(secrets[0]["data"][reference["key"].as_str().unwrap()], "ZGI6Ly9tZTpmYWtlLWh1bnRlcjJAaG9zdA==");
    let metadata = &secrets[0]["metadata"];
    assert_eq!(
        (&metadata["name"], &metadata["ownerReferences"][0]["uid"]),
        (&reference["name"], &jobs[1]["metadata"]["uid"])
    );
    assert!(!json!([jobs, cluster.all("pods", "")]).to_string().contains("hunter2"));
    until("the log shows while it runs", || project.run("logs A_1").json()["output"] == "preparing\nloading\n");
    cluster.exit(&second, 0, "Completed");
    assert_eq!(once.exit_code(), Some(0));
    assert_eq!(project.run("logs A_1").json()["output"], "preparing\nloading\n");
    assert_eq!(
        (cluster.jobs().len(), cluster.all("secrets", "").len(), project.files_holding("hunter2").len()),
        (2, 0, 0)
    );
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_failure_names_its_cause_and_a_timeout_deletes_the_job() {
    let (project, cluster) = project_with(json!({"run": job(json!({}))}));
    let mut sync = project.spawn("sync --select A_1 --auto-approve");
    let pod = cluster.pending_pod();
    cluster.start(&pod, "reading rows\n");
    cluster.exit(&pod, 137, "OOMKilled");
    assert_eq!(sync.exit_code(), Some(1));
    assert!(outcome(&project).contains("exited with 137 (OOMKilled): reading rows"), "{}", outcome(&project));

    project.declare("Sync", "A_1", json!({"run": job(json!({"timeout": "4s"}))}));
    let mut sync = project.spawn("sync --select A_1 --auto-approve");
    let unschedulable =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no GPU"});
    let patch = json!({"status": {"conditions": [unschedulable]}}).to_string();
    cluster.kubectl(&["patch", "pod", &cluster.pending_pod(), "--subresource=status", "-p", &patch], "").unwrap();
    assert_eq!(sync.exit_code(), Some(1));
    assert!(outcome(&project).contains("timed out after 4s: Unschedulable: no GPU"), "{}", outcome(&project));
    until("only the first Job is left", || cluster.jobs().len() == 1);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_pod_that_can_never_start_gives_its_reason() {
    let (project, cluster) = project_with(json!({"run": job(json!({}))}));
    for reason in ["InvalidImageName", "ImagePullBackOff"] {
        let mut sync = project.spawn("sync --select A_1 --auto-approve");
        cluster.set_status(
            &cluster.pending_pod(),
            "Pending",
            json!({"waiting": {"reason": reason, "message": "no such image"}}),
        );
        assert_eq!(sync.exit_code(), Some(1));
        assert!(outcome(&project).contains(&format!("cannot start: {reason}: no such image")), "{}", outcome(&project));
    }
    for (more, words) in [
        (json!({"podSpec": {"serviceAccountName": "nobody"}}), "serviceaccount \\\"nobody\\\" not found"),
        (json!({"namespace": "default"}), "is forbidden"),
        (json!({"env": {"A": "${UNSET}"}}), "UNSET is not set"),
    ] {
        project.declare("Sync", "A_1", json!({"run": job(more)}));
        project.run("sync --select A_1 --auto-approve").exits(1);
        assert!(outcome(&project).contains(words), "{}", outcome(&project));
    }
    until("no Job is left", || cluster.jobs().is_empty());
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_restarted_daemon_finds_its_job_and_a_change_that_came_meanwhile_costs_one_more() {
    let (project, cluster) = project_with(json!({"run": job(json!({}))}));
    project.asset("source", &[]);
    project.declare(
        "Asset",
        "A_1",
        json!({"upstreams": ["source"], "onDrift": [{"conditions": "A_1", "sync": "A_1"}]}),
    );
    let daemon = project.serve("");
    let pod = cluster.pending_pod();
    cluster.start(&pod, "loading\n");
    drop(daemon);
    // Commands leave the Job alone, and do not wait for it.
    project.run("trigger source --changed").exits(0);
    let mut daemon = project.serve("");
    project.until_state("A_1", "syncing");
    for id in ["syncs", "controller:A_1"] {
        project.run(&format!("serve restart {id}")).exits(0);
    }
    daemon.signal(Signal::TERM);
    project.until_file("daemon.log", "shutting down: waiting");
    daemon.signal(Signal::TERM);
    assert_eq!((daemon.exit_code(), cluster.jobs().len()), (Some(1), 1));
    cluster.exit(&pod, 0, "Completed");

    let _daemon = project.serve("");
    let second = cluster.pending_pod();
    let first = project.run("inspect A_1").json()["syncs"][1]["summary"].take();
    assert_eq!((&first["outcome"], &*project.read("posts")), (&json!("succeeded"), "post"));
    assert_eq!(project.run(&format!("logs A_1 --id {}", first["id"].as_str().unwrap())).json()["output"], "loading\n");
    cluster.exit(&second, 0, "Completed");
    project.until_ready();
    assert_eq!(cluster.jobs().len(), 2);
}

#[test]
#[ignore = "needs Kubernetes and the S3 server"]
fn a_job_outlives_a_killed_replica_and_an_outage_and_runs_once() {
    let ((mut project, cluster), bucket) = (project_with(json!({"run": job(json!({}))})), Bucket::s3());
    bucket.attach(&mut project, json!({}));
    let first = project.on("1").serve("");
    let pod = cluster.pending_pod();
    cluster.start(&pod, "loading\n");
    let _second = project.on("2").serve("");
    drop(first);
    project.until_file("daemon.log", "taking over");
    bucket.link.set_up(false);
    project.until_file("daemon.log", "its Job is left");
    bucket.link.set_up(true);
    sleep(Duration::from_secs(2));
    cluster.exit(&pod, 0, "Completed");
    project.until_ready();
    assert_eq!((cluster.jobs().len(), &*project.read("posts"), &*project.starts()), (1, "post", "b"));
    assert_eq!(project.on("laptop").run("logs A_1").json()["output"], "loading\n");
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_job_that_the_state_has_forgotten_is_waited_for() {
    let (project, cluster) = project_with(json!({"pre": step("echo pre >> pres"), "run": job(json!({}))}));
    let daemon = project.serve("");
    let pod = cluster.pending_pod();
    drop(daemon);
    project.remove(".nagi/state.jsonl");
    let _daemon = project.serve("");
    project.until_file("daemon.log", "which an earlier sync left");
    project.run("serve halt").exits(0);
    cluster.exit(&pod, 0, "Completed");
    sleep(Duration::from_secs(4));
    assert_eq!((cluster.jobs().len(), &*project.read("pres")), (1, "pre"));
    project.run("serve resume").exits(0);
    until("the next one starts", || cluster.jobs().len() == 2);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_job_whose_step_is_gone_is_waited_for() {
    let (project, cluster) = project_with(json!({"run": job(json!({}))}));
    let daemon = project.serve("");
    let pod = cluster.pending_pod();
    drop(daemon);
    project.declare("Sync", "A_1", json!({"run": step("touch ok")}));
    let _daemon = project.serve("");
    project.until_file("daemon.log", "which an earlier sync left");
    assert!(!project.has("ok"));
    cluster.exit(&pod, 0, "Completed");
    project.until_ready();
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_sync_does_not_go_on_from_an_earlier_job_while_a_later_one_runs() {
    let (project, cluster) = project_with(json!({"pre": job(json!({})), "run": job(json!({}))}));
    let daemon = project.serve("");
    cluster.exit(&cluster.pending_pod(), 0, "Completed");
    let pod = cluster.pending_pod();
    drop(daemon);
    project.declare("Sync", "A_1", json!({"pre": job(json!({})), "run": step("touch ok")}));
    let _daemon = project.serve("");
    project.until_file("daemon.log", "which an earlier sync left");
    assert!(!project.has("ok"));
    cluster.exit(&pod, 0, "Completed");
    cluster.exit(&cluster.pending_pod(), 0, "Completed");
    project.until_ready();
}

#[test]
#[ignore = "needs Kubernetes and the S3 server"]
fn a_job_is_not_doubled_when_the_state_moves_to_a_bucket() {
    let ((mut project, cluster), bucket) = (project_with(json!({"run": job(json!({}))})), Bucket::s3());
    let daemon = project.serve("");
    let pod = cluster.pending_pod();
    drop(daemon);
    bucket.attach(&mut project, json!({}));
    let _daemon = project.serve("");
    project.until_file("daemon.log", "which an earlier sync left");
    assert_eq!(cluster.jobs().len(), 1);
    cluster.exit(&pod, 0, "Completed");
    cluster.exit(&cluster.pending_pod(), 0, "Completed");
    project.until_ready();
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_stray_job_is_still_waited_for_while_kubernetes_refuses_to_answer() {
    let (project, cluster) = project_with(json!({"pre": step("echo pre >> pres"), "run": job(json!({}))}));
    let daemon = project.serve("");
    cluster.pending_pod();
    drop(daemon);
    project.remove(".nagi/state.jsonl");
    let _daemon = project.serve("");
    project.until_file("daemon.log", "which an earlier sync left");
    cluster.kubectl(&["delete", "rolebindings", "--all"], "").unwrap();
    sleep(Duration::from_secs(4));
    assert_eq!(project.read("pres"), "pre");
}

#[test]
#[ignore = "needs Kubernetes and the S3 server"]
fn a_sync_by_hand_whose_holder_dies_is_answered_from_the_same_job() {
    let ((mut project, cluster), bucket) = (project_with(json!({"run": job(json!({}))})), Bucket::s3());
    bucket.attach(&mut project, json!({}));
    project.write("ok", "");
    let first = project.on("1").serve("");
    project.until_ready();
    let mut sync = project.on("laptop").spawn("sync --select A_1 --auto-approve");
    let pod = cluster.pending_pod();
    drop(first);
    project.until_file("daemon.log", "taking over");
    cluster.exit(&pod, 0, "Completed");
    assert_eq!((sync.exit_code(), cluster.jobs().len()), (Some(0), 1));
}

#[test]
#[ignore = "needs Kubernetes and the S3 server"]
fn the_example_is_admitted_as_restricted_and_may_do_no_more_than_it_needs() {
    let (mut project, bucket) = (Project::example("kubernetes"), Bucket::s3());
    let settings: Value = serde_yaml::from_str(&project.read("nagi.yaml")).unwrap();
    bucket.attach(&mut project, json!({}));
    project.set_env("WAREHOUSE_URL", "postgres://nagi@127.0.0.1:1/none");
    let cluster = Cluster::for_project(&mut project);
    until("both replicas have pods", || cluster.all("pods", "app.kubernetes.io/name=nagi").len() == 2);
    let pod = cluster.all("pods", "app.kubernetes.io/name=nagi")[0]["spec"].take();
    let grace = |of: &Value| of["terminationGracePeriodSeconds"].as_u64().unwrap();
    assert_eq!(grace(&pod), grace(&settings) + 60);

    let mut sync = project.spawn("sync --select orders --auto-approve");
    cluster.exit(&cluster.pending_pod(), 0, "Completed");
    assert_eq!(sync.exit_code(), Some(0), "{}", project.read("daemon.log"));
    assert_eq!(cluster.jobs()[0]["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"], "2");
    let account = format!("--as=system:serviceaccount:{}:nagi", cluster.namespace);
    for request in [["get", "secrets"], ["list", "secrets"], ["create", "pods"], ["patch", "deployments"]] {
        assert!(cluster.kubectl(&[&["auth", "can-i", &account], &request[..]].concat(), "").is_err(), "{request:?}");
    }
}

#[test]
fn mistakes_in_a_job_are_compile_errors() {
    let project = Project::new();
    for (more, words) in [
        (json!({"podSpec": {"containers": [{"resource": {}}]}}), "unknown key `resource`"),
        (json!({"podSpec": {"nodeSelector": {"gpu": true}}}), "nodeSelector.gpu: invalid type"),
        (json!({"podSpec": {"containers": [{"image": "other"}]}}), "the step's own"),
        (json!({"podSpec": {"restartPolicy": "OnFailure"}}), "never restarted"),
        (json!({"image": "loader:${TAG}"}), "not the name of an image"),
        (json!({"namespace": "../x"}), "not the name of a namespace"),
    ] {
        project.watch("a", json!({}), json!({"type": "Command", "run": ["true"]}), json!({"run": job(more)}));
        project.run("compile").fails_with(words);
    }
    Project::example("kubernetes").run("compile").exits(0);
}

#[test]
fn without_a_cluster_the_sync_fails_and_says_so() {
    let project = Project::new();
    project.watch("A_1", json!({}), json!({"type": "Command", "run": ["false"]}), json!({"run": job(json!({}))}));
    project.run("serve --once").exits(3);
    assert!(outcome(&project).contains("finds no kubeconfig"), "{}", outcome(&project));
}
