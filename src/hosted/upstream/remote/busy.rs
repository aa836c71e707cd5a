//! Waiting for a server that says "not now".

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::net::{self, Response};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// How often a server is asked again that does not say when to.
const GUESSES: u32 = 3;

/// The tries of one message that does no harm if it arrives twice.
pub(super) struct Backoff {
    began: Instant,
    limit: Duration,
    tries: u32,
}

impl Backoff {
    pub(super) fn new(limit: Duration) -> Self {
        Self {
            began: Instant::now(),
            limit,
            tries: 0,
        }
    }

    /// The pause before the next try, if there is to be one. A pause that would outlast the limit
    /// is not begun, so that the error is the server's and not a time-out.
    pub(super) fn pause_after(&mut self, response: &Response) -> Option<Duration> {
        if !matches!(response.status().as_u16(), 429 | 503) {
            return None;
        }
        let guess = FIRST_PAUSE * 2_u32.pow(self.tries.min(GUESSES - 1));
        let pause = match net::retry_after(response.headers()) {
            Some(asked) => asked.max(guess),
            None if self.tries < GUESSES => guess,
            None => return None,
        };
        self.tries += 1;
        (pause < self.limit.saturating_sub(self.began.elapsed())).then_some(pause)
    }

    pub(super) async fn waits_after(&mut self, response: &Response) -> bool {
        let Some(pause) = self.pause_after(response) else {
            return false;
        };
        sleep(pause).await;
        true
    }
}
