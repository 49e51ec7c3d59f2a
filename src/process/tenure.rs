//! For how long this process may run steps: until it is told to end them and, under a lease, only while that lasts.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{group::TIME_TO_HEED_A_SIGNAL, uptime};

/// Enough for the whole sequence of signals.
const LONGEST_NOTICE: Duration = Duration::from_secs(9);

pub struct Tenure {
    /// Cancelled when running steps must end.
    pub cut: CancellationToken,
    lease: Option<Mutex<Lease>>,
}

/// Times are from [`uptime`], which goes on while the process or the machine sleeps.
struct Lease {
    renewed: Duration,
    life: Duration,
    has_lapsed: bool,
}

impl Lease {
    /// Steps begin to be ended this early, so that they are gone when the lease is.
    fn lapses_at(&self) -> Duration {
        self.renewed + self.life - LONGEST_NOTICE.min(self.life / 4)
    }
}

impl Tenure {
    pub fn unlimited(abort: &CancellationToken) -> Arc<Self> {
        Arc::new(Self { cut: abort.clone(), lease: None })
    }

    /// `renewed` is when the write that got the lease was sent.
    pub fn leased(abort: &CancellationToken, renewed: Duration, life: Duration) -> Arc<Self> {
        Arc::new(Self { cut: abort.child_token(), lease: Some(Mutex::new(Lease { renewed, life, has_lapsed: false })) })
    }

    /// Looks at the clock, since a process that was frozen may get here before any timer has fired.
    pub fn has_lapsed(&self) -> bool {
        let Some(mut lease) = self.lease.as_ref().map(Mutex::lock) else { return false };
        lease.has_lapsed |= uptime() >= lease.lapses_at();
        if lease.has_lapsed {
            self.cut.cancel();
        }
        lease.has_lapsed
    }

    pub fn is_over(&self) -> bool {
        self.has_lapsed() || self.cut.is_cancelled()
    }

    /// False if it is too late. A tenure that has lapsed never comes back.
    pub fn renew(&self, renewed: Duration) -> bool {
        let is_in_time = !self.has_lapsed();
        self.lease.iter().filter(|_| is_in_time).for_each(|lease| lease.lock().renewed = renewed);
        is_in_time
    }

    /// Someone else may already hold what it held.
    pub fn revoke(&self) {
        self.lease.iter().for_each(|lease| lease.lock().life = Duration::ZERO);
        self.has_lapsed();
    }

    pub fn since_renewal(&self) -> Duration {
        self.lease.as_ref().map_or(Duration::ZERO, |lease| uptime().saturating_sub(lease.lock().renewed))
    }

    pub async fn lapsed(&self) {
        let Some(lease) = &self.lease else { return std::future::pending().await };
        while !self.has_lapsed() {
            let left = lease.lock().lapses_at().saturating_sub(uptime());
            tokio::time::sleep(left.min(Duration::from_secs(1))).await;
        }
    }

    /// How long a step gets to heed each signal.
    pub(super) fn patience(&self) -> Duration {
        let Some(lease) = self.lease.as_ref().map(Mutex::lock) else { return TIME_TO_HEED_A_SIGNAL };
        TIME_TO_HEED_A_SIGNAL.min((lease.renewed + lease.life).saturating_sub(uptime()) / 3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lapse_needs_no_timer_and_is_final() {
        let (abort, life) = (CancellationToken::new(), Duration::from_secs(4));
        let tenure = Tenure::leased(&abort, uptime() - Duration::from_millis(3_100), life);
        assert!(tenure.patience() <= Duration::from_millis(300));
        assert!(!tenure.renew(uptime()) && tenure.cut.is_cancelled() && !abort.is_cancelled());
        let tenure = Tenure::leased(&abort, uptime(), life);
        assert!(tenure.renew(uptime()) && !tenure.is_over());
        tenure.revoke();
        assert!(tenure.is_over() && tenure.patience().is_zero());
    }
}
