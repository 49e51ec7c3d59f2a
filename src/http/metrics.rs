//! `/metrics`. Counters follow the events, and gauges are read from the machines at each scrape.

use std::sync::Arc;

use axum::{extract::State, http::header, response::IntoResponse};
use jiff::Timestamp;
use prometheus::{GaugeVec, Histogram, HistogramOpts, IntCounterVec, Opts, Registry, TextEncoder, exponential_buckets};

use super::{Shared, api::Refusal};
use crate::{
    app::{Error, Scene, status::Overview},
    daemon::Daemon,
    model::{self, Event, between},
    supervise::Outline,
};

const LATENESS: [f64; 9] = [0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];

pub struct Counters {
    syncs: IntCounterVec,
    verdicts: IntCounterVec,
    durations: Histogram,
    lateness: Histogram,
    /// Held while an answer about every Asset is worked out.
    pub aside: Arc<tokio::sync::Mutex<()>>,
}

impl Counters {
    pub fn observe(daemon: &Daemon) -> Arc<Self> {
        const VALID: &str = "the names are fixed";
        let counter = |name, help, label, values: &[&str]| {
            let counter = IntCounterVec::new(Opts::new(name, help), &[label]).expect(VALID);
            values.iter().for_each(|value| _ = counter.with_label_values(&[value]));
            counter
        };
        let buckets = exponential_buckets(0.1, 3.0, 11).expect(VALID);
        let counters = Arc::new(Self {
            syncs: counter(
                "nagi_syncs_total",
                "Syncs that have ended.",
                "outcome",
                &["succeeded", "failed", "timed_out", "interrupted"],
            ),
            verdicts: counter(
                "nagi_verdict_changes_total",
                "Changes of verdict.",
                "to",
                &["ready", "drifted", "error"],
            ),
            durations: Histogram::with_opts(
                HistogramOpts::new("nagi_sync_duration_seconds", "How long syncs took.").buckets(buckets),
            )
            .expect(VALID),
            lateness: Histogram::with_opts(
                HistogramOpts::new(
                    "nagi_timer_lateness_seconds",
                    "How long after their time polls and retries came due.",
                )
                .buckets(LATENESS.into()),
            )
            .expect(VALID),
            aside: Default::default(),
        });
        let lateness = counters.lateness.clone();
        _ = daemon.on_timer.set(Box::new(move |late| lateness.observe(late.as_secs_f64())));
        let counting = counters.clone();
        daemon.observe(move |_, event| match event {
            Event::SyncEnded(sync) => {
                sync.outcome
                    .iter()
                    .for_each(|outcome| counting.syncs.with_label_values(&[outcome.word().replace(' ', "_")]).inc());
                counting.durations.observe(sync.duration().unwrap_or_default().as_secs_f64());
            }
            Event::Verdict { to, .. } => counting.verdicts.with_label_values(&[to.to_string().to_lowercase()]).inc(),
            _ => {}
        });
        counters
    }
}

pub async fn scrape(State(shared): State<Shared>) -> Result<impl IntoResponse, Refusal> {
    let (counters, daemon) = (shared.metrics.clone(), shared.daemon.clone());
    let text = shared.aside(move |scene| render(scene, &daemon, &counters)).await?.map_err(Error::new)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

fn render(scene: &Scene, daemon: &Daemon, counters: &Counters) -> prometheus::Result<String> {
    let registry = Registry::new();
    registry.register(Box::new(counters.syncs.clone()))?;
    registry.register(Box::new(counters.verdicts.clone()))?;
    registry.register(Box::new(counters.durations.clone()))?;
    registry.register(Box::new(counters.lateness.clone()))?;
    let gauge = |name, help, labels: &[&str]| {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let totals = gauge("nagi_assets", "Assets in each state.", &["state"])?;
    let states = gauge("nagi_asset_state", "1 for the state that the Asset is in.", &["asset", "state"])?;
    let suspended =
        gauge("nagi_asset_suspended", "1 while a person or a guardrail has stopped its syncs.", &["asset"])?;
    let failures = gauge("nagi_asset_consecutive_failures", "Its failed syncs in a row.", &["asset"])?;
    let took = gauge("nagi_asset_last_sync_duration_seconds", "How long its last sync took.", &["asset"])?;
    let age = gauge("nagi_asset_data_age_seconds", "The age of its newest data.", &["asset"])?;
    let max_age = gauge("nagi_asset_data_max_age_seconds", "The age at which it drifts.", &["asset"])?;
    let queued = gauge("nagi_queue_depth", "Work that waits for a slot, a pool, a turn or a lock.", &["work"])?;
    let problems = gauge("nagi_problems", "Components that have given up, and 1 if the state cannot be saved.", &[])?;

    let (overview, now) = (Overview::of(scene), Timestamp::now());
    model::State::ALL.iter().for_each(|state| totals.with_label_values(&[state.to_string()]).set(0.0));
    for asset in &overview.assets {
        let (name, state) = ([&*asset.asset], asset.state.to_string());
        totals.with_label_values(&[&state]).inc();
        states.with_label_values(&[name[0], &state]).set(1.0);
        suspended.with_label_values(&name).set(u8::from(asset.suspended).into());
        failures.with_label_values(&name).set(asset.failures.into());
        asset.last_duration.iter().for_each(|length| took.with_label_values(&name).set(length.as_secs_f64()));
        if let Some(data) = &asset.data {
            age.with_label_values(&name).set(between(data.newest, now).as_secs_f64());
            max_age.with_label_values(&name).set(data.max_age_seconds);
        }
    }
    queued.with_label_values(&["evaluation"]).set(overview.queued_evaluations as f64);
    queued.with_label_values(&["sync"]).set(overview.queued_syncs as f64);
    problems.with_label_values::<&str>(&[]).set(overview.problems.len() as f64);

    // By kind, since there may be a Controller for each Asset.
    let restarts =
        IntCounterVec::new(Opts::new("nagi_restarts_total", "Restarts in the supervision tree."), &["child"])?;
    let mut pending: Vec<Outline> = daemon.outline().into_iter().collect();
    while let Some(child) = pending.pop() {
        let kind = child.id.split(':').next().unwrap_or_default();
        if !["sync", "evaluation"].contains(&kind) {
            restarts.with_label_values(&[kind]).inc_by(child.restarts.into());
        }
        pending.extend(child.children);
    }
    registry.register(Box::new(restarts))?;
    TextEncoder::new().encode_to_string(&registry.gather())
}
