//! `nagi logs`: what a sync printed.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Access, Error, Request, Result, Scene, Site, inspect::history};
use crate::{
    model::{Name, SyncSummary, between},
    store::{Archive, log_path},
};

const LOOK_AGAIN: Duration = Duration::from_millis(100);
const LOOK_ELSEWHERE_AGAIN: Duration = Duration::from_secs(2);
/// A replica copies a log to the bucket a moment after the sync's end is saved.
const JUST_ENDED: Duration = Duration::from_secs(30);
const TIME_TO_ARRIVE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Logs {
    pub asset: String,
    /// The end of a sync's id, as `inspect` shows it. The default is the latest sync.
    pub id: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Log {
    pub asset: Name,
    pub sync: Option<Arc<SyncSummary>>,
    /// A sync that printed nothing leaves no file.
    pub file: Option<PathBuf>,
    /// The replica that has the output until the sync ends.
    #[serde(default, rename = "runningOn", skip_serializing_if = "Option::is_none")]
    pub running_on: Option<String>,
}

impl Request for Logs {
    const NAME: &str = "logs";
    const ACCESS: Access = Access::Look;
    type Report = Log;

    async fn run(self, scene: &Scene) -> Result<Log> {
        let place = scene.project.find(&self.asset)?;
        let asset = scene.project.asset(place).name.clone();
        let archive = scene.archive()?;
        let sync = match &self.id {
            None => scene.look(place.component, |machine| machine.record(place.id).latest_sync().cloned()),
            Some(id) => {
                let is_meant = |other: &Uuid| other.to_string().ends_with(id);
                let mut found =
                    history(scene).await?.syncs(&asset, 1, |entry| is_meant(&entry.summary.id)).await?.pop();
                if let (None, Some(archive)) = (&found, &archive)
                    && let Some(id) = archive.ids(&asset).await?.into_iter().find(is_meant)
                {
                    found = archive.entry(&asset, id).await?;
                }
                let missing = || {
                    Error::with_hint(
                        format!("{asset} has no sync `{id}`"),
                        format!("`nagi inspect {asset}` lists them"),
                    )
                };
                Some(found.ok_or_else(missing)?.summary)
            }
        };
        let file = sync.as_ref().map(|sync| scene.project.config.state_dir.join(log_path(&asset, sync.id)));
        let mut running_on = None;
        if let (Some(archive), Some(sync), false) = (&archive, &sync, file.as_ref().is_some_and(|file| file.exists())) {
            match sync.ended {
                None => running_on = scene.replica_of(&asset),
                Some(ended) => fetch(archive, &asset, sync.id, between(ended, Timestamp::now()) < JUST_ENDED).await?,
            }
        }
        Ok(Log { asset, sync, file: file.filter(|file| file.exists()), running_on })
    }
}

async fn fetch(archive: &Archive, asset: &Name, id: Uuid, may_be_on_its_way: bool) -> Result<()> {
    let deadline = Instant::now() + TIME_TO_ARRIVE;
    while may_be_on_its_way && Instant::now() < deadline && archive.entry(asset, id).await?.is_none() {
        tokio::time::sleep(2 * LOOK_AGAIN).await;
    }
    Ok(archive.fetch_log(asset, id).await?)
}

/// The output of a sync on another machine can be read only once it has ended.
pub async fn to_follow(site: &Site, asset: String, id: Option<String>) -> Result<Log> {
    let mut followed = None;
    loop {
        let log = site.call(Logs { asset: asset.clone(), id: id.clone() }, Arc::new(drop)).await?;
        let Some(replica) = &log.running_on else { return Ok(log) };
        if followed.replace(replica.clone()).is_none() {
            tracing::info!("its sync runs on {replica}, and its output comes when it ends");
        }
        tokio::time::sleep(LOOK_ELSEWHERE_AGAIN).await;
    }
}

impl Log {
    /// The end of the output as text, and whether there is more before it.
    pub fn tail(&self, most: u64) -> io::Result<(String, bool)> {
        let Some(mut file) = self.open()? else { return Ok(Default::default()) };
        let (start, mut bytes) = (file.metadata()?.len().saturating_sub(most), Vec::new());
        file.seek(SeekFrom::Start(start))?;
        file.take(most).read_to_end(&mut bytes)?;
        Ok((String::from_utf8_lossy(&bytes).into_owned(), start > 0))
    }

    fn open(&self) -> io::Result<Option<File>> {
        match self.file.as_ref().map(File::open) {
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => file.transpose(),
        }
    }

    /// Hands over the output piece by piece. With `follow`, goes on until the sync ends. Blocks.
    pub fn read(&self, mut follow: bool, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let Some(mut file) = self.open()? else { return Ok(()) };
        let mut piece = vec![0; 1 << 16];
        loop {
            match file.read(&mut piece)? {
                0 if !follow => return Ok(()),
                // The sync holds the file's lock until it ends. What it wrote last is then read too.
                0 if file.try_lock_shared().is_ok() => follow = false,
                0 => std::thread::sleep(LOOK_AGAIN),
                length => take(&piece[..length])?,
            }
        }
    }
}
