//! What PostgreSQL and MySQL share: a pool of sqlx connections, and cancelling from a second one.

use std::time::Duration;

use async_trait::async_trait;
use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, RecycleError, RecycleResult};
use futures_util::{TryStreamExt, stream::BoxStream};
use sqlx::Connection as _;
use tokio::time::timeout;

use super::{CANCEL_TIMEOUT, Call, Failure, RowSink, Value, Warehouse, connect_timeout, secrets::Secrets};
use crate::{
    model::{Connection, Secret, roughly, sql::ReadOnlyQuery},
    process::{Bounds, GaveUp, budget},
};

#[async_trait]
pub trait Protocol: Send + Sync + 'static {
    type Link: sqlx::Connection;

    /// Also gives the statement with which another connection cancels this one's query.
    async fn connect(&self) -> sqlx::Result<(Self::Link, String)>;

    async fn run(link: &mut Self::Link, sql: &str) -> sqlx::Result<()>;

    /// In a read-only transaction. The server's own timeout is a backstop for a Nagi that was killed.
    fn read<'a>(
        &'a self,
        link: &'a mut Self::Link,
        query: &str,
        backstop: Duration,
    ) -> BoxStream<'a, sqlx::Result<Vec<Value>>>;

    /// Says whether the connection is as good as new afterwards. A statement outlives a killed Nagi
    /// on the server, so this takes a lock there that makes the Asset's next sync wait for it.
    async fn execute(
        &self,
        link: &mut Self::Link,
        script: &str,
        lock: u64,
        backstop: Duration,
    ) -> Result<bool, Failure>;

    fn failure(error: &sqlx::Error) -> Failure;

    fn is_disconnection(error: &sqlx::Error) -> bool;
}

pub struct Server<P: Protocol>(Pool<Connector<P>>);

struct Connector<P> {
    protocol: P,
    timeout: Duration,
    name: String,
}

struct Session<P: Protocol> {
    link: P::Link,
    cancel: String,
    /// Whether it was left idle and outside a transaction. Any other is not used again.
    clean: bool,
}

type Lease<P> = Object<Connector<P>>;

/// With its variables read, and with its password hidden from any message.
pub fn parse_url(url: &Secret, secrets: &Secrets) -> Result<url::Url, Failure> {
    let parsed = url::Url::parse(&secrets.expand(&url.0)?).map_err(|error| unreadable_url(url, &error))?;
    parsed.password().iter().for_each(|password| secrets.hide(password, "***"));
    Ok(parsed)
}

pub fn unreadable_url(url: &Secret, error: &dyn std::fmt::Display) -> Failure {
    Failure::Other(format!("the URL {url} cannot be read: {error}"))
}

impl<P: Protocol> Manager for Connector<P> {
    type Type = Session<P>;
    type Error = Failure;

    async fn create(&self) -> Result<Session<P>, Failure> {
        let reason = loop {
            match timeout(self.timeout, self.protocol.connect()).await {
                Ok(Ok((link, cancel))) => return Ok(Session { link, cancel, clean: true }),
                Ok(Err(sqlx::Error::Io(error))) if budget::is_exhaustion(&error) => {
                    tokio::time::sleep(budget::RETRY_PAUSE).await
                }
                Ok(Err(sqlx::Error::Io(error))) if error.kind() == std::io::ErrorKind::NotFound => {
                    break "a certificate, key or socket file that its URL names does not exist".to_owned();
                }
                Ok(Err(sqlx::Error::Io(error))) => break error.to_string(),
                Ok(Err(error)) => break P::failure(&error).describe(self.timeout),
                Err(_) => break format!("no answer in {}", roughly(self.timeout)),
            }
        };
        Err(Failure::Other(format!("cannot connect to `{}`: {reason}", self.name)))
    }

    async fn recycle(&self, session: &mut Session<P>, _: &Metrics) -> RecycleResult<Failure> {
        session.clean.then_some(()).ok_or(RecycleError::message("in an unknown state"))
    }
}

fn was_reused<P: Protocol>(session: &Lease<P>) -> bool {
    Object::metrics(session).recycle_count > 0
}

impl<P: Protocol> Server<P> {
    pub fn new(connection: &Connection, protocol: P) -> Self {
        let connector = Connector { protocol, timeout: connect_timeout(connection), name: connection.name.to_string() };
        Self(
            Pool::builder(connector)
                .max_size(connection.max_connections)
                .build()
                .expect("a pool without timeouts needs no runtime"),
        )
    }

    fn protocol(&self) -> &P {
        &self.0.manager().protocol
    }

    /// Waits for a free connection for as long as it takes, which is not part of the timeout.
    async fn session(&self, bounds: Bounds<'_>) -> Result<Lease<P>, Failure> {
        match bounds.cancel.run_until_cancelled(self.0.get()).await.ok_or(GaveUp::Cancelled)? {
            Ok(mut session) => {
                session.clean = false;
                Ok(session)
            }
            Err(PoolError::Backend(failure)) => Err(failure),
            Err(_) => Err(Failure::other("the pool is closed")),
        }
    }

    async fn cancel(&self, session: Lease<P>) {
        let statement = session.cancel.clone();
        let request = async {
            let (mut other, _) = self.protocol().connect().await?;
            P::run(&mut other, &statement).await?;
            other.close().await
        };
        _ = timeout(CANCEL_TIMEOUT, request).await;
        drop(Object::take(session));
    }
}

#[async_trait]
impl<P: Protocol> Warehouse for Server<P> {
    async fn read(&self, query: &ReadOnlyQuery, call: Call<'_>, sink: RowSink<'_>) -> Result<(), Failure> {
        loop {
            let mut session = self.session(call.bounds).await?;
            let mut has_rows = false;
            let read = call.bounds.limit(async {
                let mut rows =
                    self.protocol().read(&mut session.link, query.as_str(), call.bounds.timeout + CANCEL_TIMEOUT);
                while let Some(row) = rows.try_next().await? {
                    has_rows = true;
                    if sink(row).is_break() {
                        return Ok(false);
                    }
                }
                Ok(true)
            });
            match read.await {
                Ok(Ok(true)) => session.clean = true,
                Ok(Ok(false)) => self.cancel(session).await,
                // The server closed it while it lay idle, which says nothing about the server now.
                Ok(Err(error)) if P::is_disconnection(&error) && !has_rows && was_reused(&session) => continue,
                Ok(Err(error)) => {
                    session.clean =
                        matches!(timeout(CANCEL_TIMEOUT, P::run(&mut session.link, "rollback")).await, Ok(Ok(())));
                    return Err(P::failure(&error));
                }
                Err(gave_up) => {
                    self.cancel(session).await;
                    return Err(gave_up.into());
                }
            }
            return Ok(());
        }
    }

    async fn execute(&self, script: &str, call: Call<'_>) -> Result<(), Failure> {
        let mut session = loop {
            let mut session = self.session(call.bounds).await?;
            if !was_reused(&session) || matches!(timeout(CANCEL_TIMEOUT, session.link.ping()).await, Ok(Ok(()))) {
                break session;
            }
        };
        let lock = crate::model::fingerprint(&call.execution.map(|execution| execution.asset));
        let ran = self.protocol().execute(&mut session.link, script, lock, call.bounds.timeout + CANCEL_TIMEOUT);
        match call.bounds.limit(ran).await {
            Ok(Ok(true)) => session.clean = true,
            Ok(ran) => {
                _ = timeout(CANCEL_TIMEOUT, Object::take(session).link.close()).await;
                ran?;
            }
            Err(gave_up) => {
                self.cancel(session).await;
                return Err(gave_up.into());
            }
        }
        Ok(())
    }
}
