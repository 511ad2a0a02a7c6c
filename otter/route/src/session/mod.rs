//! One client's connection.
//!
//! A session has a connection of its own to each shard that it has used, and makes them all look like one: it replays
//! its settings on each ([`settings`]), begins its transaction on each when it gets there ([`transaction`]), and itself
//! keeps what no one shard knows, such as the last insert's id.

mod commands;
mod describe;
mod insert;
mod links;
mod locate;
mod numbering;
mod prepared;
mod presence;
mod read;
mod schema;
mod settings;
mod spread;
mod statement;
mod steps;
mod substitute;
mod transaction;
mod write;

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Duration};

use foldhash::HashMap;
pub use links::Link;
pub use presence::Presences;
use tokio::{net::TcpStream, task::spawn_local, time::timeout};

use self::{
    links::Pool, prepared::Statements, presence::Presence, settings::Settings, statement::Last,
    transaction::Transaction,
};
use crate::{
    Router,
    cluster::View,
    failure::{Code, Failure, Result},
    plan::Plan,
    protocol::{Client, Done, Visitor},
};

const SIGN_IN_WITHIN: Duration = Duration::from_secs(10);

/// What the sessions of one thread share.
pub struct Worker {
    router: Arc<Router>,
    pool: Pool,
    /// By their statements' shapes.
    plans: RefCell<HashMap<Vec<u8>, Rc<Plan>>>,
}

pub struct Session {
    worker: Rc<Worker>,
    presence: Arc<Presence>,
    visitor: Visitor,
    pub client: Client,
    /// It changes only between a statement's attempts.
    pub view: Arc<View>,
    pub links: Vec<Link>,
    pub settings: Settings,
    pub last: Last,
    transaction: Transaction,
    statements: Statements,
    temporary_tables: Vec<String>,
    locks_tables: bool,
    /// How many statements of the router's own stand between the client's and the one that is running.
    rewrites: usize,
    /// Kept for its room.
    shape: Vec<u8>,
}

impl Worker {
    pub fn new(router: Arc<Router>) -> Self {
        Self { router, pool: Pool::default(), plans: RefCell::default() }
    }

    pub async fn sweep(&self) {
        self.pool.sweep().await;
    }

    pub fn start_session(self: &Rc<Self>, socket: TcpStream) {
        let (worker, entry) = (self.clone(), Presences::enter(&self.router));
        let presence = entry.presence.clone();
        let task = spawn_local(async move {
            let host = socket.peer_addr().map_or(String::new(), |address| address.ip().to_string());
            let mut client = worker.router.door.receive(socket);
            let admission = timeout(SIGN_IN_WITHIN, worker.admit(&mut client, entry.presence.id, host)).await;
            match admission {
                Ok(Ok((visitor, settings))) => {
                    Session::new(worker, entry.presence.clone(), visitor, client, settings).serve().await
                }
                Ok(Err(Failure::Sql(error))) => {
                    client.error(&error);
                    let _ = client.flush().await;
                }
                _ => {}
            }
            drop(entry);
        });
        presence.set_task(task.abort_handle());
    }

    async fn admit(&self, client: &mut Client, id: u32, host: String) -> Result<(Visitor, Settings)> {
        let router = &self.router;
        let visitor = router.door.sign_in(client, id, host).await?;
        if router.presences.count() >= router.cluster.settings.router.max_connections {
            return Err(Code::TOO_MANY_CONNECTIONS.failure("Too many connections"));
        }
        Settings::new(router, &visitor).await.map(|settings| (visitor, settings))
    }
}

impl Session {
    fn new(
        worker: Rc<Worker>,
        presence: Arc<Presence>,
        visitor: Visitor,
        mut client: Client,
        settings: Settings,
    ) -> Self {
        worker.router.presences.sign_in(&presence, &visitor);
        client.packets.bytes_max = worker.router.facts.server.packet_bytes_max;
        let view = worker.router.cluster.view();
        let (links, last, transaction, statements, temporary_tables, locks_tables, rewrites, shape) =
            Default::default();
        Self {
            worker,
            presence,
            visitor,
            client,
            view,
            links,
            settings,
            last,
            transaction,
            statements,
            temporary_tables,
            locks_tables,
            rewrites,
            shape,
        }
    }

    async fn serve(mut self) {
        self.say_ok();
        // A session that ends in the middle of a statement takes its connections with it.
        if self.serve_commands().await.is_ok() {
            self.release_links().await;
        }
    }

    fn say_ok(&mut self) {
        self.client.status = self.status(false);
        self.client.ok(&Done::NOTHING);
    }

    /// Leaves nothing of what the client has done.
    async fn reset(&mut self) -> Result<()> {
        let settings = Settings::new(&self.worker.router, &self.visitor).await?;
        self.release_links().await;
        self.settings = settings;
        (self.last, self.transaction, self.statements, self.temporary_tables, self.locks_tables) = Default::default();
        Ok(())
    }

    pub fn router(&self) -> &Router {
        &self.worker.router
    }

    fn database(&self) -> &str {
        &self.worker.router.door.database
    }

    /// Whether the client knows the shards' own password, and so can do no more here than there.
    fn is_owner(&self) -> bool {
        self.router().cluster.settings.users.is_empty()
    }

    fn check_may_write(&self) -> Result<()> {
        let (users, name) = (&self.router().cluster.settings.users, &self.visitor.user);
        match users.get(name).is_some_and(|user| user.read_only) {
            true => Err(Code::COMMAND_DENIED.failure(format_args!("User '{name}' may only read"))),
            false => Ok(()),
        }
    }
}
