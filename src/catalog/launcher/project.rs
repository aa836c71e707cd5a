//! Commands whose meaning depends on the project that they start in.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::package::{Invocation, Registry, name_of};
use crate::catalog::sensitive::listed;
use crate::config::{Part, Server, Transport};
use crate::process::Cwd;

/// Programs, and the words after which each runs the project's own code.
const PROJECT_VERBS: [(&str, &str); 6] = [
    ("npm", "run run-script start test"),
    ("pnpm yarn bun", "run exec start"),
    (
        "uv poetry pipenv pdm hatch pixi rye cargo go dotnet swift",
        "run",
    ),
    ("deno", "task"),
    (
        "bundle mise asdf direnv pyenv rbenv nodenv fnm nvm volta devbox",
        "exec x run use",
    ),
    ("docker podman", "compose"),
];
/// Files by which a version manager picks the interpreter.
const VERSION_FILES: &str =
    ".tool-versions mise.toml .mise.toml .nvmrc .node-version .python-version .ruby-version";

/// In an empty folder, `npx` would fetch whatever the registry has under the name of the project's
/// own package, and that would get the secret.
pub(crate) fn refuse_namesake(server: &Server, cwd: &Cwd) -> Result<(), String> {
    let (Transport::Stdio { command, args, .. }, Cwd::PrivateEmpty) = (&server.transport, cwd)
    else {
        return Ok(());
    };
    let texts = args.iter().map(|arg| match arg.0.first() {
        Some(Part::Text(text)) => text.as_str(),
        _ => "",
    });
    let line: Vec<_> = std::iter::once(command.as_str()).chain(texts).collect();
    let Some(name) = env::current_dir()
        .ok()
        .and_then(|here| local_package(&line, &here))
    else {
        return Ok(());
    };
    let slug = &server.slug;
    Err(format!(
        "the server {slug} would start in a private folder, where it would fetch the registry's \
         {name} in place of this project's. Set `cwd` to the project, or write {name}@VERSION if \
         you mean the registry's"
    ))
}

/// The project's own package that this command line has `npx` or its like run.
pub(crate) fn local_package(line: &[&str], project: &Path) -> Option<String> {
    let words = words(line);
    let invocations = (0..words.len()).filter_map(|at| Invocation::parse(&words[at..]));
    // `pnpm dlx` and `yarn dlx` always ask the registry.
    let looks_here = |it: &Invocation| {
        it.registry == Registry::Npm && !matches!(it.launcher, ["pnpx"] | [_, "dlx"])
    };
    let specs = invocations.filter(looks_here).flat_map(|it| it.specs());
    // A version or a tag asks for the registry's.
    let mut names = specs.filter(|spec| !spec.trim_start_matches('@').contains(['@', ':']));
    names
        .find(|name| has_package(name, project))
        .map(str::to_owned)
}

/// Whether the command would fail, or run something else, if it started in another folder.
pub(crate) fn needs_project(line: &[&str], project: &Path) -> bool {
    let words = words(line);
    local_package(line, project).is_some()
        || names_script(line, project)
        || (0..words.len()).any(|at| runs_project(&words[at..], project))
        || words
            .first()
            .is_some_and(|program| is_picked_by(program, project))
}

/// A relative path that `init` cannot make absolute: one that does not look like a path, as in
/// `php artisan`, or one inside a shell's command.
fn names_script(line: &[&str], project: &Path) -> bool {
    let is_here = |word: &str| !word.starts_with('/') && project.join(word).exists();
    let [program, args @ ..] = line else {
        return false;
    };
    let program = name_of(program).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_shell = listed("sh bash dash zsh", program);
    match args.iter().position(|arg| !arg.starts_with('-')) {
        Some(at @ 1..) if is_shell && args[at - 1].ends_with('c') => {
            let words = words(&args[at..=at]);
            let leaves = matches!(words[..], ["cd", to, ..] if to.starts_with(['/', '~', '$']));
            !leaves && words.into_iter().any(is_here)
        }
        Some(at) if is_shell || listed("php ruby perl python node deno bun", program) => {
            is_here(args[at]) && !args[at].contains(['/', '.'])
        }
        _ => false,
    }
}

/// Split further, so that what stands in `sh -c "…"` counts too.
fn words<'a>(line: &[&'a str]) -> Vec<&'a str> {
    let words = line
        .iter()
        .flat_map(|word| word.split([' ', ';', '\n', '\t']));
    let words = words.map(|word| word.trim_matches(['"', '\'']));
    words.filter(|word| !word.is_empty()).collect()
}

/// Installed or still to be, here or in a folder above, where `npx` looks too.
fn has_package(name: &str, project: &Path) -> bool {
    let has = |folder: &Path| {
        let path = folder.join("package.json");
        let text = path.is_file().then(|| fs::read(path).ok()).flatten();
        let manifest: Value = serde_json::from_slice(&text.unwrap_or_default()).unwrap_or_default();
        let tables = [
            "dependencies",
            "devDependencies",
            "optionalDependencies",
            "bin",
        ];
        manifest["name"] == name
            || tables
                .iter()
                .any(|table| manifest[table].get(name).is_some())
            || folder.join("node_modules/.bin").join(name).exists()
            || folder.join("node_modules").join(name).is_dir()
    };
    !name.is_empty() && !name.starts_with(['/', '.']) && project.ancestors().any(has)
}

fn runs_project(words: &[&str], project: &Path) -> bool {
    let (program, args) = (name_of(words[0]), &words[1..]);
    if program.starts_with("python") {
        let module = args
            .windows(2)
            .find(|pair| pair[0] == "-m")
            .map(|pair| pair[1]);
        let Some(top) = module.and_then(|module| module.split('.').next()) else {
            return false;
        };
        let places = [top.to_owned(), format!("{top}.py"), format!("src/{top}")];
        return places.iter().any(|place| project.join(place).exists());
    }
    let folder_flags = "--directory --prefix --cwd --dir -C";
    let names_its_folder = args
        .windows(2)
        .any(|pair| listed(folder_flags, pair[0]) && pair[1].starts_with(['/', '~']));
    let has_verb = |(programs, verbs): &(&str, &str)| {
        // What follows a container's `run` is no longer the launcher's.
        let own = args
            .iter()
            .take_while(|arg| **arg != "run" || listed(verbs, "run"));
        listed(programs, program) && own.take(4).any(|arg| listed(verbs, arg))
    };
    let runs_script = listed("pnpm yarn make just", program) && !args.contains(&"dlx");
    !names_its_folder && (PROJECT_VERBS.iter().any(has_verb) || runs_script)
}

/// The program on `PATH` is the project's own, or a version manager's that the project steers.
fn is_picked_by(program: &str, project: &Path) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = env::split_paths(&path).map(|folder| folder.join(program));
    let Some(found) = places.find(|place: &PathBuf| place.is_file()) else {
        return false;
    };
    let holds_home = env::home_dir().is_some_and(|home| home.starts_with(project));
    let is_shim = found
        .parent()
        .is_some_and(|folder| folder.ends_with("shims"));
    !holds_home && !program.contains('/') && found.starts_with(project)
        || is_shim
            && VERSION_FILES
                .split(' ')
                .any(|file| project.join(file).exists())
}
