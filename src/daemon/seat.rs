//! What a component keeps while its Controllers come and go: the mailbox and the latest machine.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use uuid::Uuid;

use super::{Busy, HandOutcome};
use crate::{
    model::{AssetId, Component, Evaluation, JobSites, Policy, Record},
    process::Tenure,
    reconcile::{AssetInput, HandSync, Machine, Obstacle, Ticket},
    store::Mark,
};

pub enum Message {
    /// `controller` tells the answers to a Controller from those to the one before it.
    Evaluated {
        controller: u64,
        id: AssetId,
        evaluation: Evaluation,
    },
    /// `task` does the same for sync tasks that were abandoned.
    Obstructed {
        task: u64,
        id: AssetId,
        obstacle: Obstacle,
    },
    Granted {
        task: u64,
        id: AssetId,
        execution: Uuid,
        jobs: Option<JobSites>,
    },
    /// It ended before its sync began.
    TaskLost {
        task: u64,
        id: AssetId,
    },
    /// Its outcome is among the running syncs.
    SyncEnded(AssetId),
    HaltsChanged(Vec<AssetId>),
    /// Answered with the mark at which the result is stored.
    Apply(Vec<(AssetId, AssetInput)>, oneshot::Sender<Mark>),
    Evaluate {
        id: AssetId,
        ticket: Ticket,
        reply: oneshot::Sender<Arc<Record>>,
    },
    Sync {
        id: AssetId,
        order: HandSync,
        ended: oneshot::Sender<HandOutcome>,
        judged: oneshot::Sender<Arc<Record>>,
    },
    Wake,
}

pub struct Seat {
    pub component: Arc<Component>,
    pub policy: Policy,
    /// By [`AssetId`].
    pub selected: Vec<bool>,
    /// `None` if this process does not hold the component, which then has no Controller.
    pub tenure: Option<Arc<Tenure>>,
    /// `None` while there is no Controller.
    pub machine: Mutex<Option<Machine>>,
    pub busy: Mutex<Option<Busy>>,
    /// `None` once a reload has replaced this seat.
    mailbox: Mutex<Option<Vec<Message>>>,
    arrived: Notify,
}

impl Seat {
    pub fn new(
        component: Arc<Component>,
        policy: Policy,
        selected: Vec<bool>,
        tenure: Option<Arc<Tenure>>,
        busy: Option<Busy>,
    ) -> Self {
        let (busy, mailbox) = (Mutex::new(busy), Mutex::new(tenure.is_some().then(Vec::new)));
        Self { component, policy, selected, tenure, machine: Mutex::default(), busy, mailbox, arrived: Notify::new() }
    }

    /// For a Controller and its tasks.
    pub fn tenure(&self) -> &Arc<Tenure> {
        self.tenure.as_ref().expect("only a component that is held has a Controller")
    }

    /// A retired seat drops the message, and whoever waits for an answer tries the new one.
    pub fn send(&self, message: Message) {
        if let Some(mailbox) = &mut *self.mailbox.lock() {
            mailbox.push(message);
            self.arrived.notify_one();
        }
    }

    pub async fn has_mail(&self) {
        self.arrived.notified().await;
    }

    pub fn take_mail(&self) -> Vec<Message> {
        self.mailbox.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn retire(&self) {
        self.mailbox.lock().take();
        self.busy.lock().take();
    }
}
