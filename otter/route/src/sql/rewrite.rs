//! Copying spans of a statement, with changes.

use std::collections::BTreeMap;

use super::{Span, Sql};

/// By the token at which each applies.
#[derive(Default, Clone)]
pub struct Edits(BTreeMap<usize, Edit>);

#[derive(Default, Clone)]
struct Edit {
    before: Vec<u8>,
    /// With the end of the span that it stands for.
    instead: Option<(Vec<u8>, usize)>,
    after: Vec<u8>,
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn touches(&self, span: Span) -> bool {
        self.0.range(span).next().is_some()
    }

    pub fn replace(&mut self, span: Span, text: impl Into<Vec<u8>>) {
        self.0.entry(span.start).or_default().instead = Some((text.into(), span.end));
    }

    pub fn append(&mut self, at: usize, text: &[u8]) {
        self.0.entry(at).or_default().after.extend(text);
    }

    /// Adds a condition to a WHERE. If there is none, `filter` is the empty span where it would be.
    pub fn restrict(&mut self, filter: &Span, condition: &[u8]) {
        let is_first = self.0.get(&(filter.end - 1)).is_none_or(|edit| edit.after.is_empty());
        if is_first && !filter.is_empty() {
            self.0.entry(filter.start).or_default().before.push(b'(');
            self.append(filter.end - 1, b")");
        }
        self.append(filter.end - 1, if is_first && filter.is_empty() { b" WHERE " } else { b" AND " });
        self.append(filter.end - 1, condition);
    }
}

impl Sql<'_> {
    pub fn copy(&self, span: Span) -> Vec<u8> {
        self.edited(span, &Edits::default())
    }

    pub fn edited(&self, span: Span, edits: &Edits) -> Vec<u8> {
        let (mut text, mut at) = (Vec::new(), span.start);
        while at < span.end {
            if at > span.start {
                text.extend(self.gap_before(at));
            }
            let edit = edits.0.get(&at);
            text.extend(edit.map_or(&[][..], |edit| &edit.before));
            let (own, end) = match edit.and_then(|edit| edit.instead.as_ref()) {
                Some((instead, end)) => (&instead[..], *end),
                None => (self.token(at), at + 1),
            };
            text.extend(own);
            text.extend(edits.0.get(&(end - 1)).map_or(&[][..], |edit| &edit.after));
            at = end;
        }
        text
    }

    /// A span may hold only one end of a version comment, so all comments but the optimizer's hints are left out.
    fn gap_before(&self, at: usize) -> &[u8] {
        let gap = &self.bytes[self.place(at - 1).end..self.place(at).start];
        let inner = gap.trim_ascii();
        let is_hint =
            || inner.starts_with(b"/*+") && inner.windows(2).position(|pair| pair == b"*/") == Some(inner.len() - 2);
        if inner.is_empty() || is_hint() { gap } else { b" " }
    }

    /// With the hint that may follow it.
    pub fn copy_keyword(&self, at: usize) -> Vec<u8> {
        [self.token(at), self.gap_before(at + 1), b" "].concat()
    }

    /// For messages.
    pub fn show(&self, span: Span) -> String {
        String::from_utf8_lossy(&self.copy(span)).chars().take(80).collect()
    }
}
