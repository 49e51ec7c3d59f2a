//! The JSON API and the stream of events. Each handler runs the use case that the command does.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json,
    extract::{Path, Query, RawQuery, State},
    http::StatusCode,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{Stream, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::broadcast::error::RecvError;

use super::Shared;
use crate::{
    app::{
        Error, Request, Scene, halt, inspect::Inspect, list::Graph, logs::Logs, status, sync, tree::Tree,
        trigger::Trigger, why::Why,
    },
    model::{Selection, Stage},
};

const SYNCS_SHOWN: usize = 20;
const LOG_TAIL_BYTES: u64 = 256 << 10;

pub fn refusal(status: StatusCode, error: &Error) -> Response {
    (status, Json(json!({"error": error.to_string(), "hint": error.hint()}))).into_response()
}

pub struct Refusal(StatusCode, Error);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        refusal(self.0, &self.1)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

type Answer = Result<Response, Refusal>;

impl Shared {
    pub(super) fn scene(&self) -> Scene {
        Scene::live(&self.daemon, Arc::new(drop))
    }

    /// The scene, and a selection of that one Asset. A name in a path is never read as a selector.
    fn about(&self, name: &str) -> Result<(Scene, Selection), Refusal> {
        let scene = self.scene();
        scene.project.find(name).map_err(|error| Refusal(StatusCode::NOT_FOUND, error.into()))?;
        Ok((scene, Selection { select: vec![name.to_owned()], exclude: Vec::new() }))
    }

    /// An answer about every Asset takes a while, and must not take a thread from the Controllers.
    pub(super) async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Scene) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let scene = self.scene();
        // The turn ends with the work, even if the client has left.
        let turn = self.metrics.aside.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || (work(&scene), turn).0).await.map_err(Error::new)
    }

    async fn report<R: Request>(&self, request: R) -> Answer {
        let run = |scene: &Scene| tokio::runtime::Handle::current().block_on(request.run(scene)).map(json);
        self.aside(run).await?.map_err(|error| Refusal(StatusCode::BAD_REQUEST, error))
    }
}

fn json(report: impl Serialize) -> Response {
    Json(report).into_response()
}

pub async fn health() -> &'static str {
    "ok\n"
}

/// An Asset in trouble is no reason to take the daemon out of service.
pub async fn readiness(State(shared): State<Shared>) -> (StatusCode, &'static str) {
    let is_ready = !shared.daemon.draining.is_cancelled()
        && shared.daemon.store.failure().is_none()
        && shared.daemon.backend.replica().is_none_or(|replica| replica.tenure().is_some());
    if is_ready { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}

#[derive(Deserialize)]
pub struct Options {
    id: Option<String>,
    reason: Option<String>,
    #[serde(default)]
    changed: bool,
}

pub async fn assets(State(shared): State<Shared>, RawQuery(query): RawQuery) -> Answer {
    // In a selector, `+` is never meant as a space.
    let query = query.unwrap_or_default().replace('+', "%2B");
    let pairs = url::form_urlencoded::parse(query.as_bytes()).filter(|(_, value)| !value.is_empty());
    let all = |wanted| pairs.clone().filter(|(key, _)| key == wanted).map(|(_, value)| value.into_owned()).collect();
    shared.report(status::Status(Selection { select: all("select"), exclude: all("exclude") })).await
}

pub async fn graph(State(shared): State<Shared>) -> Answer {
    shared.report(Graph(Selection::default())).await
}

pub async fn tree(State(shared): State<Shared>) -> Answer {
    shared.report(Tree).await
}

pub async fn states(State(shared): State<Shared>) -> Answer {
    Ok(shared.aside(|scene| json(status::Overview::of(scene))).await?)
}

pub async fn asset(State(shared): State<Shared>, Path(name): Path<String>) -> Answer {
    let (scene, _) = shared.about(&name)?;
    let mut report = json!(Why(name.clone()).run(&scene).await?);
    // A history that cannot be read takes nothing from the rest.
    report["history"] = json!(Inspect { asset: name, limit: SYNCS_SHOWN, changed_only: false }.run(&scene).await.ok());
    Ok(json(report))
}

pub async fn log(State(shared): State<Shared>, Path(name): Path<String>, Query(options): Query<Options>) -> Answer {
    let (scene, _) = shared.about(&name)?;
    let log = Logs { asset: name, id: options.id }
        .run(&scene)
        .await
        .map_err(|error| Refusal(StatusCode::NOT_FOUND, error))?;
    let (output, truncated) = log.tail(LOG_TAIL_BYTES).map_err(Error::new)?;
    Ok(json(json!({"asset": log.asset, "sync": log.sync, "output": output, "truncated": truncated})))
}

pub async fn act(
    State(shared): State<Shared>,
    Path((name, action)): Path<(String, String)>,
    Query(options): Query<Options>,
) -> Answer {
    let (scene, selection) = shared.about(&name)?;
    Ok(match action.as_str() {
        "trigger" => json(Trigger { selection, changed: options.changed }.run(&scene).await?),
        "halt" => json(halt::Halt { selection, reason: options.reason }.run(&scene).await?),
        "resume" => json(halt::Resume(selection).run(&scene).await?),
        "sync" => {
            let proposals =
                sync::Propose { selection, stages: Stage::ALL.to_vec(), definitions: None }.run(&scene).await?;
            let result = sync::Sync { proposals, force: false }.run(&scene).await?.remove(0);
            let status = if matches!(result.result, sync::Fate::Refused | sync::Fate::Skipped) {
                StatusCode::CONFLICT
            } else {
                StatusCode::OK
            };
            (status, Json(result)).into_response()
        }
        _ => return Err(Refusal(StatusCode::NOT_FOUND, Error::new("the actions are trigger, sync, halt and resume"))),
    })
}

/// A client that does not keep up is told how much it missed. Nothing is held for it.
pub async fn events(State(shared): State<Shared>) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let sources =
        (shared.daemon.subscribe(), shared.daemon.reloads(), shared.daemon.backend.replica().map(|it| it.news()));
    let events = stream::unfold(sources, |(mut events, mut reloads, mut news)| async move {
        let (kind, data) = tokio::select! {
            _ = reloads.changed() => ("reload", json!({})),
            Some(()) = async { news.as_mut()?.changed().await.ok() } => ("elsewhere", json!({})),
            event = events.recv() => match event {
                Ok((asset, event)) => ("transition", json!({"asset": asset, "kind": event.kind(), "text": event.to_string(), "trouble": event.is_trouble()})),
                Err(RecvError::Lagged(missed)) => ("lagged", json!({"missed": missed})),
                Err(RecvError::Closed) => return None,
            },
        };
        Some((Ok(Event::default().event(kind).data(data.to_string())), (events, reloads, news)))
    });
    Sse::new(events).keep_alive(KeepAlive::default())
}
