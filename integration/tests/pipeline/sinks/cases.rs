//! After every script in `cases/`, a sink that has followed them holds what one does that has only taken a snapshot.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use integration::{OpenSearch, Program, Server, Suite, config, duckdb};
use serde_json::{Value, json};

use super::{
    search::hits,
    section, sink_command, wait,
    warehouse::{Query, as_text, query},
};
use crate::{cases::Case, flavors};

/// Without NULLs and the sink's own fields, and whatever name a change of type has given a field.
fn plain(rows: Vec<Value>) -> Vec<String> {
    let plain = |row: &Value| {
        let members = row.as_object().unwrap().iter();
        let kept = members.filter(|(name, value)| !value.is_null() && !["_offset", "_time"].contains(&name.as_str()));
        let renamed = kept.map(|(name, value)| (name.replace("__2", ""), value));
        json!(BTreeMap::from_iter(renamed)).to_string().replace("__2", "")
    };
    let mut rows: Vec<_> = rows.iter().map(plain).collect();
    rows.sort();
    rows
}

async fn lake(root: &Path) -> BTreeMap<String, Vec<String>> {
    let inside =
        |folder: &Path| Vec::from_iter(fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()));
    let tables: Vec<_> = inside(root).iter().flat_map(|database| inside(database)).collect();
    let newest =
        |table: &Path| format!("SELECT _key FROM ({}) ORDER BY _offset DESC LIMIT 1", query(Query::Current, table));
    let keys = duckdb(&Vec::from_iter(tables.iter().map(|table| newest(table)))).await;
    let kinds = keys.iter().map(|key| {
        if key.first().is_some_and(|row| row["_key"].is_string()) { Query::Current } else { Query::Keyless }
    });
    let states =
        duckdb(&Vec::from_iter(tables.iter().zip(kinds).map(|(table, kind)| as_text(query(kind, table))))).await;
    let names = tables.iter().map(|table| table.strip_prefix(root).unwrap().display().to_string());
    names.zip(states.into_iter().map(plain)).filter(|(_, rows)| !rows.is_empty()).collect()
}

async fn index(server: &OpenSearch, name: &str) -> BTreeMap<String, Vec<String>> {
    let aliases = server.call(reqwest::Method::GET, &format!("/_cat/aliases/{name}-*?format=json"), Value::Null).await;
    let mut indices = BTreeMap::new();
    for alias in aliases
        .as_array()
        .unwrap()
        .iter()
        .map(|row| super::text(&row["alias"]))
        .filter(|alias| !alias.ends_with("-writing"))
    {
        let hits = hits(server, &alias, json!({"match_all": {}})).await;
        // A search gives only so many.
        if (1..10_000).contains(&hits.len()) {
            indices
                .insert(alias[name.len()..].to_owned(), plain(hits.iter().map(|hit| hit["_source"].clone()).collect()));
        }
    }
    indices
}

#[tokio::test]
#[ignore = "installs OpenSearch, and takes minutes"]
async fn every_case_arrives_in_the_warehouse_and_the_index() {
    for flavor in flavors() {
        let (source, server) = tokio::join!(Server::start(flavor, &["--max-allowed-packet=64M"]), OpenSearch::start());
        let sinks = |name: &str| {
            let search = format!("url = '{}'\nindex = '{name}-{{db}}-{{table}}'\nqualified_ids = true", server.url());
            let lake = format!("path = '{name}'\nflush_every = '50ms'");
            [("search", search), ("warehouse", lake)]
                .map(|(kind, keys)| {
                    section(&format!("{name}-{kind}"), kind, &format!("{keys}\non_reject = 'dead_letter'"))
                })
                .concat()
        };
        let captured = config::source(&source.url(), "case_*");
        let mut suite = Suite::new(&format!("{captured}{}", sinks("followed")));
        suite.start(Program::Eromanga).await;
        suite.start(Program::Erosa).await;
        for case in Case::all().iter().filter(|case| case.runs_on(flavor) && case.note("may-refuse").is_none()) {
            let database = format!("case_{}", case.name.replace('-', "_"));
            wait(&suite, "followed-warehouse").await;
            source.sql(&format!("CREATE DATABASE {database} CHARSET utf8mb4")).await;
            source.script(&database, &case.script).await;
        }
        for name in ["followed-search", "followed-warehouse"] {
            wait(&suite, name).await;
            // Some scripts log partial rows.
            sink_command(&suite, &format!("replay {name}")).await;
        }
        suite.configure(&format!("{captured}{}{}", sinks("followed"), sinks("fresh")));
        suite.restart(Program::Eromanga).await;
        for name in ["followed-search", "followed-warehouse", "fresh-search", "fresh-warehouse"] {
            wait(&suite, name).await;
        }
        let folder = async |name| lake(&suite.config_path().with_file_name(name)).await;
        for (followed, fresh) in [
            (folder("followed").await, folder("fresh").await),
            (index(&server, "followed").await, index(&server, "fresh").await),
        ] {
            let tables = BTreeSet::from_iter(followed.keys().chain(fresh.keys()));
            let differing = tables.into_iter().filter(|table| followed.get(*table) != fresh.get(*table));
            let show = |table: &String| {
                format!(
                    "{table}:\n{:.600}\n{:.600}\n",
                    json!(followed.get(table)).to_string(),
                    json!(fresh.get(table)).to_string()
                )
            };
            let differences: String = differing.map(show).collect();
            assert!(differences.is_empty() && !fresh.is_empty(), "{differences}");
        }
    }
}
