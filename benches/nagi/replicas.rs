//! Take-over times and requests at 10,000 Assets, on the tests' mock of GCS, which counts them.

use std::{thread::sleep, time::Duration};

use serde_json::json;

use crate::{
    measure::{seconds, setting, wait},
    projects::{self, AT_ONCE, BUILT, built, chains},
    support::{Project, bucket::Bucket},
};

const ASSETS: usize = 10_000;
const IDLE_FOR: Duration = Duration::from_secs(120);

/// What the last line of its log about that says.
fn held(machine: &Project, number: usize) -> usize {
    let log = machine.read(&format!("{number}.log"));
    log.rsplit_once("this replica holds ").map_or(0, |(_, rest)| rest.split(' ').next().unwrap().parse().unwrap())
}

pub fn run() {
    let (mut project, bucket) = (projects::write(&chains(ASSETS, 100), BUILT, false), Bucket::gcs());
    let lease = setting("NAGI_LEASE").unwrap_or(60_u64);
    bucket.attach(
        &mut project,
        json!({"lockTtlSeconds": lease, "maxSyncConcurrency": AT_ONCE, "maxEvaluateConcurrency": AT_ONCE}),
    );
    let requests = || bucket.mock.lock().map(|mock| [mock.reads as f64, mock.writes as f64]).unwrap();
    let report = |what: &str, before: [f64; 2], each: f64| {
        let [reads, writes] = [0, 1].map(|kind| (requests()[kind] - before[kind]) / each);
        println!("{what:50}{reads:10.2} reads{writes:10.2} writes");
    };
    let start = |number: usize| {
        let log = std::fs::File::create(project.path(&format!("{number}.log"))).unwrap();
        crate::support::Daemon(project.on(&number.to_string()).command("serve").stderr(log).spawn().unwrap())
    };
    let settle = || {
        wait(0, || {
            let before = requests()[1];
            sleep(Duration::from_secs(3));
            requests()[1] - before <= 3.0
        });
    };
    let idle = |what: &str| {
        let before = requests();
        sleep(IDLE_FOR);
        report(what, before, IDLE_FOR.as_secs_f64() / 3_600.0);
    };

    let (before, _first) = (requests(), start(0));
    let converge = seconds(|| wait(250, || built(&project) == ASSETS));
    settle();
    report("A sync, of 10,000 in 100 chains, 1 replica", before, ASSETS as f64);
    println!("{:50}{converge:10.2} s", "All of those");
    idle("An idle hour, 1 replica");

    let (second, third) = (start(1), start(2));
    let shared = seconds(|| wait(50, || (0..3).all(|number| (3_300..=3_400).contains(&held(&project, number)))));
    println!("{:50}{shared:10.2} s", "From the start of 2 more to even shares");
    settle();
    idle("An idle hour, 3 replicas together");
    let before = requests();
    project.on("laptop").run("trigger a0 --changed").exits(0);
    wait(250, || {
        project.read("0.log").matches("a99: sync").count()
            + [1, 2].map(|it| project.read(&format!("{it}.log")).matches("a99: sync").count()).iter().sum::<usize>()
            == 4
    });
    settle();
    report("A sync, of 99 in a row, 3 replicas", before, 99.0);
    println!(
        "{:50}{:10.2} s",
        "status from another machine",
        seconds(|| drop(project.on("laptop").run("status").exits(0)))
    );

    let hand_over = seconds(|| {
        third.stop();
        wait(20, || held(&project, 0) + held(&project, 1) == ASSETS);
    });
    println!("{:50}{hand_over:10.2} s", "Take-over after SIGTERM");
    drop(second);
    let take_over = seconds(|| wait(100, || held(&project, 0) == ASSETS));
    println!("{:50}{take_over:10.2} s", format!("Take-over after SIGKILL, with a lease of {lease} s"));
}
