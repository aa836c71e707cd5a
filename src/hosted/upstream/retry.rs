//! When a request that has not run is tried again.

use crate::hosted::failure::{Cause, Failure, Fate};

/// How often a request follows its server to a new connection.
const MOVES: u32 = 3;

/// Calls `attempt` anew for each try, since a permit holds for one sending only. `failure` finds
/// the upstream's failure in an error.
pub(crate) async fn retry<T, E, F: Future<Output = Result<T, E>>>(
    attempt: impl Fn() -> F,
    failure: fn(&E) -> Option<&Failure>,
) -> Result<T, E> {
    let (mut moves, mut resent) = (0, false);
    loop {
        let result = attempt().await;
        match result.as_ref().err().and_then(failure) {
            // Each of these follows an act of the owner's, so they need no bound.
            Some(Failure {
                cause: Cause::Outdated,
                ..
            }) => {}
            // Only here has the server seen the request. If a new session turns it away as well,
            // sessions are not the trouble.
            Some(Failure {
                cause: Cause::Expired,
                ..
            }) => {
                if std::mem::replace(&mut resent, true) {
                    return result;
                }
            }
            Some(Failure {
                fate: Fate::Retry, ..
            }) if moves < MOVES => moves += 1,
            _ => return result,
        }
    }
}
