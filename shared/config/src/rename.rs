//! The names that a sync's tables get on the target.

use std::collections::BTreeMap;

use cdc_change::{Pattern, TableName};
use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Renames {
    rules: Vec<Rule>,
    /// The database of every table, whatever the rules say.
    home: Option<String>,
}

#[derive(Debug, Clone)]
struct Rule {
    from: Pattern,
    /// `None` keeps that part of the name.
    database: Option<String>,
    table: Option<String>,
    /// Different tables of the source can get one name.
    merges: bool,
}

impl Renames {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.home.is_none()
    }

    pub fn into_database(self, home: &str) -> Self {
        Self { home: Some(home.to_owned()), ..self }
    }

    pub fn keeps_table_names(&self) -> bool {
        self.rules.iter().all(|rule| rule.table.is_none())
    }

    fn rule(&self, name: &TableName) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.from.covers(name))
    }

    pub fn table(&self, name: &TableName) -> TableName {
        let rule = self.rule(name);
        TableName::new(
            self.home.as_ref().or(rule.and_then(|rule| rule.database.as_ref())).unwrap_or(&name.database),
            rule.and_then(|rule| rule.table.as_ref()).unwrap_or(&name.table),
        )
    }

    /// Where the tables of a database go, apart from those with a rule of their own.
    pub fn database(&self, name: &str) -> String {
        self.table(&TableName::new(name, "")).database
    }

    /// Whether other tables of the source may share this one's table on the target.
    pub fn merges(&self, name: &TableName) -> bool {
        self.rule(name).is_some_and(|rule| rule.merges)
    }
}

impl TryFrom<BTreeMap<String, String>> for Renames {
    type Error = String;

    fn try_from(pairs: BTreeMap<String, String>) -> Result<Self, String> {
        let is_wild = |part: &str| part.contains(['*', '?']);
        let whole = |name: &str| if name.contains('.') { name.to_owned() } else { format!("{name}.*") };
        let mut pairs: Vec<_> = pairs.iter().map(|(from, to)| (whole(from), whole(to))).collect();
        // The rule with the most fixed characters is the most particular one.
        pairs.sort_by_key(|(from, _)| std::cmp::Reverse(from.chars().filter(|c| !"*?".contains(*c)).count()));
        let mut rules = Vec::new();
        for (from, to) in &pairs {
            let new_part = |part: &str| match part {
                "*" => Ok(None),
                _ if part.is_empty() || is_wild(part) => {
                    Err(format!("`{to}` is not a new name; write each part in full, or as `*` to keep it"))
                }
                _ => Ok(Some(part.to_owned())),
            };
            let (old, new) = from.split_once('.').zip(to.split_once('.')).expect("both have a dot");
            let (database, table) = (new_part(new.0)?, new_part(new.1)?);
            let shared = pairs
                .iter()
                .any(|(other, other_to)| other != from && other_to == to && (table.is_some() || old.1 == "*"));
            let merges = shared || (database.is_some() && is_wild(old.0)) || (table.is_some() && is_wild(old.1));
            rules.push(Rule { from: from.parse()?, database, table, merges });
        }
        Ok(Self { rules, home: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_particular_rule_wins() {
        let pairs = [("shop", "copy"), ("shop.order_*", "copy.orders")].map(|(a, b)| (a.to_owned(), b.to_owned()));
        let renames = Renames::try_from(BTreeMap::from(pairs)).unwrap();
        let (item, order) = (TableName::new("shop", "item"), TableName::new("shop", "order_7"));
        assert_eq!((renames.table(&item), renames.merges(&item)), (TableName::new("copy", "item"), false));
        assert_eq!((renames.table(&order), renames.merges(&order)), (TableName::new("copy", "orders"), true));
        assert_eq!(renames.database("shop"), "copy");
        assert_eq!(renames.database("other"), "other");
    }
}
