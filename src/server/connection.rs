//! The life of one connection: its messages in order, and what stops a statement.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use futures::future::BoxFuture;
use pgwire::api::auth::sasl::scram::random_nonce;
use pgwire::messages::PgWireFrontendMessage as Request;
use pgwire::messages::response::{ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};
use tokio::net::TcpStream;
use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc, watch};

use super::Shared;
use super::command::Prepared;
use super::execute::Portal;
use super::login::{Greeting, Visitor};
use super::parameters::Parameters;
use super::wire::{Fault, Inbox, MAX_MESSAGE_BYTES, Outbox, Outcome};
use crate::{Session, TransactionState};

/// Messages are read ahead of the running statement, or the end of the socket would go unseen behind them.
const READ_AHEAD: usize = 4;

pub(super) struct Connection {
    pub session: Arc<Session>,
    pub parameters: Parameters,
    pub statements: HashMap<String, Arc<Prepared>>,
    pub portals: HashMap<String, Portal>,
    pub requests: mpsc::Receiver<Outcome<Request>>,
    pub outbox: Outbox,
    /// Whether the open transaction is one that the client did not ask for.
    pub is_implicit: bool,
}

/// What ends a statement early.
struct Stops {
    cancel: Arc<Notify>,
    /// Both close: when the client has gone, and when the server shuts down.
    client: watch::Receiver<()>,
    server: watch::Receiver<()>,
}

fn shutting_down() -> Fault {
    Fault::Fatal("57P01", "terminating connection: the server is shutting down".to_owned())
}

async fn read(mut inbox: Inbox, requests: mpsc::Sender<Outcome<Request>>, _present: watch::Sender<()>) {
    loop {
        match inbox.next(MAX_MESSAGE_BYTES).await {
            Ok(Request::Terminate(_)) | Err(Fault::Gone) => return,
            Ok(request) => drop(requests.send(Ok(request)).await),
            Err(fault) => {
                let _ = requests.send(Err(fault)).await;
                return requests.closed().await;
            }
        }
    }
}

/// The last words, to a client that may not be reading.
async fn end(mut outbox: Outbox, fault: Fault) {
    let fault = match fault {
        Fault::Statement(error) => Fault::Fatal("22023", error.to_string()),
        Fault::Refused(state, message) => Fault::Fatal(state, message),
        other => other,
    };
    if outbox.report(&fault, None).is_ok() {
        let _ = tokio::time::timeout(super::SHUTDOWN_PATIENCE, outbox.flush()).await;
    }
}

/// It is boxed for the reason that a [query's](crate::Query) future is.
pub(super) fn serve(
    shared: Arc<Shared>,
    socket: TcpStream,
    turn: OwnedSemaphorePermit,
    stopped: watch::Receiver<()>,
) -> BoxFuture<'static, ()> {
    Box::pin(converse(shared, socket, turn, stopped))
}

async fn converse(shared: Arc<Shared>, socket: TcpStream, turn: OwnedSemaphorePermit, server: watch::Receiver<()>) {
    let deadline = tokio::time::Instant::now() + shared.gate.timeout;
    let mut visitor = match tokio::time::timeout_at(deadline, shared.gate.greet(socket)).await {
        Ok(Ok(Greeting::Start(visitor))) => visitor,
        Ok(Ok(Greeting::Cancel(key))) => {
            return shared
                .cancels
                .lock()
                .get(&key)
                .and_then(|cancel| cancel.upgrade())
                .map_or((), |cancel| cancel.notify_waiters());
        }
        _ => return,
    };
    let admitted = tokio::time::timeout_at(deadline, shared.gate.admit(&mut visitor, &shared.database)).await;
    let admitted = admitted.unwrap_or_else(|_| Err(Fault::Fatal("57014", "logging in took too long".to_owned())));
    let full = |_| Fault::Fatal("53300", "the server has too many clients already (--max-connections)".to_owned());
    let Visitor { inbox, outbox, parameters: given, .. } = *visitor;
    let (access, seat) =
        match admitted.and_then(|access| Ok((access, Arc::clone(&shared.seats).try_acquire_owned().map_err(full)?))) {
            Ok(admitted) => admitted,
            Err(fault) => return end(outbox, fault).await,
        };
    drop(turn);
    let ((sender, requests), (present, client)) = (mpsc::channel(READ_AHEAD), watch::channel(()));
    let (_reader, mut stops) =
        (SpawnedTask::spawn(read(inbox, sender, present)), Stops { cancel: Arc::default(), client, server });
    let session = Arc::new(Session::of(shared.database.clone(), access, shared.defaults.clone()));
    let (parameters, statements, portals) = Default::default();
    let mut connection = Connection { session, parameters, statements, portals, requests, outbox, is_implicit: false };
    let key = [random_nonce(), random_nonce()].map(|nonce| crc32fast::hash(nonce.as_bytes()));
    let key = ((key[0] >> 1).cast_signed(), key[1].cast_signed());
    shared.cancels.lock().insert(key, Arc::downgrade(&stops.cancel));
    let started = connection.parameters.start(&given, &connection.session);
    let fault = match started.and_then(|()| connection.outbox.send(BackendKeyData::new(key.0, SecretKey::I32(key.1)))) {
        Ok(()) => connection.run(&mut stops).await.err().unwrap_or(Fault::Gone),
        Err(fault) => fault,
    };
    shared.cancels.lock().remove(&key);
    drop((seat, connection.portals, connection.session));
    end(connection.outbox, fault).await;
}

impl Connection {
    async fn run(&mut self, stops: &mut Stops) -> Outcome {
        self.ready().await?;
        // After an error in the extended protocol, all is passed over up to the next Sync.
        let mut skips = false;
        loop {
            let request = tokio::select! {
                biased;
                _ = stops.server.changed() => return Err(shutting_down()),
                request = self.requests.recv() => request.ok_or(Fault::Gone)??,
            };
            match request {
                Request::Sync(_) => {
                    skips = false;
                    self.ready().await?;
                }
                // What is left of a COPY that failed.
                Request::CopyData(_) | Request::CopyDone(_) | Request::CopyFail(_) => {}
                _ if skips => {}
                Request::Flush(_) => self.outbox.flush().await?,
                Request::Query(query) => {
                    let mut statement = "";
                    let outcome = stops.guard(self.simple(&query.query, &mut statement)).await;
                    self.settle(outcome, Some((&query.query, statement)))?;
                    self.ready().await?;
                }
                request => {
                    let outcome = stops.guard(self.extended(request)).await;
                    skips = !self.settle(outcome, None)?;
                    if skips || self.outbox.is_full() {
                        self.outbox.flush().await?;
                    }
                }
            }
        }
    }

    /// Reports an error that the connection outlives. Says whether there was none.
    fn settle(&mut self, outcome: Outcome, place: Option<(&str, &str)>) -> Outcome<bool> {
        match outcome {
            Ok(()) => Ok(true),
            Err(fault @ (Fault::Fatal(..) | Fault::Gone)) => Err(fault),
            Err(fault) => {
                self.session.fail_transaction();
                self.outbox.report(&fault, place).map(|()| false)
            }
        }
    }

    async fn ready(&mut self) -> Outcome {
        let ended = self.end_implicit().await;
        self.settle(ended, None)?;
        for (name, value) in self.parameters.news(&self.session) {
            self.outbox.send(ParameterStatus::new(name.to_owned(), value))?;
        }
        let status = match self.session.transaction_state() {
            TransactionState::None => TransactionStatus::Idle,
            TransactionState::Open => TransactionStatus::Transaction,
            TransactionState::Failed => TransactionStatus::Error,
        };
        self.portals.retain(|_, portal| portal.held || status != TransactionStatus::Idle);
        self.outbox.send(ReadyForQuery::new(status))?;
        self.outbox.flush().await
    }
}

impl Stops {
    /// Dropping the work stops its statement, at the sources too.
    async fn guard(&mut self, work: impl Future<Output = Outcome>) -> Outcome {
        tokio::select! {
            biased;
            () = self.cancel.notified() => Err(Fault::Refused("57014", "canceling statement due to user request".to_owned())),
            _ = self.server.changed() => Err(shutting_down()),
            outcome = work => outcome,
            _ = self.client.changed() => Err(Fault::Gone),
        }
    }
}
