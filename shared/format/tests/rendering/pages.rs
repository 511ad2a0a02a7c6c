//! Which events a subscriber gets, and where its pages end.

use cdc_change::{Batch, Cell, ColumnKind, Cursor, Damage, DdlEffect, Op, TableSchema};
use cdc_format::{Format, Limit, Renderer, Selection, Style};

use crate::topic::{SNAPSHOT, START, Topic, column, name, table};

const ALL: Limit = Limit::Events(u64::MAX);

fn renderer(selection: Selection, from: Cursor, batches: &[&Batch]) -> Renderer {
    let mut renderer = Renderer::new(Style::default(), selection, from);
    batches.iter().for_each(|batch| renderer.feed(batch).unwrap());
    renderer
}

fn only(tables: &str) -> Selection {
    Selection { tables: Some(tables.parse().unwrap()), ..Selection::default() }
}

fn documents(json: &[u8]) -> Vec<serde_json::Value> {
    serde_json::from_slice(&[b"[", json.strip_suffix(b",").unwrap_or(json), b"]"].concat()).unwrap()
}

/// The events' offsets, each with `!` if it ends its transaction; and the page's end.
fn take(renderer: &mut Renderer, limit: Limit) -> (String, Cursor) {
    let page = renderer.take(limit);
    let brief =
        |event: &serde_json::Value| format!("{}{}", event["offset"], if event["commit"] == true { "!" } else { "" });
    (documents(page.json).iter().map(brief).collect::<Vec<_>>().join(" "), page.end)
}

#[test]
fn pages_follow_one_another_up_to_the_limit() {
    let batch = Topic::new().begin().insert("item", 3).commit().begin().insert("item", 2).commit().finish();
    let mut renderer = renderer(Selection::default(), START, &[&batch]);
    assert_eq!(take(&mut renderer, Limit::Events(0)), ("".into(), START));
    assert_eq!(take(&mut renderer, Limit::Events(2)), ("40 41".into(), Cursor { offset: 42, batch: 101 }));
    assert_eq!(take(&mut renderer, Limit::Events(2)), ("42! 43".into(), Cursor { offset: 44, batch: 101 }));
    assert_eq!(take(&mut renderer, Limit::Events(2)), ("44!".into(), batch.header().end()));
    assert_eq!(take(&mut renderer, Limit::Events(2)), ("".into(), batch.header().end()));
}

#[test]
fn a_limit_on_rows_does_not_count_ddl() {
    let mut topic = Topic::new();
    let batch =
        topic.ddl("TRUNCATE item", DdlEffect::TruncateTable(name("item"))).begin().insert("item", 3).commit().finish();
    let new = || renderer(Selection::default(), START, &[&batch]);
    assert_eq!(take(&mut new(), Limit::Rows(2)).0, "40! 41 42");
    assert_eq!(take(&mut new(), Limit::Events(2)).0, "40! 41");
    assert_eq!((new().take(Limit::Rows(9)).count, new().take(Limit::Events(9)).count), (3, 4));
}

#[test]
fn events_that_were_not_taken_outlast_the_next_batch() {
    let mut topic = Topic::new();
    let mut renderer = renderer(Selection::default(), START, &[&topic.begin().insert("item", 3).commit().finish()]);
    assert_eq!(take(&mut renderer, Limit::Events(1)).0, "40");
    renderer.feed(&topic.begin().insert("item", 1).commit().finish()).unwrap();
    assert_eq!(take(&mut renderer, ALL).0, "41 42! 43!");
}

#[test]
fn the_newest_event_of_an_open_transaction_waits_for_the_next() {
    let mut topic = Topic::new();
    let mut renderer = renderer(Selection::default(), START, &[&topic.begin().insert("item", 2).finish()]);
    assert_eq!(take(&mut renderer, ALL), ("40".into(), Cursor { offset: 41, batch: 101 }));
    renderer.feed(&topic.begin().insert("item", 1).commit().finish()).unwrap();
    assert_eq!(take(&mut renderer, ALL), ("41 42!".into(), Cursor { offset: 43, batch: 102 }));
}

#[test]
fn commit_reaches_the_last_selected_event_across_batches() {
    let mut topic = Topic::new();
    let mut renderer = renderer(only("shop.item"), START, &[&topic.begin().insert("item", 1).finish()]);
    renderer.feed(&topic.begin().insert("other", 2).finish()).unwrap();
    assert_eq!(take(&mut renderer, ALL), ("".into(), START));
    let last = topic.begin().commit().finish();
    renderer.feed(&last).unwrap();
    assert_eq!(take(&mut renderer, ALL), ("40!".into(), last.header().end()));
}

#[test]
fn the_cursor_passes_events_that_are_not_selected() {
    let batch = Topic::new().begin().insert("other", 2).commit().finish();
    assert_eq!(take(&mut renderer(only("shop.item"), START, &[&batch]), ALL), ("".into(), batch.header().end()));
}

#[test]
fn ddl_is_selected_by_any_table_or_database_that_it_touches() {
    let batch = Topic::new()
        .ddl("DROP TABLE other", DdlEffect::DropTables(vec![name("other")]))
        .ddl("RENAME TABLE new TO item", DdlEffect::RenameTables(vec![(name("new"), name("item"))]))
        .ddl("DROP DATABASE blog", DdlEffect::DropDatabase("blog".into()))
        .ddl("DROP DATABASE shop", DdlEffect::DropDatabase("shop".into()))
        .finish();
    assert_eq!(take(&mut renderer(only("shop.item"), START, &[&batch]), ALL).0, "41! 43!");
}

#[test]
fn a_snapshot_goes_only_to_the_subscriber_that_asked() {
    let batch = Topic::new().snapshot().finish();
    let events =
        |snapshot| take(&mut renderer(Selection { snapshot, ..Selection::default() }, START, &[&batch]), ALL).0;
    assert_eq!([Some(SNAPSHOT), Some(SNAPSHOT + 1), None].map(events), ["41 42 43 44", "", ""]);
}

#[test]
fn a_reader_that_starts_inside_a_batch_gets_the_same_bytes_in_every_format() {
    let mut topic = Topic::new();
    topic.begin().insert("item", 3).commit().ddl("TRUNCATE item", DdlEffect::TruncateTable(name("item")));
    let batch = topic.begin().insert("item", 2).commit().finish();
    for format in [Format::Native, Format::Debezium, Format::Canal, Format::Maxwell] {
        let read = |from, limit| {
            let mut renderer = Renderer::new(Style { format, ..Style::default() }, Selection::default(), from);
            renderer.feed(&batch).unwrap();
            let page = renderer.take(limit);
            (page.json.to_vec(), page.end)
        };
        let whole = read(START, ALL).0;
        assert_eq!(documents(&whole).len(), 6);
        for count in 0..=6 {
            let (head, end) = read(START, Limit::Events(count));
            assert_eq!([head, read(end, ALL).0].concat(), whole, "{format:?} after {count} events");
        }
    }
}

#[test]
fn a_malformed_value_leaves_no_part_of_its_event() {
    let broken = TableSchema { columns: vec![column("id", "double", ColumnKind::Double)], ..table("broken") };
    let mut topic = Topic::new();
    topic.begin().insert("item", 1).commit().begin().rows(&broken, Op::Insert, &[&[Cell::Value(b"odd")]]).commit();
    let mut renderer = renderer(Selection::default(), START, &[]);
    assert_eq!(renderer.feed(&topic.finish()), Err(Damage::Malformed("value")));
    assert_eq!(take(&mut renderer, ALL).0, "40!");
}

#[test]
fn a_batch_that_is_rendered_a_row_at_a_time_gives_the_same_bytes() {
    let mut topic = Topic::new();
    topic.begin().insert("item", 3).insert("other", 2).commit().snapshot();
    topic.begin().insert("other", 1).insert("item", 2).commit().begin().insert("item", 1).commit();
    let batch = topic.finish();
    let selection = Selection { snapshot: Some(SNAPSHOT), ..only("shop.item") };
    let renderers: [fn(Selection) -> Renderer; 2] = [
        |selection| Renderer::new(Style::default(), selection, START),
        |selection| Renderer::canal_entries(selection, START),
    ];
    for new in renderers {
        let (mut whole, mut stepped, mut bytes, mut steps) =
            (new(selection.clone()), new(selection.clone()), Vec::new(), 0);
        whole.feed(&batch).unwrap();
        loop {
            let is_done = stepped.feed_some(&batch, 0).unwrap();
            bytes.extend_from_slice(stepped.take(ALL).json);
            stepped.shrink();
            steps += 1;
            if is_done {
                break;
            }
        }
        assert_eq!((&bytes[..], stepped.cursor()), (whole.take(ALL).json, batch.header().end()));
        assert!(steps >= 7, "{steps} steps");
    }
}
