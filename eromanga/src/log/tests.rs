use std::{
    fs,
    path::{Path, PathBuf},
};

use cdc_change::{BatchBuilder, Entry, Op, Rows, Transaction};

use super::*;
use crate::backend::Embedded;

async fn open(folder: &Path) -> Result<Arc<Log>> {
    Log::open(&Storage::new(Embedded::at(folder)?).await?, LogName::Topic("t"), 1 << 10, 0).await
}

fn first_segment(folder: &Path) -> PathBuf {
    folder.join("topics/t/00000000000000000000.log")
}

/// Appends batches of three events each, committed at 1 s, 2 s, …
async fn fill(log: &Log, count: u64) {
    let mut builder = BatchBuilder::new(log.end());
    for _ in 0..count {
        let number = builder.next_offset() / 3 + 1;
        builder.push(&Entry::Begin(Transaction { time_us: number as i64 * 1_000_000, ..Transaction::default() }));
        builder.push(&Entry::Rows(Rows { schema: 0, op: Op::Insert, cascades: false, count: 3, bytes: &[0; 12] }));
        let state =
            [("last".into(), Some(number.to_string())), (format!("key {}", number.min(2)), Some(String::new()))];
        log.append(&mut vec![builder.finish(fastrand::u64(..), 0, &state)], Durability::Synced).await.unwrap();
    }
}

async fn filled(count: u64) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fill(&open(folder.path()).await.unwrap(), count).await;
    folder
}

fn at_second(second: i64) -> Place {
    Place::Time(jiff::Timestamp::from_second(second).unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reopened_log_has_its_state_and_every_batch_across_segments() {
    let folder = filled(50).await;
    let log = open(folder.path()).await.unwrap();
    assert!(log.summary().segments.len() > 2);
    assert_eq!(log.summary().state["last"], "50");
    let mut reader = Reader::new(&log, log.find(Place::Offset(4)).await.unwrap());
    for number in 1..50 {
        assert_eq!(reader.next().await.unwrap().header().start.offset, number * 3);
    }
    assert!(reader.is_at_end());
    assert_eq!(log.find(at_second(40)).await.unwrap().offset, 39 * 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trimmed_log_keeps_its_state_and_refuses_what_has_expired() {
    let folder = filled(50).await;
    let log = open(folder.path()).await.unwrap();
    let (old, start) = (log.find(Place::Offset(4)).await.unwrap(), log.summary().segments[2].start);
    log.trim(start.offset).await.unwrap();
    drop(log);
    let log = open(folder.path()).await.unwrap();
    assert!(log.summary().state.contains_key("key 1"));
    assert_eq!(log.find(Place::Earliest).await.unwrap(), start);
    for place in [Place::Cursor(old), Place::Offset(start.offset - 1), at_second(2)] {
        assert!(log.find(place).await.unwrap_err().error.contains("has expired"), "{place:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tail_torn_at_any_byte_is_dropped() {
    let folder = filled(3).await;
    let path = first_segment(folder.path());
    let whole = fs::read(&path).unwrap();
    let two_batches = fs::read(first_segment(filled(2).await.path())).unwrap().len();
    for length in two_batches..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let log = open(folder.path()).await.unwrap();
        assert_eq!((log.end().offset, log.summary().state["last"].as_str()), (6, "2"), "cut at {length}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_among_acknowledged_batches_is_not_taken_for_a_torn_tail() {
    let folder = filled(3).await;
    let path = first_segment(folder.path());
    let mut bytes = fs::read(&path).unwrap();
    bytes[60] ^= 1;
    fs::write(&path, &bytes).unwrap();
    assert!(open(folder.path()).await.err().unwrap().fix.contains("truncate -s 0 "));
    assert_eq!(fs::read(&path).unwrap(), bytes);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_flipped_byte_of_an_old_segment_is_served_or_passed_over() {
    let folder = filled(20).await;
    let (log, path) = (open(folder.path()).await.unwrap(), first_segment(folder.path()));
    let (whole, start) = (fs::read(&path).unwrap(), log.summary().start());
    for index in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[index] ^= 4;
        fs::write(&path, flipped).unwrap();
        let (mut reader, mut served) = (Reader::new(&log, start), Vec::new());
        let fault = loop {
            assert!(!reader.is_at_end(), "byte {index} went unnoticed");
            match reader.next().await {
                Ok(batch) => served.extend_from_slice(batch.bytes()),
                Err(fault) => break fault,
            }
        };
        assert!(whole[..index].starts_with(&served) && fault.fix.contains("past the damage"), "byte {index}: {fault}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cursor_past_a_lost_end_is_refused_after_the_log_has_grown_again() {
    let folder = filled(3).await;
    let lost = open(folder.path()).await.unwrap().end();
    let path = first_segment(folder.path());
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..whole.len() - 1]).unwrap();
    let log = open(folder.path()).await.unwrap();
    fill(&log, 2).await;
    assert!(log.find(Place::Cursor(lost)).await.unwrap_err().error.contains("no longer has"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_follows_another_writers_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let log = open(folder.path()).await.unwrap();
    let (mut first, mut second) = (BatchBuilder::new(log.end()), BatchBuilder::new(log.end()));
    let append = async |batch| log.append(&mut vec![batch], Durability::Synced).await;
    append(first.finish(1, 0, &[])).await.unwrap();
    assert!(append(second.finish(2, 0, &[])).await.is_err());
    assert!(append(second.finish(3, 0, &[])).await.is_err());
}
