//! `podSpec`: Kubernetes' own format, held as it was written until its templates are filled.

use serde_json::{Value as Json, json};

use crate::compile::{
    decode::Decode,
    diagnostic::{Problems, Span},
    template::Template,
    yaml::{Node, Value},
};

pub enum PodValue {
    Text(Template),
    /// A number, a boolean or null.
    Plain(Json),
    List(Vec<PodValue>),
    Map(Vec<(String, Span, PodValue)>),
}

impl Decode for PodValue {
    fn decode(node: &Node, problems: &mut Problems) -> Option<Self> {
        Some(match &node.value {
            _ if node.is_null() => Self::Plain(Json::Null),
            Value::Scalar { text, plain } => {
                // Kubernetes reads a file mode such as 0440 as octal.
                let octal = || u32::from_str_radix(text.strip_prefix("0o").or(text.strip_prefix('0'))?, 8).ok();
                let typed = serde_json::from_str(text).ok().or_else(|| octal().map(Json::from));
                match typed.filter(|typed: &Json| *plain && (typed.is_number() || typed.is_boolean())) {
                    Some(typed) => Self::Plain(typed),
                    None => Self::Text(Template::decode(node, problems)?),
                }
            }
            Value::List(_) => Self::List(Vec::decode(node, problems)?),
            Value::Map(pairs) => {
                let pairs = pairs
                    .iter()
                    .filter_map(|it| Some((it.key.to_string(), it.key_span, Self::decode(&it.value, problems)?)));
                Self::Map(pairs.collect())
            }
        })
    }

    fn schema() -> Json {
        json!({"type": "object"})
    }
}
