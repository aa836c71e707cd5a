//! `init`: writes an attempt file from the configs of MCP clients. It runs nothing that they
//! name, copies no secret and overwrites nothing.

mod convert;
mod converter;
mod draft;
mod find;
mod reference;
mod secrets;
mod sensitive;
mod stdio;
mod value;

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::ValueHint;

use super::args::{USUAL_FILE, config_flag};
use super::{Failure, output};
use crate::text::harmless;
use draft::Draft;
use find::ClientFile;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mcp-valet init                  Use every client config of this folder and this user
  mcp-valet init .mcp.json        Use only this one
  mcp-valet init -c -             Print the result and write nothing")]
pub(super) struct Args {
    /// Configs of Claude Code, Claude Desktop, Cursor, VS Code, Codex, Gemini CLI or opencode
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// The attempt file to write, or - for stdout
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = USUAL_FILE, value_hint = ValueHint::FilePath)]
    config: PathBuf,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let target = &args.config;
    let to_stdout = target == Path::new("-");
    if target
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    {
        return Err(Failure::usage(
            "-c names the file to write, which is TOML; give a config to read without -c",
        ));
    }
    if !to_stdout && target.symlink_metadata().is_ok() {
        return Err(cannot_write(target, &io::ErrorKind::AlreadyExists.into()));
    }
    let here = std::env::current_dir()
        .map_err(|error| Failure::failed(format!("the current folder cannot be read: {error}")))?;
    let mut draft = Draft::new(
        here.join(target)
            .parent()
            .unwrap_or(&here)
            .components()
            .collect(),
    );
    let read = read_all(&args.files, &here, &mut draft)?;

    for why in &draft.left_out {
        output::warn(&harmless(&format!("left out {why}")));
    }
    let written = match (draft.servers.is_empty(), to_stdout) {
        (true, _) => Err(nothing_found(&read)),
        (false, true) => output::print(draft.text()),
        (false, false) => {
            create(target, &draft.text()).and_then(|()| output::say(&summary(&draft, target)))
        }
    };
    for (file, places) in &draft.holders {
        let places = places.join(", ");
        let text = format!(
            "{file} still holds a secret, where an agent can read it; move it out ({places})"
        );
        output::warn(&harmless(&text));
    }
    written
}

/// Returns the names of the files that were read.
fn read_all(given: &[PathBuf], here: &Path, draft: &mut Draft) -> Result<Vec<String>, Failure> {
    let found = || {
        find::usual_places()
            .into_iter()
            .filter(|path| path.is_file())
            .collect()
    };
    let paths = if given.is_empty() {
        found()
    } else {
        given.to_vec()
    };
    let (mut seen, mut read) = (HashSet::new(), Vec::new());
    for path in paths {
        if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        }
        match ClientFile::read(&path, here) {
            Ok(file) => {
                draft.add(&file);
                read.push(file.name);
            }
            Err(why) if given.is_empty() => output::warn(&harmless(&format!("skipped {why}"))),
            Err(why) => return Err(Failure::usage(harmless(&why.to_string()))),
        }
    }
    Ok(read)
}

fn create(path: &Path, text: &str) -> Result<(), Failure> {
    let mut file = fs::File::create_new(path).map_err(|error| cannot_write(path, &error))?;
    file.write_all(text.as_bytes()).map_err(|error| {
        // Half a file would stand in the way of the next try.
        let _ = fs::remove_file(path);
        cannot_write(path, &error)
    })
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    let path = path.display();
    Failure::failed(match error.kind() {
        io::ErrorKind::AlreadyExists => {
            format!(
                "{path} already exists, and init overwrites nothing; name another file with -c, or print with -c -"
            )
        }
        _ => format!("cannot write {path}: {error}"),
    })
}

fn nothing_found(read: &[String]) -> Failure {
    let what = match read {
        [] => "found no config of Claude Code, Claude Desktop, Cursor, VS Code, Codex, Gemini CLI or opencode".into(),
        files => format!("found no MCP server to carry over in {}", harmless(&files.join(", "))),
    };
    Failure::failed(format!(
        "{what}. Name a file (mcp-valet init FILE), or write valet.toml yourself:\n\
         [servers.git]\ncommand = \"uvx\"\nargs = [\"mcp-server-git\"]\nallow = [\"risk:read\"]\ndefault = \"confirm\""
    ))
}

fn summary(draft: &Draft, target: &Path) -> String {
    let mut lines = vec![format!("Wrote {}:", target.display())];
    let width = draft
        .servers
        .iter()
        .map(|server| server.slug.len())
        .max()
        .unwrap_or(0);
    lines.extend(
        draft
            .servers
            .iter()
            .map(|server| format!("  {:width$}  from {}", server.slug, harmless(&server.from))),
    );
    let variables = draft
        .secrets
        .0
        .iter()
        .filter_map(|wanted| wanted.source.variable());
    let is_unset = |name: &&str| std::env::var_os(name).is_none_or(|value| value.is_empty());
    let unset: Vec<_> = variables.filter(is_unset).collect();
    if !unset.is_empty() {
        lines.push("\nSet these secrets, or give them another source under [secrets]:".into());
        lines.extend(unset.iter().map(|name| format!("  export {name}=...")));
    }
    let flag = config_flag(target);
    lines.push(format!(
        "\nRead the file, then start its servers and see their tools: mcp-valet check{flag}"
    ));
    lines.join("\n")
}
