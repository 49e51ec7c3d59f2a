//! Messages to Slack and to a webhook, when something needs a person and when it no longer does.

mod delivery;
mod incidents;

use std::{sync::Arc, time::Duration};

use delivery::{Slack, Webhook};
use incidents::{Incidents, Message};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, timeout},
};

use crate::{
    daemon::Daemon,
    model::Name,
    supervise::{Allowance, Child, Context, Fault},
};

/// Trouble that comes together is told together: once nothing new has come for this long,
const QUIET: Duration = Duration::from_secs(1);
/// or after this long at most.
const LONGEST_GATHERING: Duration = Duration::from_secs(10);
/// For a receiver that is down, messages beyond this many are dropped.
const MESSAGES_KEPT: usize = 1_000;
const TIME_TO_FINISH: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Inbox {
    incidents: Mutex<Incidents>,
    arrived: Notify,
}

impl Inbox {
    fn catch_up(&self, daemon: &Daemon) {
        let project = daemon.roster().project.clone();
        let is_wanted =
            |name: &Name| project.config.notify.is_set() && project.place(name).is_some() && daemon.answers_for(name);
        self.incidents.lock().forget(|name| !is_wanted(name));
        for asset in project.assets().filter(|asset| is_wanted(&asset.name)) {
            // Held across the look, so that no recovery slips between it and the incident.
            let mut incidents = self.incidents.lock();
            let record = daemon.store.look(|state| state.records.get(&asset.name).cloned());
            record.into_iter().for_each(|record| incidents.catch_up(asset, &record, Instant::now()));
        }
    }
}

/// It is idle until `notify` is set, which a reload can do.
pub fn notifier(daemon: &Arc<Daemon>) -> Child {
    let inbox = Arc::new(Inbox::default());
    inbox.catch_up(daemon);
    inbox.incidents.lock().count_as_told();
    let (noting, observed) = (inbox.clone(), Arc::downgrade(daemon));
    daemon.observe(move |asset, event| {
        let is_wanted = observed.upgrade().is_some_and(|daemon| daemon.roster().project.config.notify.is_set());
        if is_wanted && noting.incidents.lock().note(asset, event, Instant::now()) {
            noting.arrived.notify_one();
        }
    });
    daemon
        .worker("notify", move |daemon, context| run(daemon, inbox.clone(), context))
        .allowance(Allowance::Time(TIME_TO_FINISH))
}

async fn run(daemon: Arc<Daemon>, inbox: Arc<Inbox>, mut context: Context) -> Result<(), Fault> {
    context.ready();
    let ((to_slack, mut for_slack), (to_webhook, mut for_webhook)) =
        (mpsc::channel(MESSAGES_KEPT), mpsc::channel(MESSAGES_KEPT));
    let (mut reloads, daemon) = (daemon.reloads(), &daemon);
    let gather = async move {
        let mut is_stopping = false;
        while !is_stopping {
            let gathered = async {
                tokio::select! {
                    () = inbox.arrived.notified() => {}
                    _ = reloads.changed() => inbox.catch_up(daemon),
                }
                _ = timeout(LONGEST_GATHERING, async {
                    while timeout(QUIET, inbox.arrived.notified()).await.is_ok() {}
                })
                .await;
            };
            is_stopping = context.stop.run_until_cancelled(gathered).await.is_none();
            for message in inbox.incidents.lock().take_messages().into_iter().map(Arc::<Message>::new) {
                if [&to_slack, &to_webhook].map(|queue| queue.try_send(message.clone()).is_err()).contains(&true) {
                    tracing::warn!("too many notifications are waiting, so one was dropped");
                }
            }
        }
    };
    let settings = || daemon.roster().project.config.notify.clone();
    let slack = async {
        let mut slack = Slack::default();
        while let Some(message) = for_slack.recv().await {
            let Some(settings) = settings().slack else { continue };
            slack
                .send(&settings, &message)
                .await
                .unwrap_or_else(|reason| tracing::warn!("cannot notify Slack: {reason}"));
        }
    };
    let webhook = async {
        let mut webhook = Webhook::default();
        while let Some(message) = for_webhook.recv().await {
            let Some(url) = settings().webhook else { continue };
            webhook
                .send(&url, &message)
                .await
                .unwrap_or_else(|reason| tracing::warn!("cannot notify the webhook: {reason}"));
        }
    };
    tokio::join!(gather, slack, webhook);
    Ok(())
}
