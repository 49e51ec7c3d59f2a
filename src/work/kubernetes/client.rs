//! Requests to the API server, each with a time limit.

use std::time::Duration;

use k8s_openapi::{NamespaceResourceScope, api::batch::v1::Job};
use kube::{Api, Client, Resource, api::ListParams};
use tokio::{sync::OnceCell, time::sleep};

use super::manifest::ASSET_KEY;
use crate::model::{Name, back_off};

const TIME_TO_ANSWER: Duration = Duration::from_secs(30);
pub(super) const TRIES: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub struct Cluster {
    /// What all replicas of a project have in common, and no other project has.
    project: String,
    client: OnceCell<Client>,
}

impl Cluster {
    pub fn new(project: String) -> Self {
        Self { project, client: OnceCell::new() }
    }

    /// Tells an Asset from one with the same name in another project.
    pub(super) fn asset_key(&self, asset: &Name) -> String {
        blake3::hash(format!("{}\n{asset}", self.project).as_bytes()).to_hex()[..16].to_owned()
    }

    /// With no name, that of Nagi's own pod or of its kubeconfig.
    pub(super) async fn namespace(&self, name: Option<&str>) -> Result<Namespace, Refused> {
        let client = self.client.get_or_try_init(Client::try_default).await.map_err(|error| Refused {
            code: Some(401),
            reason: match error {
                // The rest of a parser's message could quote a token.
                kube::Error::InferConfig(_) => {
                    "Nagi is not in a pod, and finds no kubeconfig that it can read".to_owned()
                }
                error => describe(&error),
            },
        })?;
        Ok(Namespace { client: client.clone(), name: name.unwrap_or(client.default_namespace()).to_owned() })
    }

    pub(super) async fn jobs_of(&self, asset: &Name, namespace: &Namespace) -> Result<Vec<Job>, Refused> {
        namespace.jobs(ASSET_KEY, &self.asset_key(asset)).await
    }
}

pub(super) struct Namespace {
    client: Client,
    pub name: String,
}

impl Namespace {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.name)
    }

    pub async fn jobs(&self, label: &str, value: &str) -> Result<Vec<Job>, Refused> {
        let (jobs, wanted) = (self.api::<Job>(), ListParams::default().labels(&format!("{label}={value}")));
        Ok(insist(|| jobs.list(&wanted)).await?.items)
    }
}

pub(super) struct Refused {
    /// The HTTP status, if there was an answer.
    pub code: Option<u16>,
    pub reason: String,
}

impl Refused {
    pub fn may_pass(&self) -> bool {
        self.code.is_none_or(|code| code == 429 || code >= 500)
    }
}

pub(super) fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        error => format!("Kubernetes cannot be reached: {}", crate::net::root_cause(error)),
    }
}

pub(super) async fn pause(tries: u32) {
    sleep(back_off(FIRST_PAUSE, LONGEST_PAUSE, tries)).await;
}

pub(super) async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Refused> {
    let late = |_| Refused { code: None, reason: "Kubernetes does not answer".to_owned() };
    tokio::time::timeout(TIME_TO_ANSWER, request).await.map_err(late)?.map_err(|error| Refused {
        code: if let kube::Error::Api(status) = &error { Some(status.code) } else { None },
        reason: describe(&error),
    })
}

/// For a request that does no harm when it is repeated.
pub(super) async fn insist<T, F: Future<Output = kube::Result<T>>>(request: impl Fn() -> F) -> Result<T, Refused> {
    for tries in 0..TRIES - 1 {
        match ask(request()).await {
            Err(refused) if refused.may_pass() => pause(tries).await,
            answer => return answer,
        }
    }
    ask(request()).await
}
