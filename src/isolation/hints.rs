//! Advice for a server that its confinement may have kept from starting. Each needs evidence, since
//! a wrong hint costs more than none.

use std::env;
use std::path::{Path, PathBuf};

use super::code::{Command, is_project, words_of};
use super::confinement::Confiner;
use super::places::real;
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
    let hint = match hidden_path(confiner, server, failure) {
        Some(path) => format!("{path:?} is hidden from it; list that in the server's `reveal`."),
        None if confiner.server_cwd(server) == Cwd::PrivateEmpty => {
            private_folder(confiner, server, failure)?
        }
        None => return None,
    };
    Some(format!("\nHint: {hint}"))
}

/// A path that is hidden from the server, and that its settings or its last words name.
fn hidden_path(confiner: &Confiner, server: &Server, failure: &str) -> Option<PathBuf> {
    let Transport::Stdio {
        env, pass_env, cwd, ..
    } = &server.transport
    else {
        return None;
    };
    let policy = confiner.server(server).policy;
    let set = env.iter().filter_map(|(_, value)| value.plain());
    let passed = pass_env.iter().filter_map(|name| env::var(name).ok());
    let said = failure.split(|c: char| c.is_whitespace() || "'\"`:,()".contains(c));
    let said = said.filter(|word| word.starts_with('/')).map(String::from);
    let words = words_of(server).into_iter().chain(set).chain(passed);
    let named = words.chain(said).map(|word| {
        let value = word.split_once('=').map_or(&*word, |(_, value)| value);
        cwd.as_deref().unwrap_or(Path::new("")).join(value)
    });
    let mut named = cwd.clone().into_iter().chain(named);
    named.find(|path| path.is_absolute() && path.exists() && !policy.shows(&real(path)))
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
