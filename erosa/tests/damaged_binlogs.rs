//! A damaged or cut binlog gives an error with its position, and never a panic, a hang or a huge allocation.
//! `CDC_SEED` draws other damage.

use std::{
    env, fs,
    ops::Range,
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use cdc_format::Format;
use fastrand::Rng;
use integration::{Flavor, Server};

const MUTANTS: usize = 3000;
const FORMATS: [Format; 4] = [Format::Native, Format::Debezium, Format::Canal, Format::Maxwell];
const READ_TIME_MAX: Duration = Duration::from_secs(20);
/// The files have some kilobytes. Zstd may set aside a window of 128 MB.
const RESERVED_BYTES_MAX: u64 = 768 << 20;
const MAGIC_BYTES: usize = 4;
const SIZE_FIELD: Range<usize> = 9..13;

const CHANGES: &str = r#"CREATE DATABASE shop; USE shop;
    CREATE TABLE t (id INT PRIMARY KEY, a TINYINT UNSIGNED, b BIGINT, c DECIMAL(30,10), d FLOAT, e DOUBLE, f BIT(12),
        g YEAR, h DATE, i TIME(3), j DATETIME(6), k TIMESTAMP(1) NULL, l CHAR(4) CHARSET gbk, m VARCHAR(300) CHARSET utf16,
        n BINARY(3), o BLOB, p ENUM('x', 'y'), q SET('r', 's'), r JSON, s GEOMETRY, UNIQUE (l));
    INSERT INTO t VALUES (1, 200, -5, -12.5, 0.5, 1e300, 77, 2020, '2020-02-03', '-1:02:03.4', NOW(6), NOW(), '河', 'é',
        'b', REPEAT('blob', 9), 'y', 'r,s', JSON_OBJECT('a', JSON_ARRAY(1, 2.5, 1e9, 'text', NOW(), CURTIME(), NULL), 'b', 70000),
        LINESTRING(POINT(1, 2), POINT(3, 4)));
    BEGIN; UPDATE t SET r = JSON_REMOVE(JSON_SET(r, '$.a[3]', 'x'), '$.b'); SAVEPOINT s; INSERT INTO t (id) VALUES (2); COMMIT;
    ALTER TABLE t ADD u INT DEFAULT 5 AFTER a, CHANGE b v BIGINT NOT NULL COMMENT 'c', ALGORITHM = COPY;
    XA START 'x'; DELETE FROM t WHERE id = 1; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';
    RENAME TABLE t TO u; DROP DATABASE shop"#;

/// Files of the same changes under different settings. They have no checksums, so damage reaches the decoders.
async fn binlogs(flavor: Flavor) -> Vec<Vec<u8>> {
    let server = Server::start(flavor, &[flavor.gtid_options(), &["--binlog-checksum=NONE"]].concat()).await;
    let settings: &[&str] = match flavor {
        Flavor::Mysql57 => &["DO 0", "SET binlog_row_image = MINIMAL"],
        Flavor::Mariadb => &[
            "DO 0",
            "SET GLOBAL binlog_row_metadata = FULL; CREATE DATABASE own;
             CREATE TABLE own.t (a UUID, b INET6, c TEXT COMPRESSED, d TEXT, UNIQUE (d));
             INSERT INTO own.t VALUES (UUID(), '::1', REPEAT('c', 200), 'd')",
            "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
        ],
        Flavor::Mysql80 => &["SET binlog_row_value_options = PARTIAL_JSON", "SET binlog_transaction_compression = ON"],
        Flavor::Mysql84 | Flavor::Mysql96 => &[
            "SET binlog_row_value_options = PARTIAL_JSON, gtid_next = 'AUTOMATIC:tag'",
            "SET GLOBAL binlog_row_metadata = FULL",
            "SET binlog_transaction_compression = ON",
        ],
    };
    let mut files = Vec::new();
    for setting in settings {
        let name = server.binlog_of(server.sql(&format!("SET sql_mode = ''; {setting}; {CHANGES}"))).await;
        let file = fs::read(server.data_folder().join(&name)).unwrap();
        keep(&format!("binlogs/{}-{name}", flavor.name()), &file);
        files.push(file);
    }
    files
}

/// Leaves a file in the build's folder, as a seed for `fuzz/` or to show a failure. Returns its path.
fn keep(name: &str, bytes: &[u8]) -> String {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, bytes)).unwrap();
    path.display().to_string()
}

fn events(file: &[u8]) -> Vec<Range<usize>> {
    let at = |start: usize| {
        let size = u32::from_le_bytes(file[start..].get(SIZE_FIELD)?.try_into().unwrap());
        Some(start..start + size as usize)
    };
    std::iter::successors(at(MAGIC_BYTES), |event| at(event.end)).collect()
}

fn mutant(file: &[u8], events: &[Range<usize>], rng: &mut Rng) -> Vec<u8> {
    let place = rng.usize(MAGIC_BYTES..file.len());
    let chosen = events.iter().find(|event| event.contains(&place)).unwrap().clone();
    let mut event = file[chosen.clone()].to_vec();
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..event.len());
        let run = at..event.len().min(at + rng.usize(1..9));
        match rng.u8(..8) {
            0 | 1 => event[at] ^= 1 << rng.u8(..8),
            2 | 3 => event[at] = rng.u8(..),
            4 => event[run].fill([0, 0x7f, 0xfe, 0xff][rng.usize(..4)]),
            5 => event[at] = event[at].wrapping_add_signed(rng.i8(-2..=2)),
            // The size is put right, or reading would end at the framing.
            resize if at > SIZE_FIELD.end => {
                let replacement = if resize == 6 { Vec::new() } else { event[run.clone()].repeat(2) };
                event.splice(run, replacement);
                let size = event.len() as u32;
                event[SIZE_FIELD].copy_from_slice(&size.to_le_bytes());
            }
            _ => {}
        }
    }
    let copies = [0, 2].get(rng.usize(..40)).unwrap_or(&1);
    [&file[..chosen.start], &event.repeat(*copies), &file[chosen.end..]].concat()
}

/// The most address space that this process has had, which also counts an allocation that is never touched.
fn peak_reserved_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let figure = status.lines().find_map(|line| line.strip_prefix("VmPeak:")?.split_whitespace().next());
    1024 * figure.unwrap().parse::<u64>().unwrap()
}

/// Whether the file was read to its end. Damage can leave a file that is valid.
fn is_readable(file: &[u8], format: Format) -> bool {
    let (sender, outcome) = mpsc::channel();
    let (input, reserved) = (file.to_vec(), peak_reserved_bytes());
    let reader = thread::spawn(move || drop(sender.send(erosa::dump_bytes(&input, format))));
    let has_position = |error: &str| {
        error.strip_prefix("input:").is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
    };
    let failure = match outcome.recv_timeout(READ_TIME_MAX) {
        Err(RecvTimeoutError::Timeout) => "a hang".to_owned(),
        Err(RecvTimeoutError::Disconnected) => "a panic".to_owned(),
        Ok(_) if peak_reserved_bytes() > reserved + RESERVED_BYTES_MAX => "a huge allocation".to_owned(),
        Ok(Err(fault)) if !has_position(&fault.error) => format!("an error without a position ({})", fault.error),
        Ok(outcome) => return reader.join().is_ok() && outcome.is_ok(),
    };
    panic!("{failure} in format {format:?} from {}", keep("damaged.binlog", file));
}

#[tokio::test]
async fn damage_gives_an_error_with_its_position() {
    let mut rng = Rng::with_seed(env::var("CDC_SEED").map_or(1, |seed| seed.parse().expect("CDC_SEED is a number")));
    for flavor in Flavor::under_test() {
        let files = binlogs(flavor).await;
        for file in &files {
            assert!(FORMATS.into_iter().all(|format| is_readable(file, format)), "a file of {flavor}");
            let events = events(file);
            for event in &events {
                is_readable(&file[..event.start], Format::Native);
                let cut = rng.usize(event.start + 1..event.end);
                assert!(!is_readable(&file[..cut], Format::Native), "a file of {flavor} that is cut at {cut}");
            }
            let formats = FORMATS.into_iter().cycle().take(MUTANTS / files.len());
            let refused = formats.filter(|&format| !is_readable(&mutant(file, &events, &mut rng), format)).count();
            assert!(refused > 0, "the damage to a file of {flavor} is noticed");
        }
    }
}
