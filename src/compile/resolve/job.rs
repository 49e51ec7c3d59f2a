//! The `KubernetesJob` step.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value as Json, json};

use super::{Resolver, asset::Subject};
use crate::{
    compile::{
        spec::{JobStepSpec, PodValue},
        values::At,
    },
    model::{KubernetesJob, Name},
};

impl Resolver<'_> {
    pub(super) fn job(
        &mut self,
        spec: &JobStepSpec,
        identity: Option<&At<Name>>,
        subject: &Subject,
    ) -> Option<KubernetesJob> {
        let env = self.env(spec.env.as_ref(), identity, subject);
        let args = spec.args.iter().flatten().filter_map(|arg| self.fill(arg, subject)).collect();
        let namespace = spec.namespace.as_ref().and_then(|namespace| {
            let name = self.fill(namespace, subject)?;
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-') {
                let problem = self.problems.at(namespace.span, format!("`{name}` is not the name of a namespace"));
                problem.hint("use lower-case letters, digits and `-`");
            }
            Some(name)
        });
        let image = self.fill(&spec.image, subject);
        if image.as_ref().is_some_and(|image| image.is_empty() || image.contains(['$', ' '])) {
            let problem = self.problems.at(spec.image.span, "this is not the name of an image");
            problem.hint("write it out, as in `registry.example.com/loader:1.4`; `${VAR}` is read only in `env`");
        }
        let pod_spec = match &spec.pod_spec {
            Some(written) => self.pod_spec(written, subject)?,
            None => json!({"containers": [{"name": "sync"}]}),
        };
        Some(KubernetesJob { image: image?, args, env, namespace, pod_spec })
    }

    /// With a first container, which the step completes.
    fn pod_spec(&mut self, written: &At<PodValue>, subject: &Subject) -> Option<Json> {
        let read = serde_path_to_error::deserialize::<_, PodSpec>(self.filled(written, subject));
        let mut pod = read
            .map_err(|error| {
                let problem = self.problems.at(written.span, format!("this is not a pod's spec: {error}"));
                problem.hint("a number or boolean that is meant as text needs quotes around it");
            })
            .ok()?;
        self.refuse_unknown_keys(written, &json!(pod));
        if pod.containers.is_empty() {
            pod.containers.push(Default::default());
        }
        let first = &mut pod.containers[0];
        if first.name.is_empty() {
            first.name = "sync".to_owned();
        }
        if first.image.is_some() || first.args.is_some() {
            let problem = self.problems.at(written.span, "the first container is the step's own");
            problem.hint("give its `image` and `args` beside `podSpec`");
        }
        if pod.restart_policy.as_ref().is_some_and(|policy| policy != "Never") {
            self.problems.at(written.span, "a step's pod is never restarted").hint("remove `restartPolicy`");
        }
        Some(json!(pod))
    }

    fn filled(&mut self, value: &PodValue, subject: &Subject) -> Json {
        match value {
            PodValue::Text(text) => self.fill(text, subject).unwrap_or_default().into(),
            PodValue::Plain(plain) => plain.clone(),
            PodValue::List(items) => items.iter().map(|item| self.filled(item, subject)).collect(),
            PodValue::Map(pairs) => {
                pairs.iter().map(|(key, _, value)| (key.clone(), self.filled(value, subject))).collect()
            }
        }
    }

    /// Kubernetes' types drop the keys that they do not know.
    fn refuse_unknown_keys(&mut self, written: &PodValue, known: &Json) {
        match written {
            PodValue::Text(_) | PodValue::Plain(_) => {}
            PodValue::List(items) => {
                items.iter().enumerate().for_each(|(at, it)| self.refuse_unknown_keys(it, &known[at]))
            }
            PodValue::Map(pairs) => {
                for (key, span, value) in
                    pairs.iter().filter(|(.., value)| !matches!(value, PodValue::Plain(Json::Null)))
                {
                    match known.get(key) {
                        Some(known) => self.refuse_unknown_keys(value, known),
                        None => {
                            let problem = self.problems.at(*span, format!("unknown key `{key}`"));
                            problem.hint("`kubectl explain pod.spec --recursive` lists the keys");
                        }
                    }
                }
            }
        }
    }
}
