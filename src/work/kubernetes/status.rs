//! What the status of a Job and of its pod says.

use k8s_openapi::api::{
    batch::v1::{Job, JobCondition},
    core::v1::{ContainerState, Pod},
};

/// These cannot clear by themselves.
const HOPELESS: [&str; 2] = ["InvalidImageName", "ErrImageNeverPull"];
/// These may, for a moment: a registry stumbles, or the Secret comes just after the pod.
const DOUBTFUL: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "CreateContainerConfigError", "CreateContainerError"];

/// Why there is no running pod.
#[derive(Clone, PartialEq)]
pub struct Holdup {
    pub reason: String,
    pub outlook: Outlook,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outlook {
    /// A node or some quota may yet come free.
    Fair,
    Doubtful,
    Hopeless,
}

fn explained(reason: Option<&String>, message: Option<&String>) -> String {
    [reason, message].into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(": ")
}

/// The condition `Complete` or `Failed`, which a Job gets once its pods have ended.
pub fn end(job: &Job) -> Option<&JobCondition> {
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.find(|condition| condition.status == "True" && ["Complete", "Failed"].contains(&&*condition.type_))
}

/// Init containers first.
fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerState> {
    let lists = pod.status.iter().flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists.flatten().flatten().filter_map(|container| container.state.as_ref())
}

pub fn has_started(pod: &Pod) -> bool {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).is_some_and(|phase| phase != "Pending")
}

pub fn holdup(pod: &Pod) -> Option<Holdup> {
    let waiting = containers(pod).filter_map(|state| state.waiting.as_ref()).find_map(|waiting| {
        let outlook = match waiting.reason.as_deref()? {
            reason if HOPELESS.contains(&reason) => Outlook::Hopeless,
            reason if DOUBTFUL.contains(&reason) => Outlook::Doubtful,
            _ => return None,
        };
        Some(Holdup { reason: explained(waiting.reason.as_ref(), waiting.message.as_ref()), outlook })
    });
    waiting.or_else(|| {
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let unscheduled =
            conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")?;
        Some(Holdup {
            reason: explained(unscheduled.reason.as_ref(), unscheduled.message.as_ref()),
            outlook: Outlook::Fair,
        })
    })
}

/// From the message of a Job's `FailedCreate` event.
pub fn refusal(message: String) -> Holdup {
    Holdup {
        outlook: if message.contains("exceeded quota") { Outlook::Fair } else { Outlook::Doubtful },
        reason: message,
    }
}

/// Why a Job failed, as closely as its pod tells.
pub fn failure(end: &JobCondition, pod: Option<&Pod>) -> String {
    let of_pod = pod.and_then(|pod| {
        let status = pod.status.as_ref()?;
        if status.reason.is_some() {
            return Some(format!("failed: {}", explained(status.reason.as_ref(), status.message.as_ref())));
        }
        let ended = containers(pod).filter_map(|state| state.terminated.as_ref()).find(|ended| ended.exit_code != 0)?;
        let why = explained(ended.reason.as_ref().filter(|reason| *reason != "Error"), ended.message.as_ref());
        Some(format!("exited with {}{}", ended.exit_code, if why.is_empty() { why } else { format!(" ({why})") }))
    });
    of_pod.unwrap_or_else(|| format!("failed: {}", explained(end.reason.as_ref(), end.message.as_ref())))
}
