//! The commands of the protocol.

use std::io::ErrorKind;

use mysql_common::constants::{CapabilityFlags, Command};

use super::Session;
use crate::{
    failure::{Code, Failure, Result},
    sql::{Sql, quote, text},
};

const QUIT: u8 = Command::COM_QUIT as u8;
const INIT_DB: u8 = Command::COM_INIT_DB as u8;
const QUERY: u8 = Command::COM_QUERY as u8;
const FIELD_LIST: u8 = Command::COM_FIELD_LIST as u8;
const STATISTICS: u8 = Command::COM_STATISTICS as u8;
const PROCESS_KILL: u8 = Command::COM_PROCESS_KILL as u8;
const PING: u8 = Command::COM_PING as u8;
const CHANGE_USER: u8 = Command::COM_CHANGE_USER as u8;
const PREPARE: u8 = Command::COM_STMT_PREPARE as u8;
const EXECUTE: u8 = Command::COM_STMT_EXECUTE as u8;
const LONG_DATA: u8 = Command::COM_STMT_SEND_LONG_DATA as u8;
const CLOSE: u8 = Command::COM_STMT_CLOSE as u8;
const RESET_STATEMENT: u8 = Command::COM_STMT_RESET as u8;
const SET_OPTION: u8 = Command::COM_SET_OPTION as u8;
const RESET_CONNECTION: u8 = Command::COM_RESET_CONNECTION as u8;
const KEPT_BYTES_MAX: usize = 64 << 10;
const NO_DEFAULT: u8 = 0xfb;

impl Session {
    /// Ends well if the client leaves between commands.
    pub(super) async fn serve_commands(&mut self) -> Result<()> {
        let mut request = Vec::new();
        loop {
            self.client.flush().await?;
            request.clear();
            request.shrink_to(KEPT_BYTES_MAX);
            match self.client.packets.read().await {
                Ok([QUIT]) => return Ok(()),
                Ok(packet) => request.extend_from_slice(packet),
                Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                    let message = "Got a packet bigger than 'max_allowed_packet' bytes";
                    return self.part(Code::PACKET_TOO_LARGE.failure(message)).await;
                }
                Err(_) => return Ok(()),
            }
            self.client.packets.shrink();
            self.client.begin_reply();
            self.presence.resume();
            self.router().counters.commands.inc();
            let outcome = match &request[..] {
                [QUERY, text @ ..] => self.run_text(text).await,
                [EXECUTE, request @ ..] => self.execute(request).await,
                // Keeps the state of the two above small.
                other => Box::pin(self.run_other(other)).await,
            };
            if let Err(failure) = outcome {
                self.router().counters.errors.inc();
                Box::pin(self.recover(failure)).await?;
            }
        }
    }

    /// Ends the session with an error.
    pub(super) async fn part(&mut self, failure: Failure) -> Result<()> {
        if let Failure::Sql(error) = &failure {
            self.client.error(error);
            self.client.flush().await?;
        }
        Err(Failure::Client(ErrorKind::ConnectionAborted.into()))
    }

    async fn run_text(&mut self, text: &[u8]) -> Result<()> {
        let mut rest = Some(text);
        self.client.is_binary = false;
        while let Some(text) = rest {
            let (sql, after) = match Sql::read(text, self.settings.dialect) {
                Ok(read) => read,
                Err(refusal) => return Err(Box::pin(self.prefer_own_error(text, refusal)).await),
            };
            if after.is_some() && !self.visitor.capabilities.contains(CapabilityFlags::CLIENT_MULTI_STATEMENTS) {
                let message = "You have an error in your SQL syntax; this connection takes one statement at a time";
                return Err(Code::SYNTAX.failure(message));
            }
            rest = after;
            self.answer(&sql, None, rest.is_some()).await?;
            if rest.is_some() && self.client.is_full() {
                self.client.flush().await?;
            }
            self.client.begin_reply();
        }
        Ok(())
    }

    async fn run_other(&mut self, request: &[u8]) -> Result<()> {
        self.follow_map()?;
        match request {
            [PREPARE, text @ ..] => return self.prepare(text).await,
            [LONG_DATA, request @ ..] => {
                self.take_long_data(request);
                return Ok(());
            }
            [CLOSE, request @ ..] => {
                self.close_statement(request).await;
                return Ok(());
            }
            [FIELD_LIST, request @ ..] => return self.list_fields(request).await,
            [STATISTICS] => {
                let line = format!(
                    "Uptime: {}  Threads: {}",
                    crate::cluster::uptime().as_secs(),
                    self.router().presences.count()
                );
                self.client.packets.write(line.as_bytes());
                return Ok(());
            }
            [SET_OPTION, option, 0] => {
                self.visitor.capabilities.set(CapabilityFlags::CLIENT_MULTI_STATEMENTS, *option == 0);
                self.client.status = self.status(false);
                self.client.eof(0);
                return Ok(());
            }
            [RESET_STATEMENT, request @ ..] => self.reset_statement(request)?,
            [INIT_DB, name @ ..] => self.router().door.check_database(name)?,
            &[PROCESS_KILL, a, b, c, d] => self.kill(u32::from_le_bytes([a, b, c, d]).into(), true).await?,
            [RESET_CONNECTION] => self.reset().await?,
            [CHANGE_USER, request @ ..] => {
                let worker = self.worker.clone();
                let change = async {
                    self.visitor = worker.router.door.change_user(&mut self.client, &self.visitor, request).await?;
                    worker.router.presences.sign_in(&self.presence, &self.visitor);
                    self.reset().await
                };
                if let Err(failure) = change.await {
                    return self.part(failure).await;
                }
            }
            [PING] => {}
            _ => return Err(Code::UNKNOWN_COMMAND.failure("Unknown command")),
        }
        self.say_ok();
        Ok(())
    }

    /// The `mysql` client completes names by it.
    async fn list_fields(&mut self, request: &[u8]) -> Result<()> {
        let (table, link) = (request.split(|byte| *byte == 0).next().unwrap_or_default(), self.any_link().await?);
        for column in self.links[link].backend.query(text!("SELECT * FROM ", quote(table), " LIMIT 0")).await?.columns {
            self.client.packets.write_with(|out| {
                column.write(out);
                out.push(NO_DEFAULT);
            });
        }
        self.client.status = self.status(false);
        self.client.eof(0);
        Ok(())
    }
}
