//! The file that says whose a folder is and how far it is written, so that the sink never goes on in another's, or in
//! an old copy of its own.

use cdc_change::{Cursor, TableName};
use cdc_program::{Fault, Result};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::store::Store;
use crate::sink::{
    Sink,
    book::{Book, Freshness},
};

const FILE: &str = "_sink.json";
/// Each run's offsets begin this far after the last one's, so that they rise even if the topic's begin anew.
const RUN_OFFSETS: u64 = 1_000_000_000_000_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    sink: String,
    owner: String,
    run: String,
    pub first_offset: u64,
    written_to: u64,
}

impl Claim {
    /// `pending` is the end of a page that the folder may have besides what the book says.
    pub async fn take(
        sink: &Sink,
        store: &Store,
        book: &mut Book,
        pending: Option<Cursor>,
        rebuilds: bool,
    ) -> Result<Self> {
        let [owner, run] = [book.owner, book.run].map(|id| format!("{id:016x}"));
        let written_to = book.memory.written_to.unwrap_or_default();
        let mut ours = Self { sink: sink.name.clone(), owner, run, first_offset: 0, written_to };
        let (found, place) = (store.read::<Self>(FILE).await?, sink.settings().place());
        ours.first_offset = found.as_ref().map_or(0, |found| found.first_offset);
        match found {
            Some(found) if ours.allows(&found, pending) => {}
            Some(found) if found.sink != ours.sink => {
                let error = format!("{place} holds the files of sink `{}`", found.sink);
                return Err(Fault::reconfigure(error, "give each sink a folder of its own"));
            }
            Some(found) if found.owner != ours.owner && !rebuilds => {
                return Err(sink.namesake(&place, "use another folder"));
            }
            _ if book.memory.written_to.is_some() && !rebuilds => return Err(lost(sink)),
            found => {
                if found.is_some() {
                    ours.first_offset += RUN_OFFSETS;
                    // Those that the source no longer has will get their mark.
                    for table in tables(store).await? {
                        book.tables.entry(table).or_default().spoil(Freshness::Stale);
                    }
                }
                store.write(FILE, &ours).await?;
            }
        }
        book.memory.written_to = Some(written_to);
        Ok(ours)
    }

    fn allows(&self, found: &Self, page_end: Option<Cursor>) -> bool {
        found == self || page_end.is_some_and(|end| *found == Self { written_to: end.offset, ..self.clone() })
    }

    pub async fn check(&self, sink: &Sink, store: &Store, page_end: Cursor) -> Result<()> {
        let found = store.read::<Self>(FILE).await?;
        found.filter(|found| self.allows(found, Some(page_end))).map(drop).ok_or_else(|| lost(sink))
    }

    pub async fn advance(&mut self, sink: &Sink, store: &Store, page_end: Cursor, book: &mut Book) -> Result<()> {
        (self.written_to, book.memory.written_to) = (page_end.offset, Some(page_end.offset));
        sink.broker.roster.records.assure().await;
        store.write(FILE, self).await
    }
}

async fn tables(store: &Store) -> Result<Vec<TableName>> {
    let (mut tables, decode) = (Vec::new(), |name: &str| percent_decode_str(name).decode_utf8_lossy().into_owned());
    for database in store.folders("").await? {
        let names = store.folders(&database).await?;
        tables.extend(names.iter().map(|table| TableName::new(decode(&database), decode(table))));
    }
    Ok(tables)
}

fn lost(sink: &Sink) -> Fault {
    let place = sink.settings().place();
    let (resume, rebuild) = (sink.command("resume"), sink.command("rebuild"));
    Fault::stop(
        format!("{place} does not have the files that this sink last wrote"),
        format!("put them there and run {resume}, or begin again with {rebuild}"),
    )
}
