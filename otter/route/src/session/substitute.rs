//! Puts values that only the router has into a statement.

use super::Session;
use crate::{
    plan::{Plan, session_value_at},
    sql::{Edits, Span, Sql, Term, quote, text, write_text},
};

const NAME_BYTES_MAX: usize = 255;

/// Applies edits so that each column of the result keeps its name, which is the text of its item.
pub fn edited(sql: &Sql, mut edits: Edits) -> Vec<u8> {
    if let Ok(Some(Term::Block(block))) = sql.query(sql.all()).map(|query| query.terms.into_iter().next()) {
        for span in sql.split(block.items).into_iter().filter(|_| !sql.is(0, "do")) {
            let is_named = |span: &Span| {
                sql.is_star(span)
                    || sql.column_path(span.clone()).is_some()
                    || sql.item(span.clone()).is_none_or(|item| item.alias.is_some())
            };
            if edits.touches(span.clone()) && !is_named(&span) {
                let name = sql.copy(span.clone());
                let end = (0..=name.len().min(NAME_BYTES_MAX))
                    .rfind(|end| name.get(*end).is_none_or(u8::is_ascii))
                    .unwrap_or(0);
                edits.append(span.end - 1, &text!(" AS ", quote(name[..end].trim_ascii_end())));
            }
        }
    }
    sql.edited(sql.all(), &edits)
}

impl Session {
    /// `None` if it needs none. Shards with databases of other names also get it without the cluster's.
    pub(super) fn with_session_values(&self, sql: &Sql, plan: &Plan) -> Option<Vec<u8>> {
        let mut edits = Edits::default();
        plan.qualifiers.iter().filter(|_| self.view.is_renamed).for_each(|at| edits.replace(*at..at + 2, ""));
        let (last, visitor) = (&self.last, &self.visitor);
        for (at, (name, end)) in
            sql.all().filter(|_| plan.traits.asks_session).filter_map(|at| Some((at, session_value_at(sql, at)?)))
        {
            let (number, string) = (
                |value: i128| format!("CAST({value} AS SIGNED)").into_bytes(),
                |value: &str| {
                    let mut literal = Vec::new();
                    write_text(value.as_bytes(), &sql.dialect, &mut literal);
                    literal
                },
            );
            let value = match &*name {
                "row_count" => number(last.row_count.into()),
                "found_rows" => number(last.found_rows.into()),
                "connection_id" => number(self.presence.id.into()),
                "@@warning_count" => number(last.warnings.count.into()),
                "@@error_count" => number(last.warnings.errors().count() as i128),
                // Some drivers would leave the router for a shard's own socket.
                "@@socket" => string(""),
                "database" | "schema" if self.view.is_renamed && !plan.is_descriptive => string(self.database()),
                "database" | "schema" => continue,
                _ if self.is_owner() => continue,
                "current_user" => string(&format!("{}@%", visitor.user)),
                _ => string(&format!("{}@{}", visitor.user, visitor.host)),
            };
            edits.replace(at..end, value);
        }
        (!edits.is_empty()).then(|| edited(sql, edits))
    }
}
