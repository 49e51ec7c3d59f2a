//! From a YAML tree to typed values. Unlike serde, it goes on after an error and keeps each place.
//! The same declarations give the JSON Schema, so the two cannot disagree.

use serde_json::{Value as Json, json};

use super::{
    diagnostic::{Problems, Span},
    yaml::{Node, Pair, Value},
};
use crate::model::text::near_miss;

pub trait Decode: Sized {
    const REQUIRED: bool = true;

    /// `None` means that an error was reported.
    fn decode(node: &Node, problems: &mut Problems) -> Option<Self>;

    /// The value to go on with when the key is not there.
    fn absent() -> Option<Self> {
        None
    }

    fn schema() -> Json;
}

/// Some or all of the keys of a mapping.
pub trait Keys: Sized {
    fn take(fields: &mut Fields, problems: &mut Problems) -> Option<Self>;

    /// Each combination of keys that is allowed.
    fn shapes() -> Vec<Shape>;
}

impl<T: Keys> Keys for Box<T> {
    fn take(fields: &mut Fields, problems: &mut Problems) -> Option<Self> {
        T::take(fields, problems).map(Box::new)
    }

    fn shapes() -> Vec<Shape> {
        T::shapes()
    }
}

/// A mapping that is being read, which remembers the keys that were asked for.
pub struct Fields<'n, 'a> {
    span: Span,
    pairs: &'n [Pair<'a>],
    known: Vec<&'static str>,
    missing: Vec<&'static str>,
    /// Without a valid `type`, there is no telling which other keys belong.
    untyped: bool,
}

impl Fields<'_, '_> {
    pub fn read<T: Keys>(node: &Node, problems: &mut Problems) -> Option<T> {
        let Value::Map(pairs) = &node.value else { return mismatch(node, "a mapping of keys to values", problems) };
        let span = pairs.iter().map(|pair| pair.key_span).filter(|key| *key >= node.span).min().unwrap_or(node.span);
        let mut fields = Fields { span, pairs, known: Vec::with_capacity(16), missing: Vec::new(), untyped: false };
        let value = T::take(&mut fields, problems);
        fields.report_strays(problems);
        value
    }

    pub fn take<T: Decode>(&mut self, key: &'static str, problems: &mut Problems) -> Option<T> {
        self.known.push(key);
        match self.pairs.iter().find(|pair| pair.key == key) {
            Some(pair) if !pair.value.is_null() => return T::decode(&pair.value, problems),
            Some(pair) if T::REQUIRED => _ = problems.at(pair.key_span, format!("`{key}` needs a value")),
            None if T::REQUIRED => self.missing.push(key),
            _ => {}
        }
        T::absent()
    }

    /// Which of `choices` the key names, in any letter case.
    pub fn tag(
        &mut self,
        key: &'static str,
        choices: &[&'static str],
        problems: &mut Problems,
    ) -> Option<&'static str> {
        let typed = self.take::<super::values::At<String>>(key, problems);
        let choice = typed.and_then(|typed| choose(&typed.value, typed.span, key, choices, problems));
        self.untyped |= choice.is_none();
        choice
    }

    fn report_strays(mut self, problems: &mut Problems) {
        for Pair { key, key_span, .. } in self.pairs.iter().filter(|pair| !self.known.contains(&&*pair.key)) {
            if problems.is_overflowing() {
                break;
            }
            let likely = near_miss(key, self.known.iter().copied());
            let hint = match likely {
                Some(likely) => format!("did you mean `{likely}`?"),
                None if self.untyped => continue,
                None => format!("the keys here are {}", listed(&self.known)),
            };
            self.missing.retain(|&missing| Some(missing) != likely);
            problems.at(*key_span, format!("unknown key `{key}`")).hint(hint);
        }
        for key in self.missing {
            problems.at(self.span, format!("`{key}` is missing")).hint(format!("add `{key}:` beside this key"));
        }
    }
}

pub fn choose(
    typed: &str,
    span: Span,
    what: &str,
    choices: &[&'static str],
    problems: &mut Problems,
) -> Option<&'static str> {
    let choice = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(typed));
    if choice.is_none() {
        let problem = problems.unknown(span, format!("unknown {what} `{typed}`"), typed, choices.iter().copied());
        problem.hint(format!("choose from {}", listed(choices)));
    }
    choice
}

fn listed(words: &[&str]) -> String {
    words.iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

pub fn mismatch<T>(node: &Node, expected: &str, problems: &mut Problems) -> Option<T> {
    let found = match &node.value {
        // What stood here has been reported already.
        Value::Scalar { text, plain: false } if text.is_empty() && !problems.is_empty() => return None,
        Value::Scalar { .. } if node.is_null() => "nothing",
        Value::Scalar { .. } => "a single value",
        Value::List(_) => "a list",
        Value::Map(_) => "a mapping",
    };
    let hint = match (&node.value, expected) {
        (Value::Scalar { .. }, "a list") => "write it in brackets, with commas between its items",
        (Value::Map(_), "a list") => "start each item with `- `",
        (Value::Map(_), "text") => "text that holds `: ` or starts with `{` needs quotes around it",
        _ => "check the indentation, and see `nagi schema` for the shape",
    };
    problems.at(node.span, format!("expected {expected}, found {found}")).hint(hint);
    None
}

/// One allowed combination of keys, for the schema.
#[derive(Clone, Default)]
pub struct Shape {
    properties: serde_json::Map<String, Json>,
    required: Vec<&'static str>,
}

impl Shape {
    pub fn with(mut self, key: &'static str, mut schema: Json, required: bool, docs: &[&str]) -> Self {
        if !docs.is_empty() {
            schema["description"] = docs.concat().trim().into();
        }
        self.properties.insert(key.to_owned(), schema);
        self.required.extend(required.then_some(key));
        self
    }

    pub fn times(self, others: Vec<Self>) -> Vec<Self> {
        let join = |mut other: Self| {
            other.properties.extend(self.properties.clone());
            other.required.extend(&self.required);
            other
        };
        others.into_iter().map(join).collect()
    }

    pub fn schema(shapes: Vec<Self>) -> Json {
        let object = |Self { properties, required }| json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        let mut objects: Vec<Json> = shapes.into_iter().map(object).collect();
        if objects.len() == 1 { objects.remove(0) } else { json!({"anyOf": objects}) }
    }
}

/// Offers the usual spelling of each word, and allows any letter case.
pub fn words_schema(words: &[&str]) -> Json {
    let any_case = |word: &&str| -> String {
        let letter = |c: char| format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase());
        word.chars().map(letter).collect()
    };
    let pattern = format!("^({})$", words.iter().map(any_case).collect::<Vec<_>>().join("|"));
    json!({"anyOf": [{"enum": words}, {"type": "string", "pattern": pattern}]})
}

macro_rules! decode_by_keys {
    ($name:ident) => {
        impl $crate::compile::decode::Decode for $name {
            fn decode(
                node: &$crate::compile::yaml::Node,
                problems: &mut $crate::compile::diagnostic::Problems,
            ) -> Option<Self> {
                $crate::compile::decode::Fields::read(node, problems)
            }

            fn schema() -> serde_json::Value {
                $crate::compile::decode::Shape::schema(<Self as $crate::compile::decode::Keys>::shapes())
            }
        }
    };
}

/// Declares mappings. `..rest: Type` reads more keys of the same mapping.
macro_rules! mappings {
    ($(
        pub struct $name:ident {
            $( $(#[doc = $doc:literal])* $key:literal $field:ident: $type:ty, )*
            $( ..$rest:ident: $rest_type:ty, )?
        }
    )*) => {$(
        pub struct $name {
            $( $(#[doc = $doc])* pub $field: $type, )*
            $( pub $rest: $rest_type, )?
        }

        impl $crate::compile::decode::Keys for $name {
            fn take(
                fields: &mut $crate::compile::decode::Fields,
                problems: &mut $crate::compile::diagnostic::Problems,
            ) -> Option<Self> {
                $( let $field = fields.take($key, problems); )*
                $( let $rest = <$rest_type as $crate::compile::decode::Keys>::take(fields, problems); )?
                Some(Self { $( $field: $field?, )* $( $rest: $rest?, )? })
            }

            fn shapes() -> Vec<$crate::compile::decode::Shape> {
                use $crate::compile::decode::{Decode, Shape};
                let own = Shape::default() $( .with($key, <$type>::schema(), <$type>::REQUIRED, &[$($doc),*]) )*;
                let rest = [$( <$rest_type as $crate::compile::decode::Keys>::shapes() )?].into_iter().next();
                own.times(rest.unwrap_or_else(|| vec![Shape::default()]))
            }
        }

        decode_by_keys!($name);
    )*};
}

/// Declares mappings whose other keys depend on the word under one key.
macro_rules! tagged {
    ($(
        pub enum $name:ident by $tag:literal {
            $( $(#[doc = $doc:literal])* $word:literal $variant:ident($type:ty), )*
        }
    )*) => {$(
        pub enum $name {
            $( $(#[doc = $doc])* $variant($type), )*
        }

        impl $crate::compile::decode::Keys for $name {
            fn take(
                fields: &mut $crate::compile::decode::Fields,
                problems: &mut $crate::compile::diagnostic::Problems,
            ) -> Option<Self> {
                match fields.tag($tag, &[$($word),*], problems)? {
                    $( $word => <$type as $crate::compile::decode::Keys>::take(fields, problems).map(Self::$variant), )*
                    _ => None,
                }
            }

            fn shapes() -> Vec<$crate::compile::decode::Shape> {
                use $crate::compile::decode::{Keys, Shape, words_schema};
                let tag = |word, docs| Shape::default().with($tag, words_schema(&[word]), true, docs);
                [$( tag($word, &[$($doc),*]).times(<$type as Keys>::shapes()) ),*].concat()
            }
        }

        decode_by_keys!($name);
    )*};
}

/// Reads an enum from one of a few words.
macro_rules! words {
    ($name:ty, $what:literal { $( $word:literal => $value:expr, )* }) => {
        impl $crate::compile::decode::Decode for $name {
            fn decode(
                node: &$crate::compile::yaml::Node,
                problems: &mut $crate::compile::diagnostic::Problems,
            ) -> Option<Self> {
                let typed = <String as $crate::compile::decode::Decode>::decode(node, problems)?;
                match $crate::compile::decode::choose(&typed, node.span, $what, &[$($word),*], problems)? {
                    $( $word => Some($value), )*
                    _ => None,
                }
            }

            fn schema() -> serde_json::Value {
                $crate::compile::decode::words_schema(&[$($word),*])
            }
        }
    };
}
