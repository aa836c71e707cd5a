//! What a stdio server had from its client without asking, and must now be given: its platform's
//! command, its folder, variables and hidden files.

use std::env;
use std::path::Path;

use super::converter::Converter;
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
/// Variables and flags that name a file of credentials.
const KEY_FILES: [&str; 6] = [
    "KUBECONFIG",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
    "--kubeconfig",
    "--env-file",
];

/// A stdio server, with references in place of its secrets.
pub(crate) struct Launch {
    pub program: String,
    pub args: Vec<String>,
    pub env: toml::Table,
    pub pass_env: Vec<String>,
    pub cwd: Option<String>,
}

impl Launch {
    fn line(&self) -> Vec<&str> {
        std::iter::once(&self.program)
            .chain(&self.args)
            .map(String::as_str)
            .collect()
    }

    fn runs(&self, program: &str) -> bool {
        Path::new(&self.program).ends_with(program)
    }

    /// What the server gets for a variable or a flag.
    fn values(&self, name: &str) -> Vec<String> {
        let own = self
            .env
            .get(name)
            .and_then(toml::Value::as_str)
            .map(str::to_owned);
        let inherited = || {
            env::var(name)
                .ok()
                .filter(|_| self.pass_env.iter().any(|passed| passed == name))
        };
        let apart = self
            .args
            .windows(2)
            .filter(|pair| pair[0] == name)
            .map(|pair| &*pair[1]);
        let joined = self
            .args
            .iter()
            .filter_map(|arg| arg.strip_prefix(name)?.strip_prefix('='));
        let flags = apart
            .chain(joined)
            .filter(|_| name.starts_with('-'))
            .map(str::to_owned);
        let values = own.or_else(inherited).into_iter().chain(flags);
        values
            .filter(|value| !value.is_empty() && !value.contains("${"))
            .collect()
    }

    fn has(&self, variable: &str) -> bool {
        self.env.contains_key(variable) || self.pass_env.iter().any(|passed| passed == variable)
    }

    fn has_secret(&self) -> bool {
        let values = self.env.values().filter_map(toml::Value::as_str);
        values
            .chain(self.line())
            .any(|value| value.contains("${secret:"))
    }
}

impl Converter<'_> {
    /// A config that was written on Windows often wraps a command that runs anywhere.
    pub(crate) fn without_windows(&mut self, words: &mut Vec<String>) {
        let name = |word: &str| {
            word.rsplit(['/', '\\'])
                .next()
                .unwrap_or(word)
                .to_ascii_lowercase()
        };
        if let [shell, flag, _, ..] = &words[..]
            && matches!(&*name(shell), "cmd" | "cmd.exe")
            && flag.eq_ignore_ascii_case("/c")
        {
            words.drain(..2);
            if let [line] = &words[..] {
                *words = super::converter::split(line);
            }
            self.note("Its `cmd /c`, which only Windows has, was taken off.");
        }
        let Some(program) = words.first_mut() else {
            return;
        };
        if let Some(bare @ ("npx" | "npm" | "node" | "uv" | "uvx" | "docker")) = program
            .strip_suffix(".cmd")
            .or(program.strip_suffix(".exe"))
        {
            *program = bare.to_owned();
        }
        // WSL runs a Windows program that it can reach.
        let path = env::var_os("PATH").unwrap_or_default();
        let exists = env::split_paths(&path).any(|folder| folder.join(&*program).is_file());
        let has_drive = matches!(program.as_bytes(), [_, b':', b'/' | b'\\', ..]);
        let name = name(program);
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
        let reveal = self.reveal(launch, &start);
        let is_trusted = launch.has_secret() || !reveal.is_empty();
        if !reveal.is_empty() {
            self.set("reveal", reveal);
        }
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

    /// The hidden paths that its settings name. A file of credentials is hidden from the agent too.
    fn reveal(&mut self, launch: &Launch, start: &Path) -> Vec<String> {
        let files = KEY_FILES.iter().flat_map(|name| launch.values(name));
        let files = files.flat_map(|list| list.split(':').map(str::to_owned).collect::<Vec<_>>());
        let mut paths: Vec<_> = files
            .filter(|file| !file.is_empty())
            .map(|file| self.path(start, &file))
            .collect();
        self.found.hide.extend(paths.clone());
        if launch.has("AWS_PROFILE") {
            paths.push("~/.aws".into());
        }
        let hosts = ["DOCKER_HOST", "CONTAINER_HOST"]
            .iter()
            .flat_map(|name| launch.values(name));
        paths.extend(hosts.filter_map(|host| Some(host.strip_prefix("unix://")?.to_owned())));
        if launch.runs("docker") {
            paths.extend(["/var/run/docker.sock", "~/.docker"].map(Into::into));
        }
        let runtime = env::var("XDG_RUNTIME_DIR").into_iter();
        let sockets = runtime.flat_map(|dir| {
            [
                format!("{dir}/docker.sock"),
                format!("{dir}/podman/podman.sock"),
            ]
        });
        let is_container = launch.runs("docker") || launch.runs("podman");
        paths.extend(sockets.filter(|socket| is_container && Path::new(socket).exists()));
        let mut seen = std::collections::HashSet::new();
        paths.retain(|path| seen.insert(path.clone()));
        paths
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
