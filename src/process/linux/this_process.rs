//! What mcp-valet, a guard or a keeper sets for itself, and learns about itself.

use std::fs;
use std::path::PathBuf;

use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Pid, getpid};

use crate::process::error::{Context, SpawnError};

pub(in crate::process) const OWN_DESCRIPTORS: &str = "/proc/self/fd";
pub(super) const KEEPER_NAME: &std::ffi::CStr = c"valet-keeper";

/// The image that is running, even if an agent or an upgrade has since replaced the file.
pub(in crate::process) fn own_binary() -> PathBuf {
    "/proc/self/exe".into()
}

/// Keeps this process's memory and environment from its own user, and out of core dumps.
pub(crate) fn protect_self() {
    // The kernel refuses only an invalid argument.
    let _ = prctl::set_dumpable(false);
}

/// Keeps a static binary to the lookups of users and hosts that are built into it. Otherwise glibc
/// loads the plugins that `nsswitch.conf` names, which can crash unless they are of its own version.
pub(crate) fn limit_name_lookups() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        let users = [c"passwd", c"group", c"initgroups"].map(|database| (database, c"files"));
        for (database, sources) in users.into_iter().chain([(c"hosts", c"files dns")]) {
            // SAFETY: it only reads the two strings, which are terminated and live forever.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}

/// Unlike [`protect_self`], this lasts through `exec`.
pub(in crate::process) fn forbid_core_dumps() -> Result<(), SpawnError> {
    // A dump that goes to a collector's socket ignores the limit; this leaves the memory out of it.
    let _ = fs::write("/proc/self/coredump_filter", "0");
    // One byte is too small for a file, and is the one limit that also stops a dump to a pipe.
    setrlimit(Resource::RLIMIT_CORE, 1, 1)
        .or_else(|_| setrlimit(Resource::RLIMIT_CORE, 0, 0))
        .context("turn core dumps off")
}

pub(in crate::process) fn become_keeper() -> Result<(), SpawnError> {
    // A name of its own also spares it when somebody kills every `mcp-valet`.
    let _ = prctl::set_name(KEEPER_NAME);
    prctl::set_child_subreaper(true).context("adopt orphans")
}

/// The children of this process. Call it on the main thread, which alone forks.
pub(in crate::process) fn children() -> Vec<Pid> {
    let pid = |text: &str| text.parse().ok().map(Pid::from_raw);
    if let Ok(list) = fs::read_to_string("/proc/thread-self/children") {
        return list.split_whitespace().filter_map(pid).collect();
    }
    // Not every kernel is built with that file.
    let parent = |child: &Pid| {
        let stat = fs::read(format!("/proc/{child}/stat")).ok()?;
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        pid(str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?)
    };
    let all = fs::read_dir("/proc").into_iter().flatten().flatten();
    all.filter_map(|entry| pid(entry.file_name().to_str()?))
        .filter(|child| parent(child) == Some(getpid()))
        .collect()
}
