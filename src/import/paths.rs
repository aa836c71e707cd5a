//! The files and folders that a server's settings name. It has a home of its own and may write
//! little else, so it is shown each of them.

use std::env;
use std::path::{Path, PathBuf};

use super::converter::Converter;
use super::find::shown;
use super::settings::{Launch, Setting, settings};
use crate::catalog::launcher::is_container;
use crate::catalog::servers::recognise;

/// Variables and flags that name a file of credentials.
pub(super) const KEY_FILES: [&str; 6] = [
    "KUBECONFIG",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
    "--kubeconfig",
    "--env-file",
];
const AWS_KEY: &str = "AWS_SECRET_ACCESS_KEY";
/// Every program can read these, and no server's data is there.
const SYSTEM: [&str; 11] = [
    "/bin", "/dev", "/etc", "/lib", "/nix", "/opt", "/proc", "/sbin", "/snap", "/sys", "/usr",
];
/// Files that a server keeps its data in.
const DATA: [&str; 6] = ["db", "sqlite", "sqlite3", "duckdb", "log", "jsonl"];
const SCRIPTS: [&str; 9] = ["js", "mjs", "cjs", "ts", "py", "rb", "php", "jar", "dll"];
/// Files that mark the folder from which a script loads its other parts.
const MANIFESTS: [&str; 4] = ["package.json", "pyproject.toml", "pyvenv.cfg", "Gemfile"];

impl Converter<'_> {
    /// Sets `reveal` and `read`, and says whether the server gets credentials by them.
    pub(crate) fn show_paths(&mut self, launch: &Launch, start: &Path) -> bool {
        let line = launch.line();
        let settings = settings(&launch.env, &launch.pass_env, &line);
        let mut reveal = self.credentials(launch, &settings, start);
        let has_credentials = !reveal.is_empty();
        let mut read = Vec::new();
        // A container's paths are its own, or are mounted by the daemon.
        let others = settings.iter().filter(|_| !is_container(&launch.program));
        for setting in others.filter(|it| !KEY_FILES.contains(&&*it.name) && it.name != "PATH") {
            let ends_in = |ends: &[&str]| {
                let ending = Path::new(&setting.value).extension();
                ends.iter().any(|end| ending == Some(end.as_ref()))
            };
            let is_code = ends_in(&SCRIPTS) || setting.value == launch.program;
            let is_data = ends_in(&DATA) || setting.name.to_lowercase().contains("memory");
            let Some(path) = self.outside_path(&setting.value, start, is_data) else {
                continue;
            };
            match path.is_dir() || ends_in(&["sock"]) {
                true if setting.name != "PYTHONPATH" => reveal.push(shown(&path)),
                false if is_data => reveal.push(shown(self.for_data(&path))),
                _ if is_code => read.push(shown(project_of(&path))),
                _ => read.push(shown(&path)),
            }
        }
        for (key, mut paths) in [("reveal", reveal), ("read", read)] {
            let mut seen = std::collections::HashSet::new();
            paths.retain(|path| seen.insert(path.clone()));
            if !paths.is_empty() {
                self.set(key, paths);
            }
        }
        has_credentials
    }

    /// A server replaces its data file by renaming another, or keeps a journal beside it. So it gets
    /// the folder, unless that holds more than a user's own files.
    fn for_data<'p>(&mut self, file: &'p Path) -> &'p Path {
        let folder = file.parent().unwrap_or(file);
        let shared = [env::home_dir().unwrap_or_default(), env::temp_dir()];
        let is_dotted = shown(folder).contains("/.");
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        let mut names = folder.read_dir().into_iter().flatten().flatten();
        let has_others = names.any(|it| !it.file_name().as_encoded_bytes().starts_with(name));
        if shared.iter().any(|it| it.starts_with(folder)) || is_dotted && has_others {
            self.note(&format!(
                "It can write {}, but can neither make nor replace that file. If it must, move the file into a folder of its own, and put that into `reveal`.",
                shown(file)
            ));
            return file;
        }
        folder
    }

    /// What the value names, unless the server would have it anyway. It must exist, or if it
    /// `may_be_new`, its folder must.
    fn outside_path(&mut self, value: &str, start: &Path, may_be_new: bool) -> Option<PathBuf> {
        let home = env::home_dir()?;
        let path = match value.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                home.join(rest.trim_start_matches('/'))
            }
            _ if value.starts_with('/') || value.starts_with("..") => start.join(value),
            _ => return None,
        };
        let new = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let real = (path.canonicalize().ok()).or_else(|| new().filter(|_| may_be_new))?;
        let is_own = |folder: &Path| folder.canonicalize().is_ok_and(|it| real.starts_with(it));
        if home.canonicalize().ok()?.starts_with(&real) && !is_own(&self.file.workspace) {
            self.note(&format!(
                "It names {value}, which holds all your credentials. List the folders that it needs in `reveal`."
            ));
            return None;
        }
        let is_system = SYSTEM.iter().any(|it| real.starts_with(it)) && !is_own(&home);
        (!is_system && !is_own(&self.file.workspace)).then_some(path.components().collect())
    }

    /// The credentials and sockets that it uses. A file of credentials is hidden from the agent too.
    fn credentials(&mut self, launch: &Launch, settings: &[Setting], start: &Path) -> Vec<String> {
        let values = |names: &'static [&str]| {
            let named = settings.iter().filter(|it| names.contains(&&*it.name));
            let values = named.map(|setting| setting.value.as_str());
            values.filter(|value| !value.contains("${"))
        };
        let files = values(&KEY_FILES).flat_map(|list| list.split(':'));
        let files = files.filter(|file| !file.is_empty());
        let mut paths = Vec::from_iter(files.map(|file| self.path(start, file)));
        self.found.hide.extend(paths.clone());
        let known = recognise(&launch.line()).0;
        // Given no key, AWS's servers use one of the owner's profiles.
        let lacks_key =
            known.is_some_and(|it| it.secret(AWS_KEY).is_some()) && !launch.has(AWS_KEY);
        if launch.has("AWS_PROFILE") || lacks_key {
            paths.push("~/.aws".into());
        }
        paths.extend(known.into_iter().flat_map(|known| known.reveal.clone()));
        let hosts = values(&["DOCKER_HOST", "CONTAINER_HOST"]);
        paths.extend(hosts.filter_map(|host| Some(host.strip_prefix("unix://")?.to_owned())));
        if launch.runs("docker") {
            paths.extend(["/var/run/docker.sock", "~/.docker"].map(Into::into));
        }
        if let Ok(runtime) = env::var("XDG_RUNTIME_DIR")
            && is_container(&launch.program)
        {
            let sockets = ["docker.sock", "podman/podman.sock"].map(|it| format!("{runtime}/{it}"));
            paths.extend(sockets.into_iter().filter(|it| Path::new(it).exists()));
        }
        paths
    }
}

/// The folder that a script belongs to, or the script alone if that would be the whole home.
fn project_of(script: &Path) -> &Path {
    let home = env::home_dir().unwrap_or_default();
    let mut above = script
        .ancestors()
        .skip(1)
        .take_while(|it| !home.starts_with(it));
    let is_project = |folder: &&Path| MANIFESTS.iter().any(|name| folder.join(name).exists());
    above.find(is_project).unwrap_or(script)
}
