//! `/metrics`. Counters follow the events, and gauges are read from the machines at each scrape.

use std::sync::Arc;

use axum::{extract::State, http::header, response::IntoResponse};
use jiff::Timestamp;
use prometheus::{
    Histogram, HistogramOpts, IntCounterVec, Opts, TextEncoder,
    core::Collector,
    exponential_buckets,
    proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

use super::{Shared, api::Refusal};
use crate::{
    app::{
        Error, Scene,
        status::{Glance, Overview},
    },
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

/// A `GaugeVec` would hash, lock and sort each Asset's sample, which takes several times as long.
fn gauge<'a, const N: usize>(
    name: &str,
    help: &str,
    labels: [&str; N],
    samples: impl IntoIterator<Item = ([&'a str; N], f64)>,
) -> MetricFamily {
    let label = |(name, value): (&str, &str)| {
        let mut label = LabelPair::default();
        label.set_name(name.to_owned());
        label.set_value(value.to_owned());
        label
    };
    let metric = |(values, number): ([&str; N], f64)| {
        let mut gauge = Gauge::default();
        gauge.set_value(number);
        let mut metric = Metric::from_gauge(gauge);
        metric.set_label(labels.into_iter().zip(values).map(label).collect());
        metric
    };
    let mut family = MetricFamily::default();
    family.set_name(name.to_owned());
    family.set_help(help.to_owned());
    family.set_field_type(MetricType::GAUGE);
    family.set_metric(samples.into_iter().map(metric).collect());
    family
}

fn render(scene: &Scene, daemon: &Daemon, counters: &Counters) -> prometheus::Result<String> {
    let (Overview { assets, queued_evaluations, queued_syncs, problems }, now) =
        (Overview::of(scene), Timestamp::now());
    let mut text = String::new();
    let mut write = |family: MetricFamily| match family.get_metric() {
        [] => Ok(()),
        _ => TextEncoder::new().encode_utf8(&[family], &mut text),
    };
    let words = model::State::ALL.map(|state| state.to_string());
    let word = |state: model::State| &*words[state as usize];
    let total = |state| ([word(state)], assets.iter().filter(|it| it.state == state).count() as f64);
    write(gauge("nagi_assets", "Assets in each state.", ["state"], model::State::ALL.map(total)))?;
    let states = assets.iter().map(|it| ([&*it.asset, word(it.state)], 1.0));
    write(gauge("nagi_asset_state", "1 for the state that the Asset is in.", ["asset", "state"], states))?;
    let mut of_each = |name, help, figure: &dyn Fn(&Glance) -> Option<f64>| {
        write(gauge(name, help, ["asset"], assets.iter().filter_map(|it| Some(([&*it.asset], figure(it)?)))))
    };
    of_each("nagi_asset_suspended", "1 while a person or a guardrail has stopped its syncs.", &|it| {
        Some(it.suspended.into())
    })?;
    of_each("nagi_asset_consecutive_failures", "Its failed syncs in a row.", &|it| Some(it.failures.into()))?;
    of_each("nagi_asset_last_sync_duration_seconds", "How long its last sync took.", &|it| {
        Some(it.last_duration?.as_secs_f64())
    })?;
    of_each("nagi_asset_data_age_seconds", "The age of its newest data.", &|it| {
        Some(between(it.data.as_ref()?.newest, now).as_secs_f64())
    })?;
    of_each("nagi_asset_data_max_age_seconds", "The age at which it drifts.", &|it| {
        Some(it.data.as_ref()?.max_age_seconds)
    })?;
    let queued = [(["evaluation"], queued_evaluations as f64), (["sync"], queued_syncs as f64)];
    write(gauge("nagi_queue_depth", "Work that waits for a slot, a pool, a turn or a lock.", ["work"], queued))?;
    let problems = [([], problems.len() as f64)];
    write(gauge("nagi_problems", "Components that have given up, and 1 if the state cannot be saved.", [], problems))?;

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
    let Counters { syncs, verdicts, durations, lateness, .. } = counters;
    let kept: [&dyn Collector; _] = [syncs, verdicts, durations, lateness, &restarts];
    kept.into_iter().flat_map(Collector::collect).try_for_each(write)?;
    Ok(text)
}
