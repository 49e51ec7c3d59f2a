//! YAML as a tree that keeps each value's place and its text as typed (`1.10` stays `1.10`).

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    ops::Range,
    rc::Rc,
};

use granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::diagnostic::{Problems, Span};

const MAX_DEPTH: usize = 128;
const MAX_EXPANSION: usize = 100;

#[derive(Clone)]
pub struct Node<'a> {
    pub span: Span,
    pub value: Value<'a>,
}

#[derive(Clone)]
pub enum Value<'a> {
    Scalar { text: Cow<'a, str>, plain: bool },
    List(Rc<[Node<'a>]>),
    Map(Rc<[Pair<'a>]>),
}

#[derive(Clone)]
pub struct Pair<'a> {
    pub key: Cow<'a, str>,
    pub key_span: Span,
    pub value: Node<'a>,
}

impl Node<'_> {
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }
}

/// Calls `each` on every document that is not empty. After a syntax error it goes on at the next
/// `---`, and returns the parts of the text that it had to pass over.
pub fn parse<'a>(
    file: u32,
    text: &'a str,
    problems: &mut Problems,
    mut each: impl FnMut(&Node<'a>, &mut Problems),
) -> Vec<Range<usize>> {
    let mut builder =
        Builder { file, text, offset: 0, document_start: 0, budget: MAX_EXPANSION * text.len(), problems };
    let mut skipped = Vec::new();
    while let Err(at) = builder.documents(&mut each) {
        let from = text.floor_char_boundary(at.saturating_sub(1).max(builder.offset));
        let is_marker = |&at: &usize| text[at + 3..].chars().next().is_none_or(char::is_whitespace);
        let mut markers = text[from..].match_indices("\n---").map(|(next, _)| from + next + 1);
        let next = markers.find(is_marker).filter(|_| builder.budget > 0 && !builder.problems.is_overflowing());
        skipped.push(builder.document_start..next.unwrap_or(text.len()).max(builder.document_start));
        let Some(next) = next else { break };
        (builder.offset, builder.document_start) = (next, next);
    }
    skipped
}

struct Builder<'a, 'p> {
    file: u32,
    text: &'a str,
    /// Where in the text the parser was started.
    offset: usize,
    document_start: usize,
    /// How much more may come from aliases.
    budget: usize,
    problems: &'p mut Problems,
}

/// A node with its size and depth once aliases are expanded.
#[derive(Clone)]
struct Measured<'a> {
    node: Node<'a>,
    size: usize,
    depth: usize,
}

struct Open<'a> {
    span: Span,
    anchor: usize,
    items: Vec<Node<'a>>,
    size: usize,
    depth: usize,
}

impl<'a> Builder<'a, '_> {
    /// The error is where reading had to stop.
    fn documents(&mut self, each: &mut impl FnMut(&Node<'a>, &mut Problems)) -> Result<(), usize> {
        let mut anchors: HashMap<usize, Measured<'a>> = HashMap::new();
        let mut open: Vec<Open<'a>> = Vec::new();
        for event in Parser::new_from_str(&self.text[self.offset..]) {
            let (event, place) = event.map_err(|error| self.syntax_error(&error, open.last()))?;
            let span = self.span(place.byte_range().unwrap_or_default());
            let (done, anchor) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    self.refuse_tag(tag.as_deref(), span);
                    // The parser spells a value that was left out as `~`.
                    let was_left_out = value == "~" && !self.text[span.start as usize..span.end as usize].contains('~');
                    let value = if was_left_out { "".into() } else { value };
                    let size = value.len() + 1;
                    let value = Value::Scalar {
                        text: value,
                        plain: matches!(style, ScalarStyle::Plain { .. }) && tag.is_none(),
                    };
                    (Measured { node: Node { span, value }, size, depth: 0 }, anchor_id)
                }
                Event::SequenceStart { anchor_id, tag, .. } | Event::MappingStart { anchor_id, tag, .. } => {
                    self.refuse_tag(tag.as_deref(), span);
                    self.check_depth(open.len() + 1, span)?;
                    open.push(Open { span, anchor: anchor_id, items: Vec::new(), size: 1, depth: 1 });
                    continue;
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    let Open { span, anchor, items, size, depth } = open.pop().expect("the parser pairs its events");
                    let is_list = matches!(event, Event::SequenceEnd { .. });
                    let value = if is_list { Value::List(items.into()) } else { self.mapping(items) };
                    (Measured { node: Node { span, value }, size, depth }, anchor)
                }
                Event::Alias { anchor_id, .. } => {
                    let Some(target) = anchors.get(&anchor_id) else {
                        return Err(self.stop(span, "an alias cannot stand inside its own anchor"));
                    };
                    self.check_depth(open.len() + target.depth, span)?;
                    self.budget = self.budget.saturating_sub(target.size);
                    if self.budget == 0 {
                        return Err(self.stop(span, "aliases expand this file to over 100 times its size"));
                    }
                    (target.clone(), 0)
                }
                Event::DocumentStart { .. } => {
                    self.document_start = span.start as usize;
                    anchors.clear();
                    continue;
                }
                _ => continue,
            };
            if anchor != 0 {
                anchors.insert(anchor, done.clone());
            }
            match open.last_mut() {
                Some(parent) => {
                    parent.size += done.size;
                    parent.depth = parent.depth.max(done.depth + 1);
                    parent.items.push(done.node);
                }
                None if done.node.is_null() => {}
                None => each(&done.node, self.problems),
            }
        }
        Ok(())
    }

    /// Pairs keys with values and applies `<<`: a mapping's own keys win, then earlier merges.
    fn mapping(&mut self, items: Vec<Node<'a>>) -> Value<'a> {
        let mut pairs: Vec<Pair<'a>> = Vec::with_capacity(items.len() / 2);
        let mut items = items.into_iter();
        while let (Some(key), Some(value)) = (items.next(), items.next()) {
            match key.value {
                Value::Scalar { text, .. } => pairs.push(Pair { key: text, key_span: key.span, value }),
                _ => {
                    let problem = self.problems.at(key.span, "a key must be text");
                    problem.hint("a value that starts with `{{` needs quotes around it");
                    return Value::Scalar { text: "".into(), plain: false };
                }
            }
        }
        self.drop_repeated_keys(&mut pairs);
        let Some(at) = pairs.iter().position(|pair| pair.key == "<<") else { return Value::Map(pairs.into()) };
        let merged = pairs.remove(at).value;
        let mut keys: HashSet<Cow<'a, str>> = pairs.iter().map(|pair| pair.key.clone()).collect();
        for source in if let Value::List(sources) = &merged.value { sources } else { std::slice::from_ref(&merged) } {
            match &source.value {
                Value::Map(more) => pairs.extend(more.iter().filter(|pair| keys.insert(pair.key.clone())).cloned()),
                _ => _ = self.problems.at(source.span, "`<<` merges mappings only"),
            }
        }
        Value::Map(pairs.into())
    }

    fn drop_repeated_keys(&mut self, pairs: &mut Vec<Pair<'a>>) {
        // Stable, so that the first of each key is the one that stays.
        pairs.sort_by(|a, b| a.key.cmp(&b.key));
        pairs.dedup_by(|again, first| {
            if again.key == first.key {
                let problem = self.problems.at(again.key_span, format!("the key `{}` is repeated", again.key));
                problem.see(first.key_span, "first given here").hint("keep one, or start a new resource with `---`");
            }
            again.key == first.key
        });
    }

    fn refuse_tag(&mut self, tag: Option<&Tag>, span: Span) {
        if let Some(tag) = tag.filter(|tag| !tag.is_yaml_core_schema()) {
            let problem = self.problems.at(span, format!("YAML reads `{}` as a tag", tag.original()));
            problem.hint("a value that starts with `!` needs quotes around it");
        }
    }

    fn check_depth(&mut self, depth: usize, span: Span) -> Result<(), usize> {
        if depth > MAX_DEPTH { Err(self.stop(span, "this is nested deeper than the limit of 128")) } else { Ok(()) }
    }

    fn syntax_error(&mut self, error: &granit_parser::ScanError, within: Option<&Open<'a>>) -> usize {
        let at = error.marker().byte_offset().unwrap_or_default();
        let span = self.span(at..at + 1);
        let problem = self.problems.at(span, format!("this is not valid YAML: {}", error.info()));
        problem.hint("indent with spaces, close each bracket and quote, and quote a value that holds `: ` or starts with a symbol");
        let is_bracket = |open: &&Open| self.text[open.span.start as usize..].starts_with(['[', '{']);
        if let Some(open) = within.filter(is_bracket).filter(|open| open.span.start != span.start) {
            problem.see(open.span, "inside the bracket opened here");
        }
        span.start as usize
    }

    fn stop(&mut self, span: Span, message: &str) -> usize {
        self.problems.at(span, message);
        span.end as usize
    }

    fn span(&self, range: Range<usize>) -> Span {
        Span { file: self.file, start: (self.offset + range.start) as u32, end: (self.offset + range.end) as u32 }
    }
}
