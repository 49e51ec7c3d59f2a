//! 10,000 SQL conditions on SQLite, each polled every 5 s while waves run. `NAGI_MINUTES` sets how long.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    measure::{resident_mb, setting, wait},
    projects::{self, chains},
};

const ASSETS: usize = 10_000;
const CHAIN: usize = 20;
const POLLED: (&str, &str) = (
    "type: SQL\n    interval: 5s\n    query: select count(*) = 1 from assets where name = '{{ asset.name }}'",
    "type: Command\n    args: [echo, built]",
);
const METRICS: &str = "http://127.0.0.1:18399/metrics";

/// The upper bound and the count of each bucket of the daemon's own histogram, and how many syncs it has run.
fn scrape() -> Option<(Vec<(f64, f64)>, f64)> {
    let text =
        reqwest::blocking::Client::builder().no_proxy().build().unwrap().get(METRICS).send().ok()?.text().unwrap();
    let bucket = |line: &str| {
        let (bound, count) = line.strip_prefix("nagi_timer_lateness_seconds_bucket{le=\"")?.split_once("\"} ")?;
        Some((bound.parse().unwrap(), count.parse().unwrap()))
    };
    let syncs = text.lines().find_map(|line| line.strip_prefix("nagi_syncs_total{outcome=\"succeeded\"} "))?;
    Some((text.lines().filter_map(bucket).collect(), syncs.parse().unwrap()))
}

pub fn run() {
    let project = projects::write(&chains(ASSETS, CHAIN), POLLED, true);
    let resources = project.read("resources/shared.yaml").replace("  upstreams:", "  connection: db\n  upstreams:");
    project.write("resources/shared.yaml", resources);
    project.declare("Connection", "db", json!({"type": "sqlite", "path": "db.sqlite"}));
    // Small, so that the history reaches its limit early in the run.
    project.configure(json!({"history": {"maxSize": "4MiB"}}));
    let fill = format!(
        "with n(i) as (select 0 union all select i + 1 from n limit {ASSETS}) insert into assets select 'a' || i from n"
    );
    project.sqlite("db.sqlite", &format!("create table assets (name primary key); {fill}"));
    let daemon = project.spawn("serve --listen 127.0.0.1:18399 --log-level warn");
    wait(100, || scrape().is_some());
    let (mut last, mut dice) = (scrape().unwrap().0, fastrand::Rng::with_seed(1));
    println!("minute    timers  99% within ms  over 100 ms   syncs      MB  descriptors  disk MB");
    for minute in 1..=setting("NAGI_MINUTES").unwrap_or(20) {
        let end = Instant::now() + Duration::from_secs(60);
        while Instant::now() < end {
            project.run(&format!("trigger a{} --changed", dice.usize(0..ASSETS / CHAIN) * CHAIN)).exits(0);
            sleep(Duration::from_secs(1));
        }
        let (now, syncs) = scrape().unwrap();
        let fired: Vec<(f64, f64)> = now.iter().zip(&last).map(|(now, last)| (now.0, now.1 - last.1)).collect();
        let total = fired.last().unwrap().1;
        let within = fired.iter().find(|(_, count)| *count >= 0.99 * total).unwrap().0 * 1e3;
        let late = total - fired.iter().find(|(bound, _)| *bound >= 0.1).unwrap().1;
        let descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.0.id())).unwrap().count();
        let files = walkdir::WalkDir::new(project.path(".nagi")).into_iter().flatten();
        let disk = files.filter_map(|file| file.metadata().ok()).map(|found| found.len()).sum::<u64>() as f64
            / f64::from(1 << 20);
        println!(
            "{minute:6}{total:10}{within:15}{late:13}{syncs:8}{:8.1}{descriptors:13}{disk:9.1}",
            resident_mb(&daemon)
        );
        last = now;
    }
    daemon.stop();
}
