//! `nagi serve tree` and `nagi serve restart`.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::{Access, Error, Request, Result, Scene, scene::no_daemon};
use crate::{
    model::text::near_miss,
    supervise::{Node, Outline},
};

const TIME_TO_END: Duration = Duration::from_secs(10);
/// A supervisor restarts at once, so a child that is not back after this has been given up.
const TIME_TO_COME_BACK: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub struct Tree;

fn root(scene: &Scene) -> Result<&Arc<Node>> {
    scene.host().filter(|_| scene.is_in_daemon()).and_then(|daemon| daemon.root()).ok_or_else(no_daemon)
}

impl Request for Tree {
    const NAME: &str = "tree";
    const ACCESS: Access = Access::Daemon;
    type Report = Outline;

    async fn run(self, scene: &Scene) -> Result<Outline> {
        root(scene).and(scene.daemon()?.outline().ok_or_else(no_daemon))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Restart(pub String);

#[derive(Serialize, Deserialize)]
pub struct Restarted {
    pub id: String,
    /// False if its supervisor has not brought it back.
    pub running: bool,
}

impl Request for Restart {
    const NAME: &str = "restart";
    const ACCESS: Access = Access::Daemon;
    type Report = Restarted;

    async fn run(self, scene: &Scene) -> Result<Restarted> {
        let (Self(id), daemon, root) = (self, scene.daemon()?, root(scene)?);
        if id == root.id() {
            return Err(Error::with_hint(
                "the root has no supervisor to bring it back",
                "stop and start the daemon instead",
            ));
        }
        let roster = daemon.roster();
        let in_component = roster.posts.iter().find_map(|post| Some((post, post.subtree.node().find(&id)?)));
        let Some(node) = in_component.as_ref().map(|(_, node)| node.clone()).or_else(|| root.find(&id)) else {
            let mut ids = Vec::new();
            Tree.run(scene).await?.visit(&mut |outline| ids.push(outline.id.clone()));
            let likely =
                near_miss(&id, ids.iter().map(String::as_str)).map(|likely| format!("did you mean `{likely}`?"));
            let hint = likely.unwrap_or_else(|| "`nagi serve tree` shows the ids".to_owned());
            return Err(Error::with_hint(format!("the tree has no child `{id}`"), hint));
        };
        if id == "control" {
            // This very request runs in it, so the crash waits until the answer has been sent.
            scene.crash_afterwards(node);
            return Ok(Restarted { id, running: true });
        }
        let (starts, was_running) = (node.starts(), node.crash());
        if let (false, Some((post, _))) = (was_running, in_component) {
            daemon.revive(post);
        }
        let until = async |holds: &(dyn Fn() -> bool + Sync)| {
            while !holds() {
                sleep(Duration::from_millis(1)).await;
            }
        };
        _ = timeout(TIME_TO_END, until(&|| node.starts() > starts || (was_running && !node.is_running()))).await;
        _ = timeout(TIME_TO_COME_BACK, until(&|| node.starts() > starts)).await;
        Ok(Restarted { id, running: node.is_running() })
    }
}
