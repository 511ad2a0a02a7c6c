use std::fs;

use cdc_change::{BatchBuilder, Entry, Op, Rows, Transaction};

use super::*;

/// Appends batches of three events each, committed at 1 s, 2 s, …
fn fill(appender: &mut Appender, count: u64) {
    let mut builder = BatchBuilder::new(appender.end());
    for _ in 0..count {
        let number = builder.next_offset() / 3 + 1;
        builder.push(&Entry::Begin(Transaction { time_us: number as i64 * 1_000_000, ..Transaction::default() }));
        builder.push(&Entry::Rows(Rows { schema: 0, op: Op::Insert, cascades: false, count: 3, bytes: &[0; 12] }));
        let batch = builder.finish(fastrand::u64(..), 0, &[("last".into(), Some(number.to_string()))]);
        appender.append(vec![batch]).unwrap();
    }
}

fn filled(count: u64) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fill(&mut Log::open(folder.path()).unwrap().1, count);
    folder
}

#[tokio::test]
async fn a_reopened_log_has_its_state_and_every_batch_across_segments() {
    let folder = filled(50);
    let (log, appender) = Log::open(folder.path()).unwrap();
    assert!(log.segments.lock().unwrap().len() > 2);
    assert_eq!(appender.state()["last"], "50");
    let mut reader = Reader::new(&log, log.find(Place::Offset(4)).await.unwrap());
    for number in 1..50 {
        assert_eq!(reader.next().await.unwrap().header().start.offset, number * 3);
    }
    assert!(reader.is_at_end());
    let at_40_s = Place::Time(jiff::Timestamp::from_second(40).unwrap());
    assert_eq!(log.find(at_40_s).await.unwrap().offset, 39 * 3);
}

#[test]
fn a_tail_torn_at_any_byte_is_dropped() {
    let folder = filled(3);
    let path = segment::path(folder.path(), 0);
    let whole = fs::read(&path).unwrap();
    let two_batches = fs::read(segment::path(filled(2).path(), 0)).unwrap().len();
    for length in two_batches..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let (log, appender) = Log::open(folder.path()).unwrap();
        assert_eq!((log.end().offset, appender.state()["last"].as_str()), (6, "2"), "cut at {length}");
    }
}

#[test]
fn damage_among_acknowledged_batches_is_not_taken_for_a_torn_tail() {
    let folder = filled(3);
    let path = segment::path(folder.path(), 0);
    let mut bytes = fs::read(&path).unwrap();
    bytes[60] ^= 1;
    fs::write(&path, &bytes).unwrap();
    assert!(Log::open(folder.path()).err().unwrap().fix.contains("truncate -s 0 "));
    assert_eq!(fs::read(&path).unwrap(), bytes);
}

#[tokio::test]
async fn a_cursor_past_a_lost_end_is_refused_after_the_log_has_grown_again() {
    let folder = filled(3);
    let lost = Log::open(folder.path()).unwrap().0.end();
    let path = segment::path(folder.path(), 0);
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..whole.len() - 1]).unwrap();
    let (log, mut appender) = Log::open(folder.path()).unwrap();
    fill(&mut appender, 2);
    assert!(log.find(Place::Cursor(lost)).await.unwrap_err().error.contains("no longer has"));
}

#[test]
fn a_batch_that_follows_another_writers_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (_, mut appender) = Log::open(folder.path()).unwrap();
    let (mut first, mut second) = (BatchBuilder::new(appender.end()), BatchBuilder::new(appender.end()));
    appender.append(vec![first.finish(1, 0, &[])]).unwrap();
    assert!(appender.append(vec![second.finish(2, 0, &[])]).is_err());
    assert!(appender.append(vec![second.finish(3, 0, &[])]).is_err());
}
