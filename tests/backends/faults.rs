//! Three replicas under kills, freezes, outages and clean restarts, while waves run.
//! `NAGI_FAULTS` sets how many, and `NAGI_SEED` the graph and the order.

use std::{thread::sleep, time::Duration};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    chaos::{Waves, faults_and_dice},
    support::{Project, bucket::Bucket, until},
};

fn lose_no_change_and_double_no_sync(bucket: Bucket, default_faults: u64) {
    let ((faults, mut dice), mut project) = (faults_and_dice(default_faults), Project::new());
    bucket.attach(&mut project, json!({"lockTtlSeconds": 2, "cooldownInitialSecs": 1, "cooldownMaxSecs": 1}));
    // Three components, whose syncs last up to 0.9 s.
    let waves = Waves::declare(&project, (0..9_usize).map(|asset| Vec::from_iter(asset.checked_sub(3))).collect(), 100);
    let start = |number: u64| project.on(&format!("machine{number}")).serve("");
    let mut replicas: Vec<_> = (0..3).map(|number| start(faults + 1 + number)).collect();
    for fault in 1..=faults {
        (0..3).for_each(|root| waves.feed(root, fault));
        sleep(Duration::from_millis(dice.u64(0..1_500)));
        let (victim, a_while) = (dice.usize(0..3), Duration::from_millis(dice.u64(1_000..4_000)));
        match fault % 4 {
            1 => {
                drop(replicas.remove(victim));
                replicas.push(start(fault));
            }
            2 => {
                replicas[victim].signal(Signal::STOP);
                sleep(a_while);
                replicas[victim].signal(Signal::CONT);
            }
            3 => {
                bucket.link.set_up(false);
                sleep(a_while);
                bucket.link.set_up(true);
            }
            _ => {
                replicas.remove(victim).stop();
                replicas.push(start(fault));
            }
        }
        // A later change would cover up a lost one.
        until(&format!("every Asset holds the newest data after fault {fault}"), || waves.have_arrived());
    }
    assert!(!project.has("doubled"), "two syncs of one Asset ran at once");
    replicas.into_iter().for_each(|replica| replica.stop());
}

#[test]
fn on_the_gcs_mock() {
    lose_no_change_and_double_no_sync(Bucket::gcs(), 4);
}

#[test]
#[ignore = "needs the S3 server"]
fn on_s3() {
    lose_no_change_and_double_no_sync(Bucket::s3(), 16);
}
