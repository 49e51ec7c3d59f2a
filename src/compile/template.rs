//! `{{ asset.NAME }}` and `{{ sync.KEY }}`. Other braces belong to the user's tools and stay.

use std::{borrow::Cow, collections::BTreeMap, ops::Range};

use super::diagnostic::{Problems, Span};

const ASSET_NAMES: [&str; 3] = ["asset.name", "asset.modelName", "asset.table"];

#[derive(Clone)]
pub struct Template {
    text: String,
    pub span: Span,
    /// Each placeholder, and the name inside it.
    holes: Vec<(Range<usize>, Range<usize>)>,
}

/// What the placeholders stand for in one `onDrift` entry of one Asset.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub name: &'a str,
    pub model_name: &'a str,
    pub table: &'a str,
    pub with: Option<&'a BTreeMap<String, String>>,
    /// Where a missing key would have to be given.
    pub user: Span,
}

impl Template {
    pub fn new(text: String, span: Span, problems: &mut Problems) -> Self {
        let mut holes = Vec::new();
        let mut searched = 0;
        for (close, _) in text.match_indices("}}") {
            let from = std::mem::replace(&mut searched, close + 2);
            let Some(open) = text[from..close].rfind("{{").map(|open| from + open) else { continue };
            let name = text[open + 2..close].trim();
            let start = close - text[open + 2..close].trim_start().len();
            if name.starts_with("sync.") || ASSET_NAMES.contains(&name) {
                holes.push((open..close + 2, start..start + name.len()));
            } else if name.starts_with("asset.") {
                let problem = problems.unknown(span, format!("unknown template name `{name}`"), name, ASSET_NAMES);
                problem.hint("an Asset has `asset.name`, `asset.modelName` and `asset.table`");
            }
        }
        Self { text, span, holes }
    }

    pub fn fill(&self, values: &Values, problems: &mut Problems) -> Option<Cow<'_, str>> {
        if self.holes.is_empty() {
            return Some(Cow::Borrowed(&self.text));
        }
        let mut filled = String::new();
        let (mut copied, mut complete) = (0, true);
        for (hole, name) in &self.holes {
            let name = &self.text[name.clone()];
            let value = match name {
                "asset.name" => Some(values.name),
                "asset.modelName" => Some(values.model_name),
                "asset.table" => Some(values.table),
                _ => self.given(name, values, problems),
            };
            complete &= value.is_some();
            filled.extend([&self.text[copied..hole.start], value.unwrap_or_default()]);
            copied = hole.end;
        }
        filled.reserve_exact(self.text.len() - copied);
        complete.then(|| (filled + &self.text[copied..]).into())
    }

    fn given<'a>(&self, name: &str, values: &Values<'a>, problems: &mut Problems) -> Option<&'a str> {
        let key = &name["sync.".len()..];
        let value = values.with.and_then(|with| with.get(key));
        if value.is_none() {
            let keys = values.with.into_iter().flat_map(|with| with.keys().map(String::as_str));
            let problem = problems.unknown(self.span, format!("`{name}` has no value"), key, keys);
            problem.see(values.user, format!("used for `{}` here", values.name)).hint(match values.with {
                Some(_) => format!("add `with: {{{key}: ...}}` to the onDrift entry"),
                None => "`sync.` names come from an onDrift entry's `with`, which does not reach here".to_owned(),
            });
        }
        value.map(String::as_str)
    }
}
