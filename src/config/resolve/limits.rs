//! The `limits` table, and the range of each key.

use super::values::MAX_SECONDS;
use crate::config::file::LimitKeys;
use crate::config::syntax::{Key, Problem};
use crate::config::{Limits, MAX_ATTEMPT_FILE_BYTES};

pub(super) fn resolve(given: &LimitKeys) -> Result<Limits, Problem> {
    const GIB: u64 = 1 << 30;
    const COUNT: u64 = 1_000_000;
    let key = Key::top("limits");
    let mut limits = Limits::default();
    macro_rules! take {
        ($($name:ident: $least:expr, $most:expr;)*) => {$(
            if let Some(value) = given.$name {
                let allowed = ($least..=$most).contains(&value).then_some(value);
                limits.$name = allowed.and_then(|value| value.try_into().ok()).ok_or_else(|| {
                    key.child(stringify!($name)).problem(format!("expected {} to {}", $least, $most))
                })?;
            }
        )*};
    }
    take! {
        request_bytes: 1, 2 * GIB;
        reply_bytes: 1, 2 * GIB;
        nesting: 1, COUNT;
        header_bytes: 1, GIB;
        connections: 1, COUNT;
        calls_in_flight: 1, COUNT;
        sessions: 1, COUNT;
        buffered_bytes: 1, 1024 * GIB;
        slow_sender_seconds: 1, MAX_SECONDS;
        call_max_seconds: 1, MAX_SECONDS;
        restarts: 0, COUNT;
        attempt_file_bytes: 1, MAX_ATTEMPT_FILE_BYTES as u64;
        audit_bytes: 1, 1024 * GIB;
    }
    for (name, value) in [
        ("request_bytes", given.request_bytes),
        ("reply_bytes", given.reply_bytes),
    ] {
        if value.is_some_and(|value| value > limits.buffered_bytes as u64) {
            let most = limits.buffered_bytes;
            return key.child(name).refuse(format!(
                "this is above `buffered_bytes` ({most}); raise that too"
            ));
        }
    }
    Ok(limits)
}
