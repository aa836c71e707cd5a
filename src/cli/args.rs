//! Arguments that several commands share.

use std::env;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::path::{self, Path, PathBuf};

use clap::{Args, ValueHint};
use nix::unistd::dup2_stdin;
use zeroize::Zeroizing;

use super::{Failure, output};
pub(super) use crate::config::flags::state_flag;
use crate::config::flags::{STATE_VARIABLE, default_state_dir, flag, own_folder};
use crate::config::{Agent, Config, MAX_ATTEMPT_FILE_BYTES, Transport};
use crate::isolation::repository::Repository;
use crate::process::wildcard;

pub(super) const USUAL_FILE: &str = "valet.toml";

#[derive(Args)]
pub(super) struct ConfigArg {
    /// The attempt file (.toml or .json), or - for one line of JSON on stdin [default: valet.toml
    /// here, above in this repository, or in $XDG_CONFIG_HOME/mcp-valet]
    #[arg(short = 'c', long = "config", value_name = "FILE", value_hint = ValueHint::FilePath)]
    path: Option<PathBuf>,
    /// Narrow the grants to one of the attempt file's profiles
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
}

impl ConfigArg {
    pub(super) fn load(&self) -> Result<Config, Failure> {
        self.load_from(|| Ok(io::stdin().lock()))
    }

    /// Like [`load`](Self::load), but leaves all after the first line of stdin for the agent.
    pub(super) fn load_sparing_stdin(&self) -> Result<Config, Failure> {
        let stdin = || io::stdin().as_fd().try_clone_to_owned().map(File::from);
        let config = self.load_from(|| Ok(BufReader::with_capacity(1, stdin()?)))?;
        // In a file, the agent could seek back to the values.
        let from_stdin = config.origin.path.is_none() && config.origin.holds_values;
        if from_stdin
            && stdin()
                .and_then(|stdin| stdin.metadata())
                .is_ok_and(|stdin| stdin.is_file())
        {
            File::open("/dev/null")
                .and_then(|null| Ok(dup2_stdin(null)?))
                .map_err(|error| Failure::failed(format!("cannot close stdin: {error}")))?;
        }
        Ok(config)
    }

    fn load_from<R: BufRead>(
        &self,
        stdin: impl FnOnce() -> io::Result<R>,
    ) -> Result<Config, Failure> {
        let config = if self.path.as_deref() == Some("-".as_ref()) {
            let mut line = Zeroizing::new(Vec::with_capacity(16 << 10));
            stdin()
                .and_then(|stdin| {
                    stdin
                        .take(MAX_ATTEMPT_FILE_BYTES as u64 + 1)
                        .read_until(b'\n', &mut line)
                })
                .map_err(|error| {
                    Failure::usage(format!("cannot read the attempt from stdin: {error}"))
                })?;
            if line.trim_ascii().len() < 2 || !line.contains(&b'{') {
                return Err(Failure::usage(
                    "with -c - the first line of stdin must be the whole attempt, as JSON",
                ));
            }
            Config::parse("stdin", &line, None)
        } else if let Some(path) = &self.path {
            Config::load(path)
        } else {
            let (path, passed_over) = search();
            if !passed_over.is_empty() {
                output::note(&format!("using {}", path.display()));
            }
            Config::load(&path).map(|mut config| {
                work_in_this_worktree(&mut config);
                config.origin.passed_over = Some(passed_over);
                config
            })
        };
        let config = match &self.profile {
            Some(name) => config.and_then(|config| config.with_profile(name)),
            None => config,
        };
        let mut config = config.map_err(Failure::usage)?;
        hide_upward(&mut config.agent);
        match crate::plan::malformed_grant(&config) {
            Some(why) => Err(Failure::usage(why)),
            None => Ok(config),
        }
    }
}

/// This folder, and those above it up to its repository's root.
fn project_folders() -> Vec<PathBuf> {
    let here = env::current_dir().unwrap_or_default();
    // Outside a repository the folders above may be anybody's, as `/tmp` is.
    let root = here
        .ancestors()
        .position(|folder| folder.join(".git").exists());
    let folders = here.ancestors().take(root.unwrap_or(0) + 1);
    folders.map(Path::to_path_buf).collect()
}

/// In a git worktree, its root and that of its main checkout.
fn worktree() -> Option<(PathBuf, PathBuf)> {
    let repository = Repository::around(&env::current_dir().ok()?);
    let main = repository.main_folder().to_owned();
    let is_worktree = repository.git_dir != repository.common_dir && main.join(".git").is_dir();
    is_worktree.then_some((repository.root, main))
}

/// For a worktree's [`project_folders`], the same ones in its main checkout. An attempt file is
/// often left out of git, and a worktree then has none.
fn in_main_checkout(folders: &[PathBuf]) -> Vec<PathBuf> {
    let Some((root, main)) = worktree() else {
        return Vec::new();
    };
    let inside = folders.iter().flat_map(|it| it.strip_prefix(&root));
    inside.map(|it| main.join(it)).collect()
}

/// A server that the main checkout's file starts in the project is to work on this branch.
fn work_in_this_worktree(config: &mut Config) {
    let Some((root, main)) = worktree() else {
        return;
    };
    for server in &mut config.servers {
        if let Transport::Stdio { cwd: Some(cwd), .. } = &mut server.transport
            && !cwd.starts_with(&root)
            && let Ok(inside) = cwd.strip_prefix(&main)
        {
            *cwd = root.join(inside);
        }
    }
}

/// From a subfolder, `${workspace}/.env*` alone would leave the project's own `.env` in sight. So
/// a pattern for the workspace's dot files holds up to the root, with its exceptions.
fn hide_upward(agent: &mut Agent) {
    let folders = project_folders();
    let Some((here, above)) = folders.split_first() else {
        return;
    };
    let dot_names = |paths: &[PathBuf]| -> Vec<std::ffi::OsString> {
        let own = paths
            .iter()
            .filter(|path| path.parent() == Some(here.as_path()));
        let names = own.filter_map(|path| path.file_name());
        let names = names.filter(|name| name.as_encoded_bytes().starts_with(b"."));
        names.map(|name| name.to_os_string()).collect()
    };
    let (patterns, spared) = (dot_names(&agent.hide_patterns), dot_names(&agent.reveal));
    for folder in above {
        for name in &patterns {
            let pattern = folder.join(name);
            let mut found = wildcard::matches(&pattern, |_| ());
            found.retain(|path| spared.iter().any(|name| path.ends_with(name)));
            agent.reveal.extend(found);
            agent.hide_patterns.push(pattern);
        }
    }
}

/// The attempt file to use without `-c`, and the nearer places that have none.
pub(super) fn search() -> (PathBuf, Vec<PathBuf>) {
    let folders = project_folders();
    let in_main = in_main_checkout(&folders);
    let mut places: Vec<_> = (folders.into_iter().chain(in_main))
        .map(|folder| folder.join(USUAL_FILE))
        .chain(user_file())
        .collect();
    // A broken link is reported, and not passed over for a file that may grant more.
    match places
        .iter()
        .position(|place| place.symlink_metadata().is_ok())
    {
        None | Some(0) => (USUAL_FILE.into(), Vec::new()),
        Some(index) => {
            let found = places[index].clone();
            places.truncate(index);
            (found, places)
        }
    }
}

/// The attempt file for all of this user's projects.
pub(super) fn user_file() -> Option<PathBuf> {
    Some(own_folder("XDG_CONFIG_HOME", ".config")?.join(USUAL_FILE))
}

#[derive(Args)]
pub(super) struct StateArg {
    /// Where logs and stores are kept [default: $XDG_STATE_HOME/mcp-valet]
    #[arg(long, value_name = "DIR", env = STATE_VARIABLE, hide_env_values = true, value_hint = ValueHint::DirPath)]
    state_dir: Option<std::ffi::OsString>,
}

impl StateArg {
    /// The state folder, as an absolute path. It may not exist yet.
    pub(super) fn dir(&self) -> Result<PathBuf, Failure> {
        let given = self.state_dir.as_ref().filter(|dir| !dir.is_empty());
        let dir = given.map(PathBuf::from).or_else(default_state_dir).ok_or_else(|| {
            Failure::usage("there is no home folder to keep state in: pass --state-dir DIR or set MCP_VALET_STATE_DIR")
        })?;
        path::absolute(&dir)
            .map_err(|error| Failure::usage(format!("state folder {}: {error}", dir.display())))
    }
}

/// What a command that we suggest needs in order to use this attempt file, if anything.
pub(super) fn config_flag(path: &Path) -> String {
    flag("-c", path, Some(search().0))
}
