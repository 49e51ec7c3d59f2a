//! Follows a Job to its end, and copies its pod's log meanwhile.

use std::{io::Write, time::Duration};

use futures_util::{AsyncReadExt, StreamExt, future::OptionFuture};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Event, Pod},
};
use kube::{
    ResourceExt,
    api::{ListParams, LogParams},
    runtime::{WatchStreamExt, watcher},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    client::{Namespace, ask, describe},
    status::{self, Holdup, Outlook},
};
use crate::work::SyncJob;

/// How long a doubtful holdup may last.
const PATIENCE: Duration = Duration::from_secs(10);
/// A Job whose pod is refused says so only in an event.
const LOOK_FOR_EVENTS: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A pod's log ends a moment before its Job does.
const TIME_FOR_THE_JOB_TO_END: Duration = Duration::from_secs(3);
const TIME_FOR_THE_REST_OF_THE_LOG: Duration = Duration::from_secs(60);

pub enum End {
    Complete,
    Failed(String),
    /// It is still there, and must be deleted.
    CannotStart(String),
    TimedOut(Option<String>),
}

#[derive(Default)]
struct Seen {
    /// Once it has started.
    pod: Option<String>,
    has_ended: bool,
}

pub(super) struct Watch<'a> {
    pub sync: &'a SyncJob<'a>,
    pub namespace: &'a Namespace,
    pub job: &'a Job,
}

impl Watch<'_> {
    pub async fn until_its_end(&self, time: Duration) -> End {
        let seen = watch::Sender::new(Seen::default());
        let mut follow = std::pin::pin!(futures_util::future::maybe_done(self.follow_log(seen.subscribe())));
        let end = tokio::select! {
            end = self.watch(Instant::now() + time, &seen) => end,
            never = async { follow.as_mut().await; std::future::pending().await } => never,
        };
        seen.send_modify(|seen| seen.has_ended = true);
        if matches!(end, End::Complete | End::Failed(_)) {
            _ = timeout(TIME_FOR_THE_REST_OF_THE_LOG, follow).await;
        }
        end
    }

    async fn watch(&self, deadline: Instant, seen: &watch::Sender<Seen>) -> End {
        let (name, uid) = (self.job.name_any(), self.job.uid().unwrap_or_default());
        let its_pods = format!("batch.kubernetes.io/controller-uid={uid}");
        let mut jobs = watcher::watch_object(self.namespace.api::<Job>(), &name).boxed();
        let pods = watcher(self.namespace.api::<Pod>(), watcher::Config::default().labels(&its_pods));
        let mut pods = pods.default_backoff().applied_objects().boxed();
        let (mut pod, mut holdup, mut gives_up) = (None::<Pod>, None::<Holdup>, None);
        let mut events_are_due = tokio::time::interval_at(Instant::now() + LOOK_FOR_EVENTS, LOOK_FOR_EVENTS);
        let out_of_sight = |error: watcher::Error| {
            let reason = format!("it cannot be watched: {}", crate::net::root_cause(&error));
            Some(Holdup { reason, outlook: Outlook::Fair })
        };
        let end = loop {
            let latest = tokio::select! {
                biased;
                () = sleep_until(deadline) => return End::TimedOut(holdup.map(|holdup| holdup.reason)),
                Some(job) = jobs.next() => match job.map(|job| job.filter(|job| job.uid().as_ref() == Some(&uid))) {
                    Ok(None) => return End::Failed("was deleted".to_owned()),
                    Ok(Some(job)) => match status::end(&job) {
                        Some(end) => break end.clone(),
                        None => continue,
                    },
                    Err(error) => {
                        sleep(RETRY_PAUSE).await;
                        out_of_sight(error)
                    }
                },
                Some(next) = pods.next() => next.map_or_else(out_of_sight, |next| {
                    seen.send_modify(|seen| seen.pod = status::has_started(&next).then(|| next.name_any()));
                    status::holdup(pod.insert(next))
                }),
                Some(()) = OptionFuture::from(gives_up.map(sleep_until)) => {
                    return End::CannotStart(holdup.map(|holdup| holdup.reason).unwrap_or_default());
                }
                _ = events_are_due.tick(), if pod.is_none() => self.refusal(&uid).await.or(holdup.clone()),
            };
            gives_up = match latest.as_ref().map(|latest| latest.outlook) {
                Some(Outlook::Hopeless) => Some(Instant::now()),
                Some(Outlook::Doubtful) => gives_up.or(Some(Instant::now() + PATIENCE)),
                Some(Outlook::Fair) | None => None,
            };
            if let Some(new) = latest.as_ref().filter(|&latest| Some(latest) != holdup.as_ref()) {
                self.sync.note(&format!("the Job {name} is held up: {}", new.reason));
            }
            holdup = latest;
        };
        if end.reason.as_deref() == Some("DeadlineExceeded") {
            return End::TimedOut(holdup.map(|holdup| holdup.reason));
        }
        // The two watches are not in step.
        let listed = ask(self.namespace.api::<Pod>().list(&ListParams::default().labels(&its_pods))).await;
        let pod = listed.ok().and_then(|mut pods| pods.items.pop()).or(pod);
        seen.send_modify(|seen| seen.pod = pod.as_ref().map(Pod::name_any));
        if end.type_ == "Complete" { End::Complete } else { End::Failed(status::failure(&end, pod.as_ref())) }
    }

    async fn refusal(&self, uid: &str) -> Option<Holdup> {
        let refusals = ListParams::default().fields(&format!("involvedObject.uid={uid},reason=FailedCreate"));
        ask(self.namespace.api::<Event>().list(&refusals)).await.ok()?.items.pop()?.message.map(status::refusal)
    }

    /// A log that cannot be read fails nothing.
    async fn follow_log(&self, mut seen: watch::Receiver<Seen>) {
        let mut copied = 0;
        loop {
            let awaited = seen.wait_for(|seen| seen.pod.is_some() || seen.has_ended).await;
            let Ok((Some(pod), had_ended)) = awaited.map(|seen| (seen.pod.clone(), seen.has_ended)) else { return };
            let read = self.copy_log(&pod, &mut copied).await;
            let has_ended = timeout(TIME_FOR_THE_JOB_TO_END, seen.wait_for(|seen| seen.has_ended)).await.is_ok();
            match read {
                Ok(()) if has_ended => return,
                Err(reason) if had_ended => {
                    return self.sync.note(&format!("the log of {pod} cannot be read: {reason}"));
                }
                _ => {}
            }
        }
    }

    /// Passes over what an earlier try has `copied`.
    async fn copy_log(&self, pod: &str, copied: &mut u64) -> Result<(), String> {
        let pod_spec = self.job.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
        let container = pod_spec.and_then(|pod| pod.containers.first()).map(|container| container.name.clone());
        let (pods, wanted) =
            (self.namespace.api::<Pod>(), LogParams { container, follow: true, ..LogParams::default() });
        let mut log = std::pin::pin!(pods.log_stream(pod, &wanted).await.map_err(|error| describe(&error))?);
        let (mut piece, mut to_pass) = (vec![0; 1 << 14], *copied);
        while let length @ 1.. = log.read(&mut piece).await.map_err(|error| error.to_string())? {
            let known = to_pass.min(length as u64);
            (&self.sync.log.file).write_all(&piece[known as usize..length]).map_err(|error| error.to_string())?;
            (to_pass, *copied) = (to_pass - known, *copied + length as u64 - known);
        }
        Ok(())
    }
}
