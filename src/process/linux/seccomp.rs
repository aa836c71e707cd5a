//! The seccomp filter against typing on the terminal.

use nix::errno::Errno;
use nix::libc;

/// The audit code of each calling convention that a program here could use, with its `ioctl`.
const IOCTLS: &[(u32, u32)] = if cfg!(any(target_arch = "x86_64", target_arch = "x86")) {
    &[
        (0xC000_003E, 16),
        (0xC000_003E, 0x4000_0202),
        (0x4000_0003, 54),
    ]
} else if cfg!(any(target_arch = "aarch64", target_arch = "arm")) {
    &[(0xC000_00B7, 29), (0x4000_0028, 54)]
} else {
    &[]
};

/// Refuses TIOCSTI and TIOCLINUX. With them the agent could type a command for the user's shell to
/// run once we have gone, or an answer to our next question.
pub(super) fn forbid_typing() -> nix::Result<()> {
    // Offsets in `seccomp_data`. The kernel ignores the high half of the request.
    const NUMBER: u32 = 0;
    const CONVENTION: u32 = 4;
    const REQUEST: u32 = 24;
    let op = |code: u32, k, jt, jf| libc::sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |offset| op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let equal = |value, yes, no| op(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value, yes, no);
    let answer = |action| op(libc::BPF_RET | libc::BPF_K, action, 0, 0);

    let mut filter = Vec::new();
    for &(convention, ioctl) in IOCTLS {
        filter.extend([
            load(CONVENTION),
            equal(convention, 0, 6),
            load(NUMBER),
            equal(ioctl, 0, 4),
            load(REQUEST),
            equal(libc::TIOCSTI as u32, 1, 0),
            equal(libc::TIOCLINUX as u32, 0, 1),
            answer(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        ]);
    }
    filter.push(answer(libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `program` describes `filter`, and both outlive the call.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }).map(drop)
}
