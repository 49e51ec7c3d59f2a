//! Syncs and their steps.

use super::{EnvSpec, PodValue};
use crate::{
    compile::{
        template::Template,
        values::{At, Interval, Several, Tried},
    },
    model::Name,
};

mappings! {
    pub struct SyncSpec {
        /// Runs first.
        "pre" pre: Option<At<StepSpec>>,
        "run" run: Tried<At<StepSpec>>,
        /// Runs last, if the others succeeded.
        "post" post: Option<At<StepSpec>>,
        /// For all stages together.
        "timeout" timeout: Option<Interval>,
        /// The Identity of each Command step that names none, and of each Job.
        "identity" identity: Option<At<Name>>,
        /// One of the `pools` in nagi.yaml.
        "pool" pool: Option<At<Name>>,
    }

    pub struct StepSpec {
        "timeout" timeout: Option<Interval>,
        ..action: ActionSpec,
    }

    pub struct CommandStepSpec {
        /// The program and its arguments. No shell reads them.
        "args" args: Several<Template>,
        /// Variables for the program. `${VAR}` is read from Nagi's own environment.
        "env" env: Option<EnvSpec>,
        /// The name of an Identity resource.
        "identity" identity: Option<At<Name>>,
    }

    pub struct JobStepSpec {
        "image" image: Template,
        /// The arguments of the image's entrypoint.
        "args" args: Option<Vec<Template>>,
        /// Variables for the container. A value with `${VAR}` goes by a Secret.
        "env" env: Option<EnvSpec>,
        /// The default is that of Nagi's own pod, or of its kubeconfig.
        "namespace" namespace: Option<Template>,
        /// The rest of the pod's spec. Its first container is the step's.
        "podSpec" pod_spec: Option<At<PodValue>>,
    }

    pub struct SqlStepSpec {
        /// One or more statements.
        "query" query: Option<Template>,
        /// A file that holds them instead.
        "file" file: Option<Template>,
        /// The default is the Asset's.
        "connection" connection: Option<At<Name>>,
    }
}

tagged! {
    pub enum ActionSpec by "type" {
        /// Runs a program in the project folder.
        "Command" Command(CommandStepSpec),
        /// Runs statements, in one transaction where the database allows.
        "SQL" Sql(SqlStepSpec),
        /// Runs a container as a Kubernetes Job.
        "KubernetesJob" Job(Box<JobStepSpec>),
    }
}
