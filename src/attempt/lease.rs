//! The runner's lease. A runner that hangs cannot revoke anything, so its silence must.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::{Driver, Error};

pub(super) struct Lease {
    length: Option<Duration>,
    /// `None` until it first runs.
    until: watch::Sender<Option<Instant>>,
}

impl Lease {
    pub(super) fn new(length: Option<Duration>) -> Self {
        let until = watch::Sender::new(None);
        Self { length, until }
    }

    /// Refuses a lease that nobody could renew.
    pub(super) fn suits(&self, driver: Driver) -> Result<(), Error> {
        if self.length.is_none() || matches!(driver, Driver::Runner | Driver::Check) {
            return Ok(());
        }
        let why = "lease_seconds needs a runner that sends `renew` to the stdin of `serve`, and \
                   here there is none; remove the key";
        Err(Error::new("invalid_attempt", why))
    }

    /// It reads the clock, so no call gets through while a timer is late.
    pub(super) fn holds(&self) -> bool {
        self.until
            .borrow()
            .is_none_or(|until| Instant::now() < until)
    }

    pub(super) fn renew(&self) -> Result<(), Error> {
        let none = || Error::new("bad_op", "there is no lease to renew; set lease_seconds");
        let until = Instant::now() + self.length.ok_or_else(none)?;
        self.until.send_replace(Some(until));
        Ok(())
    }

    /// Runs the lease from now, and tells `changed` each time that it ends or holds again.
    pub(super) async fn run(&self, changed: impl Fn(bool)) -> Infallible {
        if self.renew().is_err() {
            return std::future::pending().await;
        }
        let mut renewals = self.until.subscribe();
        loop {
            let until = *renewals.borrow_and_update();
            sleep_until(until.unwrap_or_else(Instant::now)).await;
            if renewals.has_changed().is_ok_and(|renewed| !renewed) {
                changed(false);
                let _ = renewals.changed().await;
                changed(true);
            }
        }
    }
}
