//! `erosa dump`: a binlog as JSON lines, with no broker. One thread decodes, and another renders and prints.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::mpsc,
    thread::JoinHandle,
};

use cdc_change::{Batch, BatchBuilder, Cursor, Patterns};
use cdc_config::{MysqlUrl, Start};
use cdc_format::{Format, Limit, Renderer, Selection, Style};
use cdc_program::{Fault, Result, print};
use futures_util::FutureExt;

use crate::{
    binlog::{
        Position,
        stream::{EventStream, Framing},
    },
    follow::{Follower, Step},
    schema::{History, Scope},
    source::{Source, Until},
    transaction::{Assembler, BATCH_BYTES, Resume},
};

const MAGIC: [u8; 4] = *b"\xfebin";
const START: Cursor = Cursor { offset: 0, batch: 0 };

pub struct DumpOptions {
    pub format: Format,
    pub tables: Option<Patterns>,
}

/// Reads the files in turn, as one binlog.
pub async fn dump_files(paths: &[PathBuf], options: DumpOptions) -> Result<()> {
    let (mut follower, mut printer) = (file_follower(options.tables), Printer::start(options.format, print));
    let mut outcome = Ok(());
    for path in paths {
        if outcome.is_ok() && printer.is_wanted {
            outcome = match File::open(path) {
                Ok(file) => dump_file(path, file, &mut follower, &mut printer).await,
                Err(error) => Err(unreadable(path, &error)),
            };
        }
    }
    printer.finish().and(outcome)
}

/// For fuzzing: dumps a file named `input`, and discards the output.
#[doc(hidden)]
pub fn dump_bytes(file: &[u8], format: Format) -> Result<()> {
    let mut printer = Printer::start(format, |_| Ok(true));
    let outcome = dump_file(Path::new("input"), file, &mut file_follower(None), &mut printer).now_or_never();
    printer.finish().and(outcome.expect("only a server is waited for"))
}

fn file_follower(tables: Option<Patterns>) -> Follower {
    let history = History::new(Scope { tables, allows_unnamed: true, ..Scope::default() });
    let assembler = Assembler::new(history, Resume::default(), String::new(), Position::default());
    Follower { events: EventStream::new(Framing::File, Position::default(), false), assembler, topic: None }
}

fn unreadable(path: &Path, error: &io::Error) -> Fault {
    Fault::reconfigure(format!("cannot read {}: {error}", path.display()), "name a binlog file that you may read")
}

async fn dump_file(path: &Path, mut file: impl Read, follower: &mut Follower, printer: &mut Printer) -> Result<()> {
    let unreadable = |error| unreadable(path, &error);
    let mut magic = Vec::new();
    (&mut file).take(MAGIC.len() as u64).read_to_end(&mut magic).map_err(unreadable)?;
    if magic != MAGIC {
        let fix = "name a file that SHOW BINARY LOGS lists, unpacked; read an encrypted one from its server with --url";
        return Err(Fault::stop(format!("{} is not a plain binlog: it lacks the mark at byte 0", path.display()), fix));
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    follower.events = EventStream::new(Framing::File, Position { file: name, offset: MAGIC.len() as u64 }, false);
    while printer.is_wanted {
        match follower.step()? {
            Step::Committed => printer.print(follower)?,
            Step::NeedsTable(table) => follower.assembler.history.look_up(&table, None, &Default::default()).await?,
            Step::NeedsPrepare(fault) => {
                return Err(Fault { fix: "name the files before this one too".into(), ..fault });
            }
            Step::NeedsBytes | Step::Ended(_) => {
                let buffer = follower.events.buffer();
                let room = (buffer.capacity() - buffer.len()) as u64;
                if (&mut file).take(room).read_to_end(buffer).map_err(unreadable)? == 0 {
                    break;
                }
            }
        }
    }
    if printer.is_wanted && (follower.events.has_partial_event() || follower.assembler.is_open()) {
        let error = format!("{}: the file is cut off inside an event or a transaction", follower.events.position());
        return Err(Fault::stop(error, "get a whole copy; all the transactions before the cut were printed"));
    }
    Ok(())
}

pub async fn dump_server(url: &MysqlUrl, start: &Start, until: Until, options: DumpOptions) -> Result<()> {
    let mut source = Source::open(url).await?;
    let lower_case_names = source.connection.server.lower_case_names;
    let tables = Some(options.tables.unwrap_or_else(Patterns::all));
    let mut history = History::new(Scope { tables, lower_case_names, allows_unnamed: true, ..Scope::default() });
    Fault::combine(
        crate::source::preflight::problems(&mut source, history.scope.tables.as_ref().expect("it was just set"))
            .await?,
    )?;
    let resume = crate::capture::begin_at(start, &mut source, &mut history).await?;
    source.require_history(&resume.place, "correct --start").await?;
    let (mut dump, events) = source.dump(&resume.place, until).await?;
    tracing::info!("reading {url} from {}", resume.place);
    let assembler = Assembler::new(history, resume, source.identity.clone(), source.end().await?);
    let mut follower = Follower { events, assembler, topic: None };

    let mut printer = Printer::start(options.format, print);
    let follow = async {
        while printer.is_wanted {
            match follower.step()? {
                Step::Committed => printer.print(&mut follower)?,
                Step::NeedsTable(table) => follower.look_up(&table, &mut source).await?,
                Step::NeedsPrepare(fault) => return Err(Fault { fix: "give an earlier --start".into(), ..fault }),
                Step::Ended(packet) => return dump.ending(&packet, "give a later --start"),
                Step::NeedsBytes => {
                    if dump.fill(&mut follower.events).now_or_never().transpose()?.is_none() {
                        printer.flush();
                        dump.fill(&mut follower.events).await?;
                    }
                }
            }
        }
        Ok(())
    };
    let outcome = follow.await;
    printer.finish().and(outcome)
}

struct Printer {
    batch: BatchBuilder,
    batches: mpsc::SyncSender<Batch>,
    thread: JoinHandle<Result<()>>,
    /// False once the output has been closed.
    is_wanted: bool,
}

impl Printer {
    /// `output` returns whether more is wanted.
    fn start(format: Format, output: fn(&[u8]) -> Result<bool>) -> Self {
        let (batches, to_print) = mpsc::sync_channel::<Batch>(4);
        let thread = std::thread::spawn(move || {
            let mut renderer =
                Renderer::new(Style { format, lines: true, ..Style::default() }, Selection::default(), START);
            for batch in to_print {
                renderer
                    .feed(&batch)
                    .map_err(|damage| Fault::stop(damage.to_string(), "read another copy of this binlog"))?;
                if !output(renderer.take(Limit::Events(u64::MAX)).json)? {
                    break;
                }
            }
            Ok(())
        });
        Self { batch: BatchBuilder::new(START), batches, thread, is_wanted: true }
    }

    /// With no configuration to name the site, a transaction's origin is its `server_id`.
    fn print(&mut self, follower: &mut Follower) -> Result<()> {
        let mut digits = itoa::Buffer::new();
        let origin = digits.format(follower.assembler.current.server_id);
        loop {
            let packed =
                follower.assembler.current.pack(&mut self.batch, origin, &follower.events.position().file, |_| {});
            let is_whole = packed.map_err(|obstacle| follower.fault(obstacle))?;
            if self.batch.size_bytes() >= BATCH_BYTES {
                self.flush();
            }
            if is_whole || !self.is_wanted {
                follower.close_transaction();
                return Ok(());
            }
        }
    }

    fn flush(&mut self) {
        if self.batch.has_entries() {
            self.is_wanted = self.batches.send(self.batch.finish(0, 0, &[])).is_ok();
        }
    }

    fn finish(mut self) -> Result<()> {
        self.flush();
        drop(self.batches);
        self.thread.join().expect("printing does not panic")
    }
}
