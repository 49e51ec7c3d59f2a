mod contract;
mod faults;
mod remote;
mod replicas;

use std::collections::BTreeMap;

use crate::support::{Daemon, Project, until};

/// The process id of the replica that holds each Asset.
fn holders(project: &Project) -> BTreeMap<String, Option<u32>> {
    let status = project.on("observer").run("status").exits(0).json();
    let holder = |asset: &serde_json::Value| {
        let pid = asset["replica"].as_str().map(|name| name.rsplit(':').next().unwrap().parse().unwrap());
        (asset["asset"].as_str().unwrap().to_owned(), pid)
    };
    status["assets"].as_array().unwrap().iter().map(holder).collect()
}

/// Until each replica holds this many Assets.
#[track_caller]
fn until_shares(project: &Project, shares: &[(&Daemon, usize)]) {
    until("the replicas have their shares", || {
        let holders = holders(project);
        shares
            .iter()
            .all(|(replica, share)| holders.values().filter(|pid| **pid == Some(replica.0.id())).count() == *share)
    });
}
