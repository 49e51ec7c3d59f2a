//! Answers commands, inside the daemon.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use serde_json::value::RawValue;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::mpsc,
    task::JoinSet,
};

use super::{Address, Envelope, FOLDER, Reply, line};
use crate::{
    app::{
        Error, Request, Scene, evaluate, export, halt, inspect, list, logs, plan, reload, status, sync, tree, trigger,
        why,
    },
    daemon::{Daemon, Purpose},
    process::budget,
    store::{Claim, Ownership, Role},
    supervise::{Child, Context, Fault},
};

const LONGEST_REQUEST: u64 = 64 << 20;
/// A client that reads no progress misses some, and holds nothing up.
const PROGRESS_KEPT: usize = 4_096;
const TRY_FOR_THE_SOCKET: Duration = Duration::from_millis(500);
const TIME_TO_ANSWER_AT_SHUTDOWN: Duration = Duration::from_secs(1);

/// `reloader` is there in a daemon that can reload.
pub fn server(daemon: &Arc<Daemon>, reloader: Option<Arc<reload::Reloader>>) -> Child {
    daemon.worker("control", move |daemon, context| listen(daemon, reloader.clone(), context))
}

fn bind(state_dir: &Path) -> io::Result<(Address, UnixListener)> {
    fs::create_dir_all(state_dir.join(FOLDER))?;
    let address = Address::of(state_dir)?;
    address.folder.set_permissions(Permissions::from_mode(0o700))?;
    // Whoever made an old one no longer owns the state folder.
    _ = fs::remove_file(address.path());
    let listener = UnixListener::bind(address.path())?;
    fs::set_permissions(address.path(), Permissions::from_mode(0o600))?;
    Ok((address, listener))
}

async fn listen(
    daemon: Arc<Daemon>,
    reloader: Option<Arc<reload::Reloader>>,
    mut context: Context,
) -> Result<(), Fault> {
    let state_dir = daemon.roster().project.config.state_dir.clone();
    let mut _ownership = None;
    while daemon.backend.replica().is_some() && _ownership.is_none() {
        if let Claim::Won(won) = Ownership::claim(&state_dir, Role::Serve)? {
            _ownership = Some(won);
        } else {
            // Another replica in this folder answers for both, until it goes.
            context.ready();
            if context.stop.run_until_cancelled(tokio::time::sleep(TRY_FOR_THE_SOCKET)).await.is_none() {
                return Ok(());
            }
        }
    }
    let (address, listener) =
        bind(&state_dir).map_err(|error| format!("no socket in {}: {error}", state_dir.display()))?;
    context.ready();
    let mut conversations = JoinSet::new();
    loop {
        tokio::select! {
            () = context.stop.cancelled() => break,
            Some(_) = conversations.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => drop(conversations.spawn(converse(daemon.clone(), reloader.clone(), stream))),
                Err(error) if budget::is_exhaustion(&error) => tokio::time::sleep(budget::RETRY_PAUSE).await,
                Err(error) => return Err(error.into()),
            },
        }
    }
    _ = fs::remove_file(address.path());
    drop(listener);
    _ = tokio::time::timeout(TIME_TO_ANSWER_AT_SHUTDOWN, async { while conversations.join_next().await.is_some() {} })
        .await;
    Ok(())
}

async fn converse(
    daemon: Arc<Daemon>,
    reloader: Option<Arc<reload::Reloader>>,
    mut stream: UnixStream,
) -> io::Result<()> {
    let (input, mut output) = stream.split();
    let (mut input, mut text) = (BufReader::new(input.take(LONGEST_REQUEST)), String::new());
    input.read_line(&mut text).await?;
    let Envelope::<&RawValue> { name, needs_own_stand_in, request } = serde_json::from_str(&text)?;
    let _busy = daemon.hold();
    let is_leaving = daemon.draining.is_cancelled() && daemon.syncing().is_empty();
    if is_leaving || (needs_own_stand_in && daemon.purpose == Purpose::Command) {
        // The client will do the work itself, once this process has gone.
        return Ok(());
    }
    output.write_all(&line(&Reply::<()>::Accepted)).await?;

    let (send, mut progress) = mpsc::channel(PROGRESS_KEPT);
    let scene = Scene::live(&daemon, Arc::new(move |step| drop(send.try_send(step))));
    let answer = answer(&name, request, &scene, reloader.as_deref());
    tokio::pin!(answer);
    let mut last_words = None;
    while last_words.is_none() {
        tokio::select! {
            biased;
            answer = &mut answer => last_words = Some(answer),
            Some(step) = progress.recv() => output.write_all(&line(&Reply::<()>::Progress(step))).await?,
            // The client is gone, so what it asked for and has not begun is withdrawn.
            _ = input.read_u8() => return Ok(()),
        }
    }
    while let Ok(step) = progress.try_recv() {
        output.write_all(&line(&Reply::<()>::Progress(step))).await?;
    }
    output.write_all(&last_words.unwrap_or_default()).await
}

async fn answer(name: &str, request: &RawValue, scene: &Scene, reloader: Option<&reload::Reloader>) -> Vec<u8> {
    async fn run<R: Request>(request: &RawValue, scene: &Scene) -> Vec<u8> {
        match serde_json::from_str::<R>(request.get()) {
            Ok(request) => reply(request.run(scene).await),
            Err(error) => other_version(&error),
        }
    }
    macro_rules! one_of {
        ($($request:ty),*) => {
            match (name, reloader) {
                (reload::Reload::NAME, Some(reloader)) => reply(reloader.reload().await),
                $( (<$request>::NAME, _) => Box::pin(run::<$request>(request, scene)).await, )*
                _ => other_version(&format!("unknown request `{name}`")),
            }
        };
    }
    one_of!(
        evaluate::Evaluate,
        export::Export,
        halt::Halt,
        halt::Resume,
        inspect::Inspect,
        list::List,
        list::Graph,
        logs::Logs,
        plan::Plan,
        reload::Reload,
        status::Status,
        sync::Propose,
        sync::Sync,
        tree::Tree,
        tree::Restart,
        trigger::Trigger,
        why::Why
    )
}

fn reply(result: Result<impl serde::Serialize, Error>) -> Vec<u8> {
    line(&result.map_or_else(Reply::Failed, Reply::Done))
}

fn other_version(problem: &dyn ToString) -> Vec<u8> {
    let error = Error::with_hint(problem.to_string(), "restart the daemon if it runs another version of Nagi");
    line(&Reply::<()>::Failed(error))
}
