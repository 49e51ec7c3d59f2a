//! `nagi serve halt` and `nagi serve resume`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Access, Request, Result, Scene};
use crate::{
    daemon::Nudge,
    model::{self, Name, Selection, text::one_line},
};

#[derive(Serialize, Deserialize)]
pub struct Halt {
    pub selection: Selection,
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Halted {
    pub halted: Vec<Name>,
    /// A halt ends no sync that has started.
    pub still_syncing: Vec<Name>,
}

impl Request for Halt {
    const NAME: &str = "halt";
    const ACCESS: Access = Access::Act;
    type Report = Halted;

    async fn run(self, scene: &Scene) -> Result<Halted> {
        let (daemon, halted) = (scene.daemon()?, scene.names(&self.selection.resolve(&scene.project)?));
        let halt = model::Halt { reason: self.reason.map(|reason| one_line(&reason, 600)), at: Timestamp::now() };
        daemon.set_halts(&halted, Some(&halt)).await?;
        let still_syncing = halted.iter().filter(|name| daemon.is_syncing(name)).cloned().collect();
        Ok(Halted { halted, still_syncing })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Resume(pub Selection);

#[derive(Serialize, Deserialize)]
pub struct Resumed {
    /// Those that were halted, suspended or cooling down.
    pub resumed: Vec<Name>,
}

impl Request for Resume {
    const NAME: &str = "resume";
    const ACCESS: Access = Access::Act;
    type Report = Resumed;

    async fn run(self, scene: &Scene) -> Result<Resumed> {
        let (daemon, mut resumed) = (scene.daemon()?, scene.names(&self.0.resolve(&scene.project)?));
        let guarded: Vec<Name> = daemon.store.look(|state| {
            let is_guarded = |name: &Name| state.records.get(name).is_some_and(|record| record.has_setbacks());
            resumed.retain(|name| state.halts.contains_key(name) || is_guarded(name));
            resumed.iter().filter(|name| is_guarded(name)).cloned().collect()
        });
        daemon.nudge(&guarded, Nudge::Resume).await?;
        daemon.set_halts(&resumed, None).await?;
        Ok(Resumed { resumed })
    }
}
