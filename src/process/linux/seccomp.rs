//! Seccomp filters, as lists of rules, and the one against typing on the terminal.

use nix::errno::Errno;
use nix::libc::{self, c_long, c_ulong};

/// A 32-bit word of `seccomp_data`, by its offset.
#[derive(Clone, Copy)]
pub(super) struct Word(u32);

pub(super) const NUMBER: Word = Word(0);
pub(super) const CONVENTION: Word = Word(4);

/// The low half of an argument, which is all that the kernel reads of an `int`.
pub(super) const fn argument(index: u32) -> Word {
    Word(16 + 8 * index)
}

#[derive(Clone, Copy)]
pub(super) enum Test {
    Is(Word, u32),
    IsNot(Word, u32),
    HasBit(Word, u32),
}

/// The first rule whose tests all hold decides. Any other system call is allowed.
#[derive(Default)]
pub(super) struct Filter(Vec<libc::sock_filter>);

pub(super) const fn refuse(errno: Errno) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

pub(super) fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> libc::sock_filter {
    let code = code as u16;
    libc::sock_filter { code, jt, jf, k }
}

impl Filter {
    pub(super) fn rule(&mut self, tests: &[Test], action: u32) {
        for (index, test) in tests.iter().enumerate() {
            let to_next_rule = (2 * (tests.len() - index) - 1) as u8;
            let (Word(offset), jump, value, if_true, if_false) = match *test {
                Test::Is(word, value) => (word, libc::BPF_JEQ, value, 0, to_next_rule),
                Test::IsNot(word, value) => (word, libc::BPF_JEQ, value, to_next_rule, 0),
                Test::HasBit(word, bit) => (word, libc::BPF_JSET, bit, 0, to_next_rule),
            };
            self.0.extend([
                instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0),
                instruction(libc::BPF_JMP | jump | libc::BPF_K, value, if_true, if_false),
            ]);
        }
        let answer = instruction(libc::BPF_RET | libc::BPF_K, action, 0, 0);
        self.0.push(answer);
    }

    /// Binds this thread and all that it starts. Returns what `seccomp` does.
    pub(super) fn install(mut self, flags: c_ulong) -> nix::Result<c_long> {
        self.rule(&[], libc::SECCOMP_RET_ALLOW);
        let program = libc::sock_fprog {
            len: self.0.len() as u16,
            filter: self.0.as_mut_ptr(),
        };
        let operation = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: `program` describes the instructions, and both outlive the call.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program)
        })
    }
}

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
    let mut filter = Filter::default();
    for &(convention, ioctl) in IOCTLS {
        for request in [libc::TIOCSTI, libc::TIOCLINUX] {
            let tests = [
                Test::Is(CONVENTION, convention),
                Test::Is(NUMBER, ioctl),
                Test::Is(argument(1), request as u32),
            ];
            filter.rule(&tests, refuse(Errno::EPERM));
        }
    }
    filter.install(0).map(drop)
}
