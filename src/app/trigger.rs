//! `nagi trigger`: evaluate now, or declare that the data has changed.

use serde::{Deserialize, Serialize};

use super::{Access, Request, Result, Scene, evaluate::AssetEvaluation};
use crate::{
    daemon::Nudge,
    model::{Name, Selection},
};

#[derive(Serialize, Deserialize)]
pub struct Trigger {
    pub selection: Selection,
    pub changed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Triggered {
    pub triggered: Vec<Name>,
    pub changed: bool,
    /// Of the Assets that no daemon looks after, which were evaluated on the spot.
    pub evaluations: Vec<AssetEvaluation>,
}

impl Request for Trigger {
    const NAME: &str = "trigger";
    const ACCESS: Access = Access::Act;
    type Report = Triggered;

    async fn run(self, scene: &Scene) -> Result<Triggered> {
        let (daemon, places, changed) = (scene.daemon()?, self.selection.resolve(&scene.project)?, self.changed);
        let triggered = scene.names(&places);
        daemon.nudge(&triggered, Nudge::Trigger { changed }).await?;
        // A sync is followed by an evaluation anyway, and may be what is running this command.
        let is_unattended = |&place: &_| !scene.acts_on(place) && !daemon.is_syncing(&scene.project.asset(place).name);
        let unattended = places.into_iter().filter(is_unattended).map(|place| async move {
            let asset = scene.project.asset(place);
            daemon.evaluate(&asset.name).await.map(|record| AssetEvaluation::of(asset, &record))
        });
        Ok(Triggered { triggered, changed, evaluations: futures_util::future::try_join_all(unattended).await? })
    }
}
