//! Finds out whether this host can capture a program's connections without a namespace.

use std::sync::OnceLock;
use std::{fs, thread};

use nix::sys::prctl;

use super::filter;
use crate::process::system::network::lookup_sockets;
use crate::process::system::support;

/// The versions of Landlock from which it has rules for TCP, and for Unix sockets with a path.
const TCP_RULES: u8 = 4;
const UNIX_RULES: u8 = 9;
const YAMA: &str = "/proc/sys/kernel/yama/ptrace_scope";

/// Why a keeper cannot divert its program's connections, if it cannot.
pub(crate) fn listener_lack() -> Option<String> {
    static LACK: OnceLock<Option<String>> = OnceLock::new();
    LACK.get_or_init(try_listener).clone()
}

fn try_listener() -> Option<String> {
    if fs::read(YAMA).is_ok_and(|scope| matches!(scope[..], [b'2' | b'3', ..])) {
        return Some("kernel.yama.ptrace_scope is above 1".into());
    }
    // Both settings bind only the thread, which ends.
    let trial = || prctl::set_no_new_privs().and_then(|()| filter::install(false).map(drop));
    let error = match thread::Builder::new().spawn(trial).map(|it| it.join()) {
        Ok(Ok(tried)) => tried.err()?.desc(),
        _ => "no thread could be started",
    };
    Some(format!(
        "there is no seccomp listener ({error}), which needs Linux 5.19 and a process that has none yet"
    ))
}

/// Why Landlock cannot limit a program's network, if it cannot.
pub(crate) fn landlock_network_lack() -> Option<String> {
    let abi = support().landlock_abi;
    if abi < TCP_RULES {
        return Some("without a namespace it needs the Landlock of Linux 6.7".into());
    }
    if let Some(socket) = lookup_sockets().first().filter(|_| abi < UNIX_RULES) {
        return Some(format!(
            "without a namespace it needs the Landlock of Linux 7.1, to close {}",
            socket.display()
        ));
    }
    listener_lack()
}
