//! `init`: writes an attempt file from the configs of MCP clients. It runs nothing that they
//! name, writes no secret into that file, and changes no other unless it is asked to.

use std::collections::HashSet;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::ValueHint;

use crate::agents::usual_places;
use crate::cli::args::{self, StateArg, USUAL_FILE, config_flag, state_flag};
use crate::cli::output::terminal::Terminal;
use crate::cli::runtime::block_on;
use crate::cli::{Failure, changes, output};
use crate::config::Config;
use crate::files::Replacement;
use crate::import::draft::{Draft, Holder};
use crate::import::existing::Existing;
use crate::import::find::ClientFile;
use crate::import::logins::{self, Found};
use crate::import::{gained, moved, moving, redirect, undo};
use crate::text::{encode_like, harmless};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mcp-valet init                  Use every client config of this folder and this user
  mcp-valet init .mcp.json        Use only this one
  mcp-valet init --move-secrets   Also take the tokens out of those configs
  mcp-valet init --add            Append the servers that valet.toml lacks
  mcp-valet init --undo           Put the tokens back into those configs
  mcp-valet init -c -             Print the result and write nothing")]
pub(in crate::cli) struct Args {
    /// Configs of Claude Code, Claude Desktop, Cursor, VS Code, Codex, Gemini CLI or opencode
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// The attempt file to write, or - for stdout [default: valet.toml]
    #[arg(short = 'c', long = "config", value_name = "FILE", value_hint = ValueHint::FilePath)]
    config: Option<PathBuf>,
    /// Store each literal secret, and take it out of the client's config
    #[arg(long)]
    move_secrets: bool,
    /// Append the servers that the attempt file lacks
    #[arg(long)]
    add: bool,
    /// Put the stored secrets back into the clients' configs; they stay stored too
    #[arg(long, conflicts_with_all = ["config", "move_secrets", "add"])]
    undo: bool,
    #[command(flatten)]
    state: StateArg,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    let here = std::env::current_dir()
        .map_err(|error| Failure::failed(format!("the current folder cannot be read: {error}")))?;
    match args.undo {
        true => put_back(&args, &here),
        false => write(&args, &here),
    }
}

fn put_back(args: &Args, here: &Path) -> Result<(), Failure> {
    let state_dir = args.state.dir()?;
    let configs = moved::configs(&state_dir).into_iter();
    let own = configs.filter(|path| path.starts_with(here)).collect();
    let mut files = read_all(&args.files, own, here)?;
    let mut changed = false;
    let all_done = for_each(&mut files, "put back the secrets of", |file| {
        let names = undo::undo(file, &state_dir)?.join(", ");
        changed |= !names.is_empty();
        Ok((!names.is_empty()).then(|| format!("Put back into {}: {names}", file.name)))
    });
    if changed {
        output::say(
            "They are still stored too. An agent can read them in any of these files that it sees.",
        )?;
    } else if all_done {
        output::say("No config of this folder or this user has a secret that was moved.")?;
    }
    let mut others = moved::configs(&state_dir);
    others.retain(|path| files.iter().all(|file| file.path != *path));
    others.retain(|path| ClientFile::read(path, here).is_ok_and(|file| undo::is_redirected(&file)));
    let others = Vec::from_iter(
        others
            .iter()
            .map(|path| harmless(&path.to_string_lossy()).into_owned()),
    );
    if let Some(others) = some(&others) {
        output::say(&format!(
            "These are left as they are; name one to restore it too: {others}"
        ))?;
    }
    all_done.then_some(()).ok_or(Failure::silent(1))
}

fn write(args: &Args, here: &Path) -> Result<(), Failure> {
    let found = || args.add.then(|| args::search().0);
    let target = &args
        .config
        .clone()
        .or_else(found)
        .unwrap_or(USUAL_FILE.into());
    let to_stdout = target == Path::new("-");
    if target
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    {
        return Err(Failure::usage(
            "-c names the file to write, which is TOML; give a config to read without -c",
        ));
    }
    if to_stdout && (args.move_secrets || args.add) {
        return Err(Failure::usage(
            "-c - changes no file, so it goes with neither --move-secrets nor --add",
        ));
    }
    let exists = !to_stdout && target.symlink_metadata().is_ok();
    let read = || Existing::read(target).map_err(Failure::usage);
    let mut existing = (exists && args.add).then(read).transpose()?;
    let mut files = read_all(&args.files, Vec::new(), here)?;
    if let Ok(state_dir) = args.state.dir() {
        for file in &mut files {
            moved::recall(file, &state_dir).map_err(Failure::failed)?;
        }
    }
    let path = here.join(target);
    let base: PathBuf = path.parent().unwrap_or(here).components().collect();
    let with_logins = |text: String| match args.files.is_empty() {
        true => logins::append(text, here, &base),
        false => (text, Vec::new()),
    };
    let draft_of = |files: &[ClientFile], existing: Option<&Existing>| {
        let mut draft = Draft::new(
            base.clone(),
            existing.map(Existing::secrets).unwrap_or_default(),
        );
        draft.state_dir = args.state.dir().ok();
        files.iter().for_each(|file| draft.add(file));
        draft
    };
    let mut draft = draft_of(&files, existing.as_ref());
    let (fresh, found) = with_logins(draft.text());
    // A file that is just what we would write is from a run that may have been cut short.
    let is_rerun = exists && !args.add;
    if is_rerun {
        if !target.is_file() || !fs::read(target).is_ok_and(|bytes| bytes == fresh.as_bytes()) {
            return Err(cannot_write(target, &io::ErrorKind::AlreadyExists.into()));
        }
        existing = Some(read()?);
        draft = draft_of(&files, existing.as_ref());
    }
    let is_empty = draft.servers.is_empty() && found.is_empty();
    if is_empty && args.move_secrets && !draft.holders.is_empty() {
        // Only other projects' servers, or disabled ones, have secrets.
        let state_dir = args.state.dir()?;
        let no_servers = Config::parse("", b"", None).map_err(Failure::failed)?;
        let all_moved =
            move_all(&mut files, &state_dir) & redirect_all(&mut files, &no_servers, &state_dir);
        warn(&draft_of(&files, None), None);
        output::say("No server is for this project, so no attempt file was written.")?;
        return all_moved.then_some(()).ok_or(Failure::silent(1));
    }
    if is_empty || to_stdout {
        warn(&draft, Some("--move-secrets"));
        return match is_empty {
            true => Err(nothing_found(&files)),
            false => output::print(fresh),
        };
    }

    let moves = args.move_secrets || offer(&draft)?;
    let replacement =
        begin(target, existing.as_ref()).map_err(|error| cannot_write(target, &error))?;
    let mut all_moved = true;
    if moves {
        all_moved = move_all(&mut files, &args.state.dir()?);
        draft = draft_of(&files, existing.as_ref());
    }
    let (text, found) = with_logins(match &existing {
        Some(existing) => existing.extend(&mut draft),
        None => draft.text(),
    });
    let bytes = match &existing {
        Some(existing) => encode_like(&existing.bytes, &text),
        None => text.into_bytes(),
    };
    let config = Config::parse(
        &target.display().to_string(),
        &bytes,
        std::path::absolute(target).ok(),
    );
    let config = config.map_err(|why| {
        Failure::failed(format!("nothing was written, since the result would be wrong: {why}\n`mcp-valet init -c -` prints the servers, to add by hand"))
    })?;
    let is_changed = existing
        .as_ref()
        .is_none_or(|existing| existing.bytes != bytes);
    if is_changed {
        replacement
            .finish(&bytes)
            .map_err(|error| cannot_write(target, &error))?;
    }
    if let Ok(state_dir) = args.state.dir() {
        let before = existing.as_ref().filter(|_| !is_rerun);
        changes::remember(&config, before.map(|it| &it.config), &state_dir);
        gained::note(&config, &files, &state_dir);
        all_moved &= redirect_all(&mut files, &config, &state_dir);
    }
    let name = target.display();
    let head = match (&existing, draft.servers.is_empty() && found.is_empty()) {
        (None, _) => format!("Wrote {name}:"),
        (_, false) => format!("Added to {name}:"),
        _ if is_changed => format!("{name} now refers to the stored secrets."),
        _ => format!("{name} has all the servers already."),
    };
    let flags = config_flag(target)
        + &args
            .state
            .dir()
            .map(|dir| state_flag(&dir))
            .unwrap_or_default();
    let said = output::say(&summary(head, &draft, &found, &flags));
    let to_move = format!("--add --move-secrets{flags}");
    warn(&draft, Some(&*to_move).filter(|_| !moves || !all_moved));
    said.and(if all_moved {
        Ok(())
    } else {
        Err(Failure::silent(1))
    })
}

fn begin<'a>(target: &Path, existing: Option<&'a Existing>) -> io::Result<Replacement<'a>> {
    if let Some(existing) = existing {
        return Replacement::of(target, &existing.bytes);
    }
    if args::user_file() == std::path::absolute(target).ok() {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
    }
    Replacement::of_nothing(target)
}

/// On a terminal, asks whether to move the secrets.
fn offer(draft: &Draft) -> Result<bool, Failure> {
    let is_wanted = !draft.holders.is_empty() && io::stdin().is_terminal();
    let Some(terminal) = Terminal::open().filter(|_| is_wanted) else {
        return Ok(false);
    };
    let lines = draft
        .holders
        .iter()
        .map(|Holder { file, places, .. }| harmless(&format!("{file} ({places})")).into_owned());
    let question = format!(
        "These files hold secrets that an agent could read:\n{}\nThe clients will then start those servers through mcp-valet, and `mcp-valet init --undo` reverses that.\nMove the secrets into mcp-valet's store?",
        lines.collect::<Vec<_>>().join("\n")
    );
    block_on(async { Ok(terminal.confirm(&question).await) })
}

fn move_all(files: &mut [ClientFile], state_dir: &Path) -> bool {
    for_each(files, "move the secrets of", |file| {
        let names = moving::move_secrets(file, state_dir)?;
        let flag = state_flag(state_dir);
        Ok(some(&names).map(|names| {
            format!(
                "Moved out of {}, and stored: {names}\n  To undo: mcp-valet init --undo{flag}",
                file.name
            )
        }))
    })
}

fn redirect_all(files: &mut [ClientFile], config: &Config, state_dir: &Path) -> bool {
    for_each(files, "redirect the servers of", |file| {
        let names = redirect::redirect(file, config, state_dir)?;
        Ok(some(&names)
            .map(|names| format!("{} now starts these through mcp-valet: {names}", file.name)))
    })
}

/// The first few, if there are any.
fn some(names: &[String]) -> Option<String> {
    let (shown, rest) = names.split_at(names.len().min(20));
    match rest.len() {
        0 => (!shown.is_empty()).then(|| shown.join(", ")),
        more => Some(format!("{} and {more} more", shown.join(", "))),
    }
}

/// Prints what `edit` did to each file. False if one of them had to stay as it was.
fn for_each(
    files: &mut [ClientFile],
    verb: &str,
    mut edit: impl FnMut(&mut ClientFile) -> Result<Option<String>, String>,
) -> bool {
    let mut all_done = true;
    for file in files {
        match edit(file) {
            // A reader that has left must not stop the work half-way.
            Ok(done) => drop(done.map(|text| output::say(&text))),
            Err(why) => {
                output::error(&format!(
                    "cannot {verb} {}, which is unchanged: {why}",
                    harmless(&file.name)
                ));
                all_done = false;
            }
        }
    }
    all_done
}

/// `to_move` has the flags that would move the secrets, unless that has just been done.
fn warn(draft: &Draft, to_move: Option<&str>) {
    let fix = match to_move {
        Some(flags) => format!("move it out, as `mcp-valet init {flags}` does"),
        None => "its entry would not work through mcp-valet, so take it out by hand".into(),
    };
    let left_out = draft.left_out.iter().map(|why| format!("left out {why}"));
    let exposed = draft.servers.iter().filter(|server| server.found.runs_project).map(|server| {
        format!("{} gives its secrets to code in this project, which is exposed if the agent can change it; `mcp-valet check` says what is protected", server.slug)
    });
    let holders = draft.holders.iter().map(|holder| {
        let exposed = match holder.is_exposed {
            true => ", and the agent may see it, since git or a CLI needs the file",
            false => "",
        };
        format!(
            "{} still holds a secret ({}){exposed}; {fix}",
            holder.file, holder.places
        )
    });
    left_out
        .chain(exposed)
        .chain(draft.unbound())
        .chain(holders)
        .for_each(|text| output::warn(&harmless(&text)));
}

/// The files that were given, or else those in the usual places and `others`.
fn read_all(
    given: &[PathBuf],
    others: Vec<PathBuf>,
    here: &Path,
) -> Result<Vec<ClientFile>, Failure> {
    let mut paths = given.to_vec();
    if given.is_empty() {
        paths.extend(
            usual_places()
                .into_iter()
                .filter(|path| path.is_file())
                .chain(others),
        );
    }
    let (mut seen, mut read) = (HashSet::new(), Vec::new());
    for path in paths {
        if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        }
        match ClientFile::read(&path, here) {
            Ok(file) => read.push(file),
            Err(why) if given.is_empty() => output::warn(&harmless(&format!("skipped {why}"))),
            Err(why) => return Err(Failure::usage(harmless(&why.to_string()))),
        }
    }
    Ok(read)
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    let path = path.display();
    Failure::failed(match error.kind() {
        io::ErrorKind::AlreadyExists => {
            format!(
                "{path} already exists, and init overwrites nothing; append to it with --add, name another file with -c, or print with -c -"
            )
        }
        _ => format!("cannot write {path}: {error}"),
    })
}

fn nothing_found(read: &[ClientFile]) -> Failure {
    let names: Vec<_> = read.iter().map(|file| file.name.as_str()).collect();
    let what = match &names[..] {
        [] => "found no config of Claude Code, Claude Desktop, Cursor, VS Code, Codex, Gemini CLI or opencode".into(),
        files => format!("found no MCP server to carry over in {}", harmless(&files.join(", "))),
    };
    Failure::failed(format!(
        "{what}. Name a file (mcp-valet init FILE), or write valet.toml yourself:\n\
         [servers.git]\ncommand = \"uvx\"\nargs = [\"mcp-server-git\"]\nallow = [\"risk:read\"]\ndefault = \"confirm\""
    ))
}

fn summary(head: String, draft: &Draft, found: &[Found], flags: &str) -> String {
    let mut lines = vec![head];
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
    lines.extend(logins::summary(found));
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
    lines.push(format!(
        "\nRead the file, then start its servers and see their tools: mcp-valet check{flags}"
    ));
    lines.join("\n")
}
