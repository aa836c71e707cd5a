//! Advice for a server that its confinement may have kept from starting. Each needs evidence, since
//! a wrong hint costs more than none.

use std::env;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::code::{Command, is_project, words_of};
use super::confinement::Confiner;
use super::exposure::short;
use super::places::{is_within, real};
use crate::config::{Server, Transport};
use crate::process::Cwd;

/// What launchers say when they start outside their project.
const NO_PROJECT: [&str; 7] = [
    "package.json",
    "pyproject.toml",
    "Failed to spawn",
    "go.mod",
    "Cargo.toml",
    "Gemfile",
    "could not determine executable",
];

/// `failure` has the end of the server's stderr.
pub(crate) fn for_failure(confiner: &Confiner, server: &Server, failure: &str) -> Option<String> {
    let hint = match closed_path(confiner, server, failure) {
        Some(hint) => hint,
        None if confiner.server_cwd(server) == Cwd::PrivateEmpty => {
            private_folder(confiner, server, failure)?
        }
        None => return None,
    };
    Some(format!("\nHint: {hint}"))
}

/// Warns of a path in the owner's home that a server's settings name and that it does not see. Such
/// a server may well start, find nothing there, and keep its data in its own home.
pub(crate) fn for_settings(confiner: &Confiner, server: &Server) -> Option<String> {
    let Transport::Stdio { env, .. } = &server.transport else {
        return None;
    };
    let home = real(&env::home_dir().filter(|_| confiner.limits_writes())?);
    // A cache or a home is meant to be the server's own.
    let is_private = |name: &str| name.to_uppercase().contains("CACHE") || name.ends_with("HOME");
    let set = env.iter().filter(|(name, _)| !is_private(name));
    let words = words_of(server).into_iter().skip(1);
    let words = words.chain(set.filter_map(|(_, value)| value.plain()));
    let paths = words.filter(|it| it.contains(['/', '~']));
    let paths = paths
        .filter_map(|it| path_in(server, &it))
        .map(|it| real(&it));
    let mut paths: Vec<_> = paths
        .filter(|it| it.starts_with(&home) && it.exists())
        .collect();
    paths.retain(|it| !is_within(it, confiner.hidden()));
    let policy = (!paths.is_empty()).then(|| confiner.server(server).policy)?;
    let path = paths.iter().find(|path| !policy.shows(path))?;
    Some(format!(
        "the server {} names a path that it cannot use: {}",
        server.slug,
        how_to_show(server, path)
    ))
}

fn how_to_show(server: &Server, path: &Path) -> String {
    let path = short(path);
    format!(
        "mcp-valet hides {path:?} from it. Under [servers.{}], add read = [{path:?}], or \
         reveal = [{path:?}] if it writes there.",
        server.slug
    )
}

/// The path that an argument, or a word of a message, stands for.
fn path_in(server: &Server, word: &str) -> Option<PathBuf> {
    let Transport::Stdio { cwd, .. } = &server.transport else {
        return None;
    };
    let value = word.split_once('=').map_or(word, |(_, value)| value);
    let at_home = value.strip_prefix("~/").zip(env::home_dir());
    let path = at_home.map_or(value.into(), |(rest, home)| home.join(rest));
    let path: PathBuf = cwd.as_deref().unwrap_or(Path::new("")).join(path);
    path.is_absolute().then_some(path)
}

/// About a path that is closed to the server, and that its settings or its last words name.
fn closed_path(confiner: &Confiner, server: &Server, failure: &str) -> Option<String> {
    let Transport::Stdio {
        env, pass_env, cwd, ..
    } = &server.transport
    else {
        return None;
    };
    let policy = confiner.server(server).policy;
    let set = env.iter().filter_map(|(_, value)| value.plain());
    let passed = pass_env.iter().filter_map(|name| env::var(name).ok());
    let words = words_of(server).into_iter().chain(set).chain(passed);
    let named = words.filter_map(|it| path_in(server, &it));
    let said = failure.split(|c: char| c.is_whitespace() || "'\"`:,()".contains(c));
    let said = said.filter(|word| word.starts_with(['/', '~']));
    let mut said: Vec<_> = said.filter_map(|it| path_in(server, it)).collect();
    // A file that the server was to make is closed to it if its folder is.
    let missing = said.iter().filter(|it| !it.exists());
    let folders = missing.filter_map(|it| it.parent().map(Path::to_owned));
    let folders: Vec<_> = folders
        .filter(|it| Some(it) != env::home_dir().as_ref())
        .collect();
    said.extend(folders);
    let mut all = cwd.clone().into_iter().chain(named).chain(said.clone());
    if let Some(path) = all.find(|path| path.exists() && !policy.shows(&real(path))) {
        return Some(how_to_show(server, &path));
    }
    let slug = &server.slug;
    let refused = [
        "read-only file system",
        "erofs",
        "permission denied",
        "eacces",
    ];
    let is_read_only =
        |it: &&PathBuf| access(*it, AccessFlags::W_OK).is_ok() && !policy.lets_write(&real(it));
    // A stack trace names the server's code too, so only the line with the refusal counts.
    let is_in_refusal = |path: &&PathBuf| {
        let mut lines = failure
            .lines()
            .filter(|it| it.contains(&*path.to_string_lossy()));
        lines.any(|line| refused.iter().any(|it| line.to_lowercase().contains(it)))
    };
    let path = short(said.iter().filter(is_in_refusal).find(is_read_only)?);
    Some(format!(
        "mcp-valet shows it {path:?} read-only. Under [servers.{slug}], add reveal = [{path:?}]."
    ))
}

fn private_folder(confiner: &Confiner, server: &Server, failure: &str) -> Option<String> {
    let (words, workspace) = (words_of(server), env::current_dir().ok()?);
    let in_workspace = Command {
        words: &words,
        cwd: Some(&workspace),
        path: &env::var_os("PATH").unwrap_or_default(),
    };
    let program = in_workspace.find(words.first()?);
    let is_left_out = confiner.server_path(server).is_some()
        && !words.first()?.contains('/')
        && program.is_some_and(|program| program.starts_with(&workspace));
    let is_local = |word: &String| {
        let module = word.split('.').next().unwrap_or(word);
        let names = [word.clone(), module.into(), format!("{module}.py")];
        let mut names = names
            .iter()
            .filter(|it| !it.is_empty() && !it.starts_with('/'));
        names.any(|name| in_workspace.existing(name).is_some() && failure.contains(module))
    };
    let lacks_project = in_workspace.loads_from_cwd()
        && is_project(&workspace)
        && NO_PROJECT.iter().any(|sign| failure.contains(sign));
    let without = match is_left_out {
        true => ", and its PATH leaves out the folders in the workspace",
        false if lacks_project || words.iter().skip(1).any(is_local) => "",
        false => return None,
    };
    Some(format!(
        "a server with a secret starts in a private empty folder{without}. If it needs files from \
         another, set `cwd`."
    ))
}
