//! The API server and controllers of `.ci/servers`. No pod runs there, so a test plays the kubelet.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{Project, until};

fn home() -> PathBuf {
    format!("/tmp/nagi-test-servers-{}/kubernetes", rustix::process::geteuid().as_raw()).into()
}

/// A namespace of its own, made from the example's manifests.
pub struct Cluster {
    pub namespace: String,
}

impl Cluster {
    /// The project signs in as the example's ServiceAccount, so every test also tests its Role.
    pub fn for_project(project: &mut Project) -> Self {
        let cluster = Self { namespace: format!("test-{}", uuid::Uuid::now_v7()) };
        let manifests = include_str!("../../examples/kubernetes/manifests.yaml")
            .replace("namespace: nagi", &format!("namespace: {}", cluster.namespace))
            .replacen("name: nagi", &format!("name: {}", cluster.namespace), 1);
        cluster.kubectl(&["apply", "--validate=strict", "--warnings-as-errors", "-f", "-"], &manifests).unwrap();
        let token = cluster.kubectl(&["create", "token", "nagi"], "").unwrap();
        let server =
            json!({"server": "https://127.0.0.1:6449", "certificate-authority": home().join("certs/apiserver.crt")});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token.trim()}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": cluster.namespace}}],
        });
        project.write("kubeconfig", config.to_string());
        project.set_env("KUBECONFIG", project.path("kubeconfig").display());
        cluster
    }

    pub fn admit_any_pod(&self) {
        self.kubectl(&["label", "namespace", &self.namespace, "pod-security.kubernetes.io/enforce-"], "").unwrap();
    }

    pub fn kubectl(&self, args: &[&str], input: &str) -> Result<String, String> {
        let mut kubectl = Command::new("kubectl");
        kubectl
            .env("KUBECONFIG", home().join("kubeconfig"))
            .env("HOME", home())
            .args(["-n", &self.namespace])
            .args(args);
        let mut child = kubectl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    pub fn all(&self, kind: &str, labels: &str) -> Vec<Value> {
        let listed = self.kubectl(&["get", kind, "-l", labels, "-o", "json"], "").unwrap();
        serde_json::from_value(serde_json::from_str::<Value>(&listed).unwrap()["items"].take()).unwrap()
    }

    pub fn jobs(&self) -> Vec<Value> {
        self.all("jobs", "")
    }

    /// The name of the pod that waits for a kubelet.
    #[track_caller]
    pub fn pending_pod(&self) -> String {
        let mut name = None;
        until("a Job has a pod", || {
            let pods = self.all("pods", "app.kubernetes.io/managed-by=nagi");
            let is_pending =
                |pod: &&Value| pod["status"]["phase"] == "Pending" && pod["metadata"]["deletionTimestamp"].is_null();
            name = pods.iter().find(is_pending).map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned());
            name.is_some()
        });
        name.unwrap()
    }

    pub fn set_status(&self, pod: &str, phase: &str, state: Value) {
        let container =
            json!({"name": "sync", "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        let patch = json!({"status": {"phase": phase, "containerStatuses": [container]}}).to_string();
        self.kubectl(&["patch", "pod", pod, "--subresource=status", "--type=merge", "-p", &patch], "").unwrap();
    }

    /// Puts the pod on the node whose kubelet serves this log.
    pub fn start(&self, pod: &str, log: &str) {
        let folder = home().join(format!("kubelet/containerLogs/{}/{pod}", self.namespace));
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join("sync?follow=true"), log)).unwrap();
        let binding =
            json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}, "target": {"name": "node"}});
        self.kubectl(&["create", "-f", "-"], &binding.to_string()).unwrap();
        self.set_status(pod, "Running", json!({"running": {}}));
    }

    pub fn exit(&self, pod: &str, code: u8, reason: &str) {
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        self.set_status(pod, phase, json!({"running": null, "terminated": {"exitCode": code, "reason": reason}}));
    }
}
