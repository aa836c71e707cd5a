//! `secret`: keeps the values that `{ stored = "NAME" }` refers to.

use std::ffi::OsString;
use std::io::{self, BufRead, IsTerminal, Read, Write};

use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use zeroize::Zeroizing;

use crate::cli::args::StateArg;
use crate::cli::runtime::{Signals, block_on, status_of};
use crate::cli::{Failure, output};
use crate::config::is_slug;
use crate::vault::{MOST_BYTES, Store, accept_output};

/// A terminal drops the rest of a line that is this long.
const LONGEST_LINE: usize = if cfg!(target_os = "linux") {
    4095
} else {
    1023
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mcp-valet secret set github                  Type or paste the value; it is not shown
  gh auth token | mcp-valet secret set github
  mcp-valet secret list

In valet.toml, under [secrets]: github = { stored = \"github\" }")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a value from stdin, or from a prompt that does not show it. Running attempts take it up
    Set {
        #[command(flatten)]
        named: Named,
        // Taken only to refuse it, since clap's own refusal would print it.
        #[arg(hide = true)]
        value: Vec<OsString>,
    },
    /// Print the names of the stored secrets
    List(StateArg),
    /// Forget a stored secret
    Remove(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The name that `stored` refers to
    name: String,
    #[command(flatten)]
    state: StateArg,
}

impl Named {
    fn open(&self) -> Result<(&str, Store), Failure> {
        if !is_slug(&self.name) {
            return Err(Failure::usage(
                "a stored secret's name must be 1 to 64 of the characters A-Z, a-z, 0-9, _ and -",
            ));
        }
        Ok((&self.name, Store::new(&self.state.dir()?)))
    }
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    match args.action {
        Action::Set { value, .. } if !value.is_empty() => Err(Failure::usage(
            "give only the name: `ps` and the shell's history would show a value. It is read from stdin, or asked for",
        )),
        Action::Set { named, .. } => {
            let (name, store) = named.open()?;
            let bytes = match io::stdin().is_terminal() {
                true => ask(name)?,
                false => read(false)?,
            };
            let value = accept_output(&bytes)
                .map_err(|why| Failure::usage(format!("nothing was stored: the value {why}")))?;
            let stored = store.writer().and_then(|writer| writer.set(name, &value));
            stored.map_err(|error| Failure::failed(format!("nothing was stored: {error}")))?;
            output::say(&format!(
                "Stored {name}. Under [secrets], write: {name} = {{ stored = \"{name}\" }}"
            ))
        }
        Action::List(state) => {
            let names = Store::new(&state.dir()?).names().map_err(Failure::failed)?;
            names.iter().try_for_each(|name| output::say(name))
        }
        Action::Remove(named) => {
            let (name, store) = named.open()?;
            let removed = store.writer().and_then(|writer| writer.remove(name));
            match removed.map_err(Failure::failed)? {
                true => output::say(&format!("Removed {name}.")),
                false => Err(Failure::failed(
                    "no stored secret has that name; `mcp-valet secret list` shows them",
                )),
            }
        }
    }
}

fn read(one_line: bool) -> Result<Zeroizing<Vec<u8>>, Failure> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(8 << 10));
    let mut stdin = io::stdin().lock().take(MOST_BYTES as u64 + 1);
    match one_line {
        true => stdin.read_until(b'\n', &mut bytes),
        false => stdin.read_to_end(&mut bytes),
    }
    .map_err(|error| Failure::failed(format!("cannot read stdin: {error}")))?;
    Ok(bytes)
}

fn ask(name: &str) -> Result<Zeroizing<Vec<u8>>, Failure> {
    let line = block_on(async {
        let mut signals = Signals::catch()?;
        let _quiet = Quiet::begin()
            .map_err(|error| Failure::failed(format!("cannot turn off the echo: {error}")))?;
        let _ = write!(io::stderr(), "Value of {name} (not shown): ");
        tokio::select! {
            line = tokio::task::spawn_blocking(|| read(true)) => line.map_err(Failure::failed)?,
            signal = signals.next() => Err(Failure::silent(status_of(signal))),
        }
    })?;
    let is_start = line.starts_with(b"-----BEGIN") || line.trim_ascii() == b"{";
    if is_start || line.len() > LONGEST_LINE {
        return Err(Failure::usage(format!(
            "nothing was stored: the prompt takes one short line. Use: mcp-valet secret set {name} < FILE"
        )));
    }
    Ok(line)
}

/// The terminal without its echo. What is pasted after the first line never reaches the shell.
struct Quiet(Termios);

impl Quiet {
    fn begin() -> nix::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut quiet = before.clone();
        quiet.local_flags.remove(LocalFlags::ECHO);
        quiet.local_flags.insert(LocalFlags::ECHONL);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &quiet)?;
        Ok(Self(before))
    }
}

impl Drop for Quiet {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSAFLUSH, &self.0);
    }
}
