//! What signals do to mcp-valet itself.

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// Unblocks what our parent left blocked, and makes a write past `ulimit -f` fail with EFBIG where
/// SIGXFSZ would kill us. Call it before any thread starts.
pub(crate) fn prepare_signals() {
    extern "C" fn do_nothing(_: libc::c_int) {}
    if !is_ignored(Signal::SIGXFSZ) {
        // `exec` resets a handler to the default, whereas children would inherit SIG_IGN.
        let handler = SigHandler::Handler(do_nothing);
        let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
        // SAFETY: the handler does nothing.
        let _ = unsafe { sigaction(Signal::SIGXFSZ, &action) };
    }
    let _ = SigSet::empty().thread_set_mask();
}

/// Whether this process ignores the signal, as it does under `nohup`.
pub(crate) fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with a null action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
