//! The limit on open files. Its usual soft value, 1,024, is too low for many servers or clients.

use std::sync::OnceLock;

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, rlim_t, setrlimit};

/// Soft and hard.
pub(super) type Limit = (rlim_t, rlim_t);

/// macOS refuses a soft limit of "unlimited", and always takes this one.
const OPEN_MAX: rlim_t = 10_240;

static INHERITED: OnceLock<Limit> = OnceLock::new();

/// Raises our soft limit to the hard one.
pub(crate) fn raise_descriptor_limit() {
    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) {
        INHERITED.get_or_init(|| (soft, hard));
        let _ = setrlimit(RLIMIT_NOFILE, hard, hard)
            .or_else(|_| setrlimit(RLIMIT_NOFILE, soft.max(OPEN_MAX), hard));
    }
}

/// The limit before we raised it. Programs get it back, since `select` breaks above 1,024.
pub(super) fn inherited() -> Option<Limit> {
    INHERITED.get().copied()
}
