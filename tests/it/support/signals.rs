//! Keeps the signal state of whoever runs the tests from the programs that they start.

use nix::sys::signal::{SigSet, Signal};
use tokio::signal::unix::{SignalKind, signal};

/// Programs that this thread starts will have no signal blocked or ignored, even under `nohup` or
/// in a background job. An ignored one gets a handler that does nothing, which `exec` resets.
pub fn reset_for_children() {
    SigSet::empty().thread_set_mask().unwrap();
    // Only Linux tells, without `unsafe`, what is ignored.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let Some(mask) = status.lines().find_map(|line| line.strip_prefix("SigIgn:")) else {
        return;
    };
    let mask = u64::from_str_radix(mask.trim(), 16).unwrap();
    // Rust ignores SIGPIPE in every program, and resets it for children.
    let ignored = Signal::iterator()
        .filter(|&which| which != Signal::SIGPIPE && mask >> (which as i32 - 1) & 1 == 1);
    for which in ignored {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
            .unwrap();
        let _entered = runtime.enter();
        // Tokio never removes a handler. It refuses those for faults, which cannot be ignored.
        let _ = signal(SignalKind::from_raw(which as i32));
    }
}
