//! Process groups: ending one, and recognising its leader after a restart.

use std::{fs, sync::LazyLock, time::Duration};

use rustix::{
    process::{Pid, Signal, kill_process_group, test_kill_process_group},
    time::{ClockId, clock_gettime},
};
use serde::{Deserialize, Serialize};
use tokio::process::Child;

pub(super) const TIME_TO_HEED_A_SIGNAL: Duration = Duration::from_secs(3);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// Dropped before its leader has exited, it kills the whole group.
pub struct Group {
    pub leader: Child,
    pub id: u32,
}

impl Group {
    pub(super) fn led_by(leader: Child) -> Self {
        Self { id: leader.id().expect("a new child has not been waited for"), leader }
    }

    pub async fn kill(&mut self) {
        signal(self.id, Signal::KILL);
        _ = self.leader.kill().await;
    }

    /// SIGINT, then SIGTERM, then SIGKILL, for as long as any of the group is left.
    pub async fn end(&mut self, patience: Duration) {
        let ending = end_group_within(self.id, patience);
        tokio::pin!(ending);
        tokio::select! {
            () = &mut ending => drop(self.leader.kill().await),
            _ = self.leader.wait() => ending.await,
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.leader.id().is_some() {
            signal(self.id, Signal::KILL);
        }
    }
}

fn signal(group: u32, signal: Signal) {
    Pid::from_raw(group as i32).map(|group| kill_process_group(group, signal));
}

pub async fn end_group(group: u32) {
    end_group_within(group, TIME_TO_HEED_A_SIGNAL).await;
}

/// `patience` is for each signal.
async fn end_group_within(group: u32, patience: Duration) {
    let emptied = || async {
        while Pid::from_raw(group as i32).is_some_and(|group| test_kill_process_group(group).is_ok()) {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    };
    for request in [Signal::INT, Signal::TERM] {
        signal(group, request);
        if tokio::time::timeout(patience, emptied()).await.is_ok() {
            return;
        }
    }
    signal(group, Signal::KILL);
}

static BOOT: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned());

/// A clock that is never set, and that runs while the machine sleeps.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// Identifies a process even though ids are reused: a later one with its id started after the mark.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessMark {
    pub pid: u32,
    boot: String,
    made: Duration,
    deadline: Duration,
}

impl ProcessMark {
    pub fn new(pid: u32, timeout: Duration) -> Self {
        let made = uptime();
        Self { pid, boot: BOOT.clone(), made, deadline: made + timeout }
    }

    pub fn is_overdue(&self) -> bool {
        uptime() > self.deadline
    }

    pub fn is_alive(&self) -> std::io::Result<bool> {
        let stat = match fs::read(format!("/proc/{}/stat", self.pid)) {
            Ok(stat) => String::from_utf8_lossy(&stat).into_owned(),
            Err(error) if super::budget::is_exhaustion(&error) => return Err(error),
            Err(_) => return Ok(false),
        };
        // proc_pid_stat(5): after the name come the state (3) and, later, the start in ticks (22).
        let fields: Vec<&str> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
        let ticks = fields.get(19).and_then(|ticks| ticks.parse::<u64>().ok()).unwrap_or(u64::MAX);
        let started_by_then =
            u128::from(ticks) * 1_000 / u128::from(rustix::param::clock_ticks_per_second()) <= self.made.as_millis();
        Ok(self.boot == *BOOT && started_by_then && !matches!(fields.first(), Some(&"Z" | &"X")))
    }
}
