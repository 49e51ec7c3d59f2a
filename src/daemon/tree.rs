//! The shape of the supervision tree, and how it comes down. docs/operations.md gives the reasons.

use std::{future::pending, io, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::oneshot,
};
use tokio_util::sync::CancellationToken;

use super::{Daemon, Purpose, clock, errands, manager, sharing};
use crate::{
    model::{roughly, text},
    supervise::{Allowance, Child, Exit, Strategy, Supervisor},
};

const TIME_TO_WRITE_HISTORY: Duration = Duration::from_secs(30);

/// Children that the daemon knows nothing about.
#[derive(Default)]
pub struct FrontEnds {
    /// Started before the Controllers, so that they still answer while syncs drain.
    pub early: Vec<Child>,
    /// Started when all else is running, and stopped first.
    pub late: Vec<Child>,
}

#[derive(Debug, PartialEq)]
pub enum Shutdown {
    /// What it ran for is done.
    Finished,
    /// A signal came, and every sync was allowed to finish.
    Drained,
    Failed(String),
}

struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    /// A daemon reloads on SIGHUP. Anything else has lost its terminal.
    hangup: Option<Signal>,
}

impl StopSignals {
    fn new(purpose: Purpose) -> io::Result<Self> {
        let hangup = (purpose != Purpose::Serve).then(|| signal(SignalKind::hangup())).transpose()?;
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())?, hangup })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
        }
    }
}

impl Daemon {
    fn tree(self: &Arc<Self>, FrontEnds { early, late }: FrontEnds) -> Child {
        let supervisor = |strategy, children| Supervisor::new(strategy, &self.tolerance, children);
        let state = self.worker("state", |daemon, mut context| async move {
            context.ready();
            daemon.backend.keep_saving(context.stop).await;
            Ok(())
        });
        let history = self.worker("history", |daemon, mut context| async move {
            context.ready();
            daemon.history.keep_writing(context.stop).await;
            Ok(())
        });
        let controllers = vec![self.components.named("components"), self.worker("manager", manager::run)];
        let work = vec![
            self.syncs.named("syncs"),
            self.evaluations.named("evaluations"),
            supervisor(Strategy::OneForAll, controllers).named("controllers"),
        ];
        let mut children = vec![state, history.allowance(Allowance::Time(TIME_TO_WRITE_HISTORY))];
        children.extend(self.replica_children());
        children.extend(early);
        children.push(supervisor(Strategy::RestForOne, work).named("work"));
        children.extend((self.purpose == Purpose::Serve).then(|| self.worker("clock", clock::watch)));
        children.extend(late);
        Supervisor { winding_down: Some(self.draining.clone()), ..supervisor(Strategy::OneForOne, children) }
            .named("nagi")
    }

    /// They stop after the Controllers, so that each component is handed over as soon as it has drained.
    fn replica_children(self: &Arc<Self>) -> Vec<Child> {
        let Some(replica) = self.backend.replica() else { return Vec::new() };
        let [for_archive, for_shares, for_errands] = [(); 3].map(|()| replica.clone());
        let archive = self.worker("archive", move |daemon, mut context| {
            let replica = for_archive.clone();
            async move {
                context.ready();
                let (archive, history) = (&replica.archive, &daemon.history);
                // A person's command is not kept waiting for this.
                let prune =
                    (daemon.purpose != Purpose::Command).then(|| archive.keep_pruning(history, context.stop.clone()));
                tokio::join!(archive.keep_copying(history, context.stop.clone()), OptionFuture::from(prune));
                Ok(())
            }
        });
        vec![
            archive.allowance(Allowance::Time(TIME_TO_WRITE_HISTORY)),
            self.worker("shares", move |daemon, context| sharing::run(daemon, for_shares.clone(), context)),
            self.worker("errands", move |daemon, context| errands::run(daemon, for_errands.clone(), context)),
        ]
    }

    /// A child that is given this daemon each time it starts.
    pub fn worker<F>(
        self: &Arc<Self>,
        id: &str,
        start: impl Fn(Arc<Self>, crate::supervise::Context) -> F + Send + Sync + 'static,
    ) -> Child
    where
        F: Future<Output = Result<(), crate::supervise::Fault>> + Send + 'static,
    {
        let daemon = self.clone();
        Child::worker(id, move |context| start(daemon.clone(), context))
    }

    /// Runs the tree until `task` is done, a signal comes or the root gives up. Then drains and saves.
    pub async fn run(self: &Arc<Self>, front_ends: FrontEnds, task: impl Future<Output = ()>) -> Shutdown {
        let mut signals = match StopSignals::new(self.purpose) {
            Ok(signals) => signals,
            Err(error) => return Shutdown::Failed(format!("cannot listen for signals: {error}")),
        };
        let root = self.tree(front_ends);
        _ = self.root.set(root.node().clone());
        let (stop, (ready, is_ready)) = (CancellationToken::new(), oneshot::channel());
        let mut shutdown = Shutdown::Finished;
        let task = async {
            _ = is_ready.await;
            task.await;
            stop.cancel();
            pending().await
        };
        let watch_signals = async {
            if self.draining.run_until_cancelled(signals.next()).await.is_some() {
                shutdown = Shutdown::Drained;
            }
            self.draining.cancel();
            stop.cancel();
            let reason = self.wait_out_grace_period(&mut signals).await;
            let ended = self.syncing();
            if !ended.is_empty() {
                tracing::warn!("{reason}: ending {}", text::some_of(&ended));
                shutdown =
                    Shutdown::Failed(format!("{reason}, so {} had to be ended", text::count(ended.len(), "sync")));
            }
            self.abort.cancel();
            pending().await
        };
        let exit = tokio::select! {
            biased;
            exit = watch_signals => exit,
            exit = task => exit,
            exit = root.run_as_root(stop.clone(), ready) => exit,
        };
        match (exit, self.backend.close(&self.store).await) {
            (Exit::Abnormal(reason), _) | (_, Err(reason)) => Shutdown::Failed(reason),
            (Exit::Normal, Ok(())) => shutdown,
        }
    }

    async fn wait_out_grace_period(&self, signals: &mut StopSignals) -> &'static str {
        let (syncing, grace) = (self.syncing(), self.roster().project.config.grace_period);
        if !syncing.is_empty() {
            let limit = grace.map_or(String::new(), |grace| format!(" for up to {}", roughly(grace)));
            let (number, names) = (text::count(syncing.len(), "running sync"), text::some_of(&syncing));
            tracing::warn!(
                "shutting down: waiting{limit} for {number} ({names}); a second Ctrl-C or SIGTERM ends them"
            );
        }
        tokio::select! {
            () = signals.next() => "a second signal came",
            Some(()) = OptionFuture::from(grace.map(tokio::time::sleep)) => "the grace period is over",
        }
    }
}
