//! Compile errors: collected with byte spans, located and rendered only if there are any.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    ops::Range,
};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};

use super::source::Sources;
use crate::model::text::{count, near_miss, one_line};

/// Looking for a near miss costs as much as there are names, so only the first errors get one.
const NEAR_MISS_SEARCHES: usize = 100;
/// Beyond this, a file is not a project with mistakes, and each error costs far more than its text.
const MOST_ERRORS: usize = 10_000;
const RELATED_PLACES: usize = 3;
/// How much of a very long line is kept on each side of the error.
const CONTEXT_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

#[derive(Default)]
pub struct Problem {
    hint: Option<String>,
    related: Vec<(Span, String)>,
    is_overflow: bool,
}

impl Problem {
    pub fn hint(&mut self, hint: impl Into<String>) -> &mut Self {
        self.hint.get_or_insert_with(|| hint.into());
        self
    }

    pub fn see(&mut self, span: Span, label: impl Into<String>) -> &mut Self {
        if !self.is_overflow
            && self.related.len() < RELATED_PLACES
            && self.related.iter().all(|(seen, _)| *seen != span)
        {
            self.related.push((span, label.into()));
        }
        self
    }
}

/// A resource that many Assets share reports each of its errors once.
#[derive(Default)]
pub struct Problems(BTreeMap<(Option<Span>, String), Problem>);

impl Problems {
    pub fn at(&mut self, span: Span, message: impl ToString) -> &mut Problem {
        self.add(Some(span), message)
    }

    /// For an error that belongs to no line.
    pub fn general(&mut self, message: impl ToString) -> &mut Problem {
        self.add(None, message)
    }

    fn add(&mut self, span: Option<Span>, message: impl ToString) -> &mut Problem {
        if self.is_full() { self.overflow() } else { self.0.entry((span, message.to_string())).or_default() }
    }

    fn overflow(&mut self) -> &mut Problem {
        let rest = self.0.entry((None, "there are more errors than are shown".to_owned())).or_default();
        rest.hint("mend these first");
        // It stands for errors in many places, so it points at none.
        rest.is_overflow = true;
        rest
    }

    pub fn is_overflowing(&self) -> bool {
        self.0.len() > MOST_ERRORS
    }

    fn is_full(&self) -> bool {
        self.0.len() >= MOST_ERRORS
    }

    /// An error about a word that is none of `known`, with the likely one as its hint.
    pub fn unknown<'a>(
        &mut self,
        span: Span,
        message: impl ToString,
        typed: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> &mut Problem {
        let searches = self.0.len() < NEAR_MISS_SEARCHES;
        let problem = self.at(span, message);
        if let Some(likely) = (searches && problem.hint.is_none()).then(|| near_miss(typed, known)).flatten() {
            problem.hint(format!("did you mean `{likely}`?"));
        }
        problem
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn absorb(&mut self, other: Self) {
        self.0.extend(other.0);
        if self.is_overflowing() {
            let all = std::mem::take(&mut self.0).into_iter();
            self.0 = all.filter(|(_, problem)| !problem.is_overflow).take(MOST_ERRORS).collect();
            self.overflow();
        }
    }

    pub fn locate(self, sources: &Sources) -> Diagnostics {
        let mut line_starts: HashMap<u32, Vec<usize>> = HashMap::new();
        let mut excerpt = |span: Span, label: Option<String>| {
            let (file, text) = sources.get(span.file);
            let starts = line_starts.entry(span.file).or_insert_with(|| {
                let breaks = text.match_indices(['\n', '\r']).filter(|&(at, _)| !text[at..].starts_with("\r\n"));
                [0].into_iter().chain(breaks.map(|(at, _)| at + 1)).collect()
            });
            let start = text.floor_char_boundary((span.start as usize).min(text.trim_end().len()));
            let line = starts.partition_point(|&line_start| line_start <= start);
            let line_end = starts.get(line).map_or(text.len(), |&next| next);
            let from = text.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES).max(starts[line - 1]));
            let to = text.floor_char_boundary(line_end.min(start + 2 * CONTEXT_BYTES));
            let source = hide_passwords(text[from..to].trim_end_matches(['\r', '\n']));
            let within = |offset: usize| source.floor_char_boundary(offset.saturating_sub(from));
            let range = within(start)..within((span.end as usize).max(start));
            Excerpt { file: file.to_string(), line, source, range, label }
        };
        let diagnostics = self.0.into_iter().map(|((span, message), Problem { hint, related, .. })| Diagnostic {
            message,
            place: span.map(|span| excerpt(span, None)),
            related: related.into_iter().map(|(span, label)| excerpt(span, Some(label))).collect(),
            hint,
        });
        Diagnostics(diagnostics.collect())
    }
}

/// A source line is printed in CI logs, and may hold a password that was typed in. Keeps the length.
fn hide_passwords(line: &str) -> String {
    let mut shown = line.to_owned();
    let mut hide = |range: Range<usize>| {
        if !line[range.clone()].trim_start_matches(['"', '\'']).starts_with("${") {
            shown.replace_range(range.clone(), &"*".repeat(range.len()));
        }
    };
    for (at, _) in line.match_indices("://") {
        let url = line[at + 3..].split(' ').next().unwrap_or_default();
        if let (Some(colon), Some(end)) = (url.find(':'), url.rfind('@')) {
            hide(at + 3 + (colon + 1).min(end)..at + 3 + end);
        }
    }
    for (at, word) in line.to_ascii_lowercase().match_indices("password") {
        if let Some(value) = line[at + word.len()..].trim_start_matches(['"', '\'']).strip_prefix([':', '=']) {
            hide(line.len() - value.trim_start().len()..line.len());
        }
    }
    shown
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Excerpt {
    pub file: String,
    pub line: usize,
    pub source: String,
    /// The bytes of `source` to point at.
    pub range: Range<usize>,
    pub label: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Diagnostic {
    pub message: String,
    pub place: Option<Excerpt>,
    pub related: Vec<Excerpt>,
    pub hint: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    pub fn render(&self, coloured: bool, width: usize) -> String {
        let renderer = if coloured { Renderer::styled() } else { Renderer::plain() }.term_width(width);
        let title = |message: &str| Group::with_title(Level::ERROR.primary_title(one_line(message, 4_000)));
        let each = self.0.iter().map(|diagnostic| {
            let places = diagnostic.place.iter().chain(&diagnostic.related).map(|excerpt| {
                let kind = if excerpt.label.is_some() { AnnotationKind::Context } else { AnnotationKind::Primary };
                let annotation = kind.span(excerpt.range.clone()).label(excerpt.label.as_deref());
                Snippet::source(&excerpt.source).path(&excerpt.file).line_start(excerpt.line).annotation(annotation)
            });
            let hint = diagnostic.hint.as_ref().map(|hint| Level::HELP.message(one_line(hint, 1_000)));
            renderer.render(&[title(&diagnostic.message).elements(places).elements(hint)])
        });
        let total = renderer.render(&[title(&format!("the project has {}", count(self.0.len(), "error")))]);
        each.chain([total]).collect::<Vec<_>>().join("\n\n")
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false, 140))
    }
}

impl std::error::Error for Diagnostics {}
