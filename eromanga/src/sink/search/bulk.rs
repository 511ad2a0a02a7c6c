//! A page's rows as bulk requests. The server answers 200 even if items fail, so each item's result is read.

use std::time::Duration;

use bytes::Bytes;
use cdc_change::Op;
use cdc_program::{Fault, Recovery, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, StatusCode, header};
use serde::Deserialize;
use serde_json::Value;

use super::{
    layout::Layout,
    server::{Refusal, Server, describe},
};
use crate::sink::{
    Letter,
    page::{Rows, damaged},
};

const REQUEST_BYTES: usize = 2 << 20;
const REQUESTS_AT_ONCE: usize = 3;
/// Before each further try of the items that a busy server has put off. Then the whole page comes again.
const PAUSES: [Duration; 4] =
    [Duration::from_millis(50), Duration::from_millis(400), Duration::from_secs(2), Duration::from_secs(8)];
const FIX: &str = "correct the row or `mappings`";

#[derive(Default)]
pub struct Bulk<'a> {
    requests: Vec<Request<'a>>,
    ids: [Vec<u8>; 2],
    action: Vec<u8>,
}

#[derive(Default)]
struct Request<'a> {
    body: Vec<u8>,
    actions: Vec<Action<'a>>,
}

#[derive(Clone, Copy)]
struct Action<'a> {
    rows: &'a Rows,
    offset: u64,
    /// Its place in the body.
    start: usize,
    end: usize,
}

#[derive(Deserialize)]
struct Answer {
    items: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    Index(Outcome),
    Delete(Outcome),
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    error: Option<Value>,
}

impl<'a> Request<'a> {
    fn push(&mut self, rows: &'a Rows, offset: u64, text: &[u8]) {
        self.actions.push(Action { rows, offset, start: self.body.len(), end: self.body.len() + text.len() });
        self.body.extend_from_slice(text);
    }
}

impl Action<'_> {
    fn reject(self, reason: &str, fix: &str) -> Option<Letter> {
        let (offset, change) = self.rows.changes().find(|(offset, _)| *offset == self.offset)?;
        self.rows.reject(offset, change, reason, fix)
    }
}

impl<'a> Bulk<'a> {
    pub fn add(&mut self, rows: &'a Rows, layout: &Layout) -> Result<()> {
        let table = &*rows.table;
        // No document can be found for these, so the table is read again.
        if table.key.is_empty() && rows.op != Op::Insert {
            return Ok(());
        }
        for (offset, change) in rows.changes() {
            let [old_id, new_id] = &mut self.ids;
            change.before().map(|before| layout.old_id(old_id, table, before)).transpose().map_err(damaged)?;
            change.after().map(|_| layout.new_id(new_id, table, offset, change)).transpose().map_err(damaged)?;
            if rows.op == Op::Delete || (rows.op == Op::Update && old_id != new_id) {
                layout.write_action(&mut self.action, "delete", old_id, offset);
                self.close_action(rows, offset);
            }
            if rows.op != Op::Delete {
                layout.write_action(&mut self.action, "index", &self.ids[1], offset);
                layout.write_document(&mut self.action, table, offset, change).map_err(damaged)?;
                self.close_action(rows, offset);
            }
        }
        Ok(())
    }

    /// A large document has a request to itself, so that it alone is to blame if that is too large.
    fn close_action(&mut self, rows: &'a Rows, offset: u64) {
        if self.requests.last().is_none_or(|request| request.body.len() + self.action.len() > REQUEST_BYTES) {
            self.requests.push(Request::default());
        }
        self.requests.last_mut().expect("there is one").push(rows, offset, &self.action);
        self.action.clear();
    }

    pub async fn send(self, server: &Server) -> Result<Vec<Letter>> {
        let sending: Vec<_> = self.requests.into_iter().map(|request| send(server, request)).collect();
        stream::iter(sending).buffer_unordered(REQUESTS_AT_ONCE).try_concat().await
    }
}

async fn send(server: &Server, mut request: Request<'_>) -> Result<Vec<Letter>> {
    let (mut rejected, mut pauses) = (Vec::new(), PAUSES.into_iter());
    loop {
        let (body, actions) = (Bytes::from(request.body), request.actions);
        server.sink.broker.roster.records.assure().await;
        let post = (server.request(Method::POST, &["_bulk"]).body(body.clone()))
            .query(&[("require_alias", "true"), ("filter_path", "error,items.*.status,items.*.error")])
            .header(header::CONTENT_TYPE, "application/x-ndjson");
        let items = match (server.try_send::<Answer>(post).await?, &actions[..]) {
            (Ok(answer), _) if answer.items.len() == actions.len() => answer.items,
            (Ok(_), _) => return Err(server.foreign()),
            (Err(refusal), [alone]) if refusal.status == StatusCode::PAYLOAD_TOO_LARGE => {
                rejected.extend(alone.reject("the document is too large", "raise `http.max_content_length`"));
                return Ok(rejected);
            }
            (Err(refusal), _) => return Err(server.fault("a bulk request", refusal)),
        };
        let mut put_off: Option<Fault> = None;
        request = Request::default();
        for (Item::Index(outcome) | Item::Delete(outcome), action) in items.into_iter().zip(actions) {
            // A delete that finds nothing is 404 with no error.
            let Some(error) = outcome.error else { continue };
            match StatusCode::from_u16(outcome.status).map_err(|_| server.foreign())? {
                // The index has a later change already.
                StatusCode::CONFLICT if error["type"] == "version_conflict_engine_exception" => {}
                StatusCode::BAD_REQUEST if error["type"] != "index_closed_exception" => {
                    rejected.extend(action.reject(&describe(&error), FIX));
                }
                status => {
                    let fault = server.fault("a document", Refusal { status, error });
                    if fault.recovery != Recovery::Retry {
                        return Err(fault);
                    }
                    put_off = Some(fault);
                    request.push(action.rows, action.offset, &body[action.start..action.end]);
                }
            }
        }
        let Some(fault) = put_off else { return Ok(rejected) };
        tokio::time::sleep(pauses.next().ok_or(fault)?).await;
    }
}
