//! What a stdio server had from its client without asking, and must now be given: its platform's
//! command, its folder, variables and hidden files.

use std::env;
use std::path::Path;

use super::converter::{Converter, windows_name};
use super::paths::KEY_FILES;
use super::settings::Launch;
use super::value::tidy;
use crate::catalog::launcher;

const BROWSERS: [&str; 5] = [
    "playwright",
    "puppeteer",
    "chrome-devtools",
    "selenium",
    "browser",
];
const DISPLAY: [&str; 4] = [
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
];
const DOCKER: [&str; 5] = [
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_CERT_PATH",
    "DOCKER_TLS_VERIFY",
];
const PODMAN: [&str; 2] = ["CONTAINER_HOST", "XDG_RUNTIME_DIR"];
impl Converter<'_> {
    pub(crate) fn refuse_windows(&mut self, program: &str) {
        // WSL runs a Windows program that it can reach.
        let path = env::var_os("PATH").unwrap_or_default();
        let exists = env::split_paths(&path).any(|folder| folder.join(program).is_file());
        let has_drive = matches!(program.as_bytes(), [_, b':', b'/' | b'\\', ..]);
        let name = windows_name(program);
        let is_windows = [".exe", ".bat", ".cmd", ".ps1"]
            .iter()
            .any(|end| name.ends_with(end))
            || matches!(&*name, "cmd" | "powershell");
        if has_drive || is_windows && !exists {
            self.refuse("its command is a Windows program");
        }
    }

    pub(crate) fn supply(&mut self, launch: &mut Launch) {
        let start = self
            .file
            .workspace
            .join(launch.cwd.as_deref().unwrap_or_default());
        inherit(launch);
        let is_trusted = self.show_paths(launch, &start) || launch.has_secret();
        let package = launcher::local_package(&launch.line(), &start);
        if package.is_some() && (launch.runs("npx") || launch.runs("bunx")) {
            // Even when it is not installed, a stranger's package of that name must not run.
            let own = launch
                .args
                .iter()
                .take_while(|arg| arg.starts_with('-'))
                .count();
            let mut flags: Vec<_> = launch.args.drain(..own).collect();
            flags.retain(|flag| !matches!(&**flag, "-y" | "--yes" | "--no-install"));
            launch
                .args
                .splice(..0, ["--no-install".to_owned()].into_iter().chain(flags));
        }
        if launcher::needs_project(&launch.line(), &start) {
            launch.cwd.get_or_insert_with(|| ".".into());
            if is_trusted {
                let text = "It runs this project's code with its secrets. `mcp-valet check` names what of that the agent can change.";
                self.note(text);
                self.found.runs_project = true;
            }
        } else if launch.cwd.is_none() {
            // With a secret it starts in an empty folder, and otherwise wherever `run` does.
            let values = launch.env.iter_mut().filter_map(|(_, value)| match value {
                toml::Value::String(text) if !text.contains(':') => Some(text),
                _ => None,
            });
            for value in values {
                anchor(value, &start, false);
            }
            let mut previous = String::new();
            for arg in &mut launch.args {
                let flag = std::mem::replace(&mut previous, arg.clone());
                let (flag, at) = match arg.split_once('=') {
                    Some((own, _)) if own.starts_with('-') => (own.to_owned(), own.len() + 1),
                    _ => (flag, 0),
                };
                let mut value = arg.split_off(at);
                anchor(&mut value, &start, KEY_FILES.contains(&&*flag));
                *arg += &value;
            }
        }
    }
}

/// A client passes on its whole environment, and we only what is named.
fn inherit(launch: &mut Launch) {
    let line = launch.line();
    let is_browser = line
        .iter()
        .any(|word| BROWSERS.iter().any(|name| word.contains(name)));
    let names: &[&str] = match () {
        () if launch.runs("docker") => &DOCKER,
        () if launch.runs("podman") => &PODMAN,
        () if is_browser && !line.contains(&"--headless") => &DISPLAY,
        () => &[],
    };
    for name in names {
        if !launch.has(name) {
            launch.pass_env.push((*name).to_owned());
        }
    }
}

/// Makes a relative path absolute.
fn anchor(value: &mut String, start: &Path, is_path: bool) {
    let looks_like_one = value == "."
        || value.starts_with("./")
        || value.starts_with("../")
        || value.contains(['/', '.']) && start.join(&*value).exists();
    if (is_path || looks_like_one) && !value.starts_with(['/', '~', '$']) && !value.is_empty() {
        *value = tidy(&start.join(&*value));
    }
}
