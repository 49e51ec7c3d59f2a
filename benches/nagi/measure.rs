//! Time and memory, from outside the process.

use std::{
    fs,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use wait4::Wait4;

use crate::support::Daemon;

pub fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok().map(|text| text.parse().ok().unwrap_or_else(|| panic!("{name} cannot be `{text}`")))
}

/// Seconds, and the peak of resident memory in MB.
pub fn command(mut command: Command) -> (f64, f64) {
    let began = Instant::now();
    let used = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap().wait4().unwrap();
    assert!(used.status.success(), "{command:?}: {}", used.status);
    (began.elapsed().as_secs_f64(), used.rusage.maxrss as f64 / f64::from(1 << 20))
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Unlike a test, it has no limit on its patience.
pub fn wait(every_millis: u64, mut holds: impl FnMut() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(every_millis));
    }
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn resident_mb(daemon: &Daemon) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.0.id())).unwrap();
    status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1_024.0
}

/// Until it has used next to no CPU for half a second.
pub fn until_idle(daemon: &Daemon) {
    let ticks = || -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.0.id())).unwrap();
        stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2).map(|it| it.parse::<u64>().unwrap()).sum()
    };
    wait(0, || {
        let before = ticks();
        sleep(Duration::from_millis(500));
        ticks() - before < 2
    });
}
