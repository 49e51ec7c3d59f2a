//! How each kind of value is read from YAML.

use std::{collections::BTreeMap, fmt::Display, ops::Deref, str::FromStr, sync::Arc};

use serde_json::{Value as Json, json};

use super::{
    decode::{Decode, mismatch},
    diagnostic::{Problems, Span},
    template::Template,
    yaml::{Node, Value},
};
use crate::model::{Cron, EnvText, Name, Period, Zone, text::one_line};

/// A value with its place, for errors that show only when resources are put together.
#[derive(Clone)]
pub struct At<T> {
    pub value: T,
    pub span: Span,
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Decode> Decode for At<T> {
    fn decode(node: &Node, problems: &mut Problems) -> Option<Self> {
        Some(Self { value: T::decode(node, problems)?, span: node.span })
    }

    fn schema() -> Json {
        T::schema()
    }
}

impl<T: Decode> Decode for Box<T> {
    fn decode(node: &Node, problems: &mut Problems) -> Option<Self> {
        T::decode(node, problems).map(Box::new)
    }

    fn schema() -> Json {
        T::schema()
    }
}

impl<T: Decode> Decode for Option<T> {
    const REQUIRED: bool = false;

    fn decode(node: &Node, problems: &mut Problems) -> Option<Self> {
        Some(T::decode(node, problems))
    }

    fn absent() -> Option<Self> {
        Some(None)
    }

    fn schema() -> Json {
        json!({"anyOf": [T::schema(), {"type": "null"}]})
    }
}

/// A required value whose errors do not spoil the mapping around it.
pub struct Tried<T>(pub Option<T>);

impl<T: Decode> Decode for Tried<T> {
    fn decode(node: &Node, problems: &mut Problems) -> Option<Self> {
        Some(Self(T::decode(node, problems)))
    }

    fn absent() -> Option<Self> {
        Some(Self(None))
    }

    fn schema() -> Json {
        T::schema()
    }
}

impl<T: Decode> Decode for Vec<T> {
    fn decode(node: &Node, problems: &mut Problems) -> Option<Self> {
        let Value::List(items) = &node.value else { return mismatch(node, "a list", problems) };
        let mut list = Vec::with_capacity(items.len());
        list.extend(items.iter().filter_map(|item| T::decode(item, problems)));
        Some(list)
    }

    fn schema() -> Json {
        json!({"type": "array", "items": T::schema()})
    }
}

/// A list with at least one item.
pub struct Several<T>(pub Vec<T>);

impl<T: Decode> Decode for Several<T> {
    fn decode(node: &Node, problems: &mut Problems) -> Option<Self> {
        if matches!(&node.value, Value::List(items) if items.is_empty()) {
            problems.at(node.span, "this list needs at least one item");
        }
        Vec::decode(node, problems).filter(|items| !items.is_empty()).map(Self)
    }

    fn schema() -> Json {
        json!({"type": "array", "items": T::schema(), "minItems": 1})
    }
}

impl<K: Decode + Ord, T: Decode> Decode for BTreeMap<K, T> {
    fn decode(node: &Node, problems: &mut Problems) -> Option<Self> {
        let Value::Map(pairs) = &node.value else { return mismatch(node, "a mapping of keys to values", problems) };
        let entries = pairs.iter().filter_map(|pair| {
            let key = Node { span: pair.key_span, value: Value::Scalar { text: pair.key.clone(), plain: false } };
            K::decode(&key, problems).zip(T::decode(&pair.value, problems))
        });
        Some(entries.collect())
    }

    fn schema() -> Json {
        json!({"type": "object", "additionalProperties": T::schema()})
    }
}

fn scalar<T, E: Display>(
    node: &Node,
    problems: &mut Problems,
    hint: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Option<T> {
    let Value::Scalar { text, .. } = &node.value else { return mismatch(node, "text", problems) };
    if text.contains('\0') {
        problems.at(node.span, "text cannot hold a NUL character");
    }
    parse(text).map_err(|error| _ = problems.at(node.span, error).hint(hint)).ok()
}

macro_rules! scalars {
    ($( $type:ty, $schema:tt, $hint:literal, $parse:expr; )*) => {$(
        impl Decode for $type {
            fn decode(node: &Node, problems: &mut Problems) -> Option<Self> {
                scalar(node, problems, $hint, $parse)
            }

            fn schema() -> Json {
                json!($schema)
            }
        }
    )*};
}

/// A duration that is not zero.
#[derive(Clone, Copy)]
pub struct Interval(pub Period);

/// A whole number from 1 up.
#[derive(Clone, Copy)]
pub struct Positive(pub u32);

pub struct Bytes(pub u64);

/// One line of text, shared by every Asset that uses it.
pub struct Label(pub Arc<str>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct VariableName(pub String);

const TEXT: [&str; 3] = ["string", "number", "boolean"];

scalars! {
    String, {"type": TEXT}, "", String::from_str;
    Label, {"type": TEXT}, "", |text| Ok::<_, String>(Label(one_line(text, 200).into()));
    EnvText, {"type": TEXT}, "", |text| String::from_str(text).map(EnvText::new);
    Name, {"type": TEXT}, "names are like `daily-sales` or `raw.orders_2024`", Name::from_str;
    Period, {"type": "string"}, "durations are like `200ms`, `45s` or `1h 30m`", Period::from_str;
    Interval, {"type": "string"}, "durations are like `200ms`, `45s` or `1h 30m`", |text| match text.parse::<Period>()? {
        period if period.is_zero() => Err("this duration cannot be zero".to_owned()),
        period => Ok(Interval(period)),
    };
    Cron, {"type": "string"}, "the fields are minute, hour, day, month and weekday, as in \"0 6 * * 1-5\"", Cron::from_str;
    std::net::SocketAddr, {"type": ["string", "integer"]}, "a port alone is on loopback", crate::model::parse_address;
    Zone, {"type": "string"}, "zones are like `UTC`, `Asia/Tokyo` or `America/New_York`", Zone::from_str;
    bool, {"type": "boolean"}, "write `true` or `false`", |text| match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(format!("`{text}` is neither true nor false")),
    };
    u32, {"type": "integer", "minimum": 0}, "write digits only, with no unit", |text| {
        text.parse().map_err(|_| format!("`{text}` is not a whole number from 0 to {}", u32::MAX))
    };
    Positive, {"type": "integer", "minimum": 1}, "write digits only, or leave the key out for the default", |text| {
        let number = text.parse().ok().filter(|&number| number > 0);
        number.map(Positive).ok_or_else(|| format!("`{text}` is not a whole number from 1 to {}", u32::MAX))
    };
    Bytes, {"type": ["string", "integer"]}, "sizes are like `500MB` or `1GiB`", |text| {
        text.parse().map(|size: bytesize::ByteSize| Bytes(size.0)).map_err(|_| format!("`{text}` is not a size"))
    };
    VariableName, {"type": "string"}, "write `NAME: value`", |text| match text.is_empty() || text.contains('=') {
        true => Err(format!("`{text}` cannot be the name of an environment variable")),
        false => Ok(VariableName(text.to_owned())),
    };
}

impl Decode for Template {
    fn decode(node: &Node, problems: &mut Problems) -> Option<Self> {
        if matches!(&node.value, Value::Scalar { text, plain: true } if text.is_empty()) {
            let problem = problems.at(node.span, "a value is missing here");
            problem.hint("write `\"\"` for empty text, and put quotes around text that starts with `#`");
        }
        Some(Self::new(String::decode(node, problems)?, node.span, problems))
    }

    fn schema() -> Json {
        String::schema()
    }
}
