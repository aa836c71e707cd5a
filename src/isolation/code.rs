//! Finds the code that a command line loads, as far as its words tell.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::places::{Variables, real, start_of};
use crate::catalog::launcher::name_of;
use crate::config::{Server, Transport};

const SCRIPTS: [&str; 13] = [
    "sh", "bash", "py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php", "jar", "dll",
];
/// Scripts that load nothing from beside themselves unless they say so.
const SELF_CONTAINED: [&str; 3] = ["sh", "bash", "jar"];
/// Launchers that take code or settings from the folder that they start in.
const PROJECT_LAUNCHERS: [&str; 17] = [
    "npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx", "deno", "uv", "poetry", "pipenv", "pdm",
    "go", "cargo", "bundle", "mise", "make",
];
const PROJECT_FLAGS: [&str; 5] = ["--directory", "--project", "--prefix", "--from", "--cwd"];
const PROJECT_FILES: [&str; 6] = [
    "package.json",
    "pyproject.toml",
    "deno.json",
    "go.mod",
    "Cargo.toml",
    "Gemfile",
];
/// The package manager's folders. Only root writes them, and it needs to.
const SYSTEM: [&str; 7] = [
    "/bin",
    "/sbin",
    "/lib",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/libexec",
];

/// What a command runs.
#[derive(Default)]
pub(crate) struct Code {
    /// Compiled programs.
    pub binaries: Vec<PathBuf>,
    /// Scripts, and the folders that hold nothing but packages.
    pub sources: Vec<PathBuf>,
    /// Folders that it may load code from, and that the agent needs to write.
    pub shared: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
pub(crate) struct Command<'a> {
    pub words: &'a [String],
    /// `None` for a private empty folder.
    pub cwd: Option<&'a Path>,
    pub path: &'a OsStr,
}

impl Command<'_> {
    pub(crate) fn name(&self) -> &str {
        name_of(self.words.first().map_or("", String::as_str))
    }

    /// What it runs depends on the folder that it starts in.
    pub(crate) fn loads_from_cwd(&self) -> bool {
        let is_module = |word: &String| word == "-m" || word == "-c";
        PROJECT_LAUNCHERS.contains(&self.name())
            || self.name().starts_with("python") && self.words.iter().any(is_module)
    }

    pub(crate) fn find(&self, program: &str) -> Option<PathBuf> {
        if program.contains('/') {
            return self.existing(program);
        }
        let folders = env::split_paths(self.path).filter(|folder| folder.is_absolute());
        (folders.map(|folder| folder.join(program))).find(|path| path.is_file())
    }

    pub(crate) fn existing(&self, word: &str) -> Option<PathBuf> {
        let path = self.cwd.map_or(word.into(), |cwd| cwd.join(word));
        (path.is_absolute() && path.exists()).then(|| path.components().collect())
    }

    pub(crate) fn code(&self) -> Code {
        let mut code = Code::default();
        if let Some(program) = self.words.first().and_then(|program| self.find(program)) {
            self.add_program(&program, 4, &mut code);
        }
        let mut project = self
            .cwd
            .filter(|_| self.loads_from_cwd())
            .map(Path::to_owned);
        for (flag, word) in self.words.iter().zip(self.words.iter().skip(1)) {
            let (flag, word) = word.split_once('=').unwrap_or((flag, word));
            let within = project.as_ref().map(|project| project.join(word));
            let Some(path) = within
                .filter(|it| it.exists())
                .or_else(|| self.existing(word))
            else {
                continue;
            };
            if path.is_dir() && PROJECT_FLAGS.contains(&flag) {
                project = Some(path);
            } else if path.is_file() && (has_ending(&path, &SCRIPTS) || shebang(&path).is_some()) {
                code.add_script(&path);
            }
        }
        match project {
            Some(folder) if is_project(&folder) => code.add_folder(folder),
            // A launcher then looks in the folders above.
            Some(folder) => code.shared.push(folder),
            None => {}
        }
        code.binaries.retain(|path| !is_system(&real(path)));
        code.sources.retain(|path| !is_system(&real(path)));
        code
    }

    /// Also the folders of code that the program's variables name.
    pub(super) fn code_with(&self, variables: Variables) -> Code {
        let mut code = self.code();
        for folder in variables.paths("$PYTHONPATH $NODE_PATH") {
            code.add_folder(folder);
        }
        code
    }

    /// `depth` bounds a chain of interpreters.
    fn add_program(&self, program: &Path, depth: u8, code: &mut Code) {
        // A virtual environment's `python` is a link, and loads from beside both of its names.
        let homes = [program, &real(program)].map(installation).concat();
        let line = shebang(program);
        match &line {
            Some(_) if homes.is_empty() => code.add_script(program),
            Some(_) => code.sources.push(program.into()),
            None => code.binaries.push(program.into()),
        }
        homes.into_iter().for_each(|home| code.add_folder(home));
        let mut words = line.iter().flat_map(|line| line.split_whitespace());
        let interpreter = words.find(|word| !word.ends_with("/env") && !word.starts_with('-'));
        if let Some(interpreter) = interpreter.and_then(|name| self.find(name))
            && depth > 0
        {
            self.add_program(&interpreter, depth - 1, code);
        }
    }
}

impl Code {
    fn add_script(&mut self, script: &Path) {
        self.sources.push(script.into());
        let is_shell = shebang(script).is_some_and(|line| line.trim_end().ends_with("sh"));
        if is_shell || has_ending(script, &SELF_CONTAINED) {
            return;
        }
        let script = real(script);
        let mut above = script.ancestors().skip(1);
        let project = above.find(|folder| is_project(folder));
        let folder = packages(&script).or(project).or(script.parent());
        folder.into_iter().for_each(|it| self.add_folder(it.into()));
    }

    fn add_folder(&mut self, folder: PathBuf) {
        match is_shared(&folder) {
            true => self.shared.push(folder),
            false => self.sources.push(folder),
        }
    }
}

/// The folders that a program was installed with.
fn installation(program: &Path) -> Vec<PathBuf> {
    if let Some(packages) = packages(program) {
        return vec![packages.into()];
    }
    let Some((bin, prefix)) = program.parent().and_then(|bin| Some((bin, bin.parent()?))) else {
        return Vec::new();
    };
    let is_manager = bin.ends_with("shims") || prefix.ends_with(".volta");
    if is_manager || prefix.join("pyvenv.cfg").exists() {
        vec![prefix.into()]
    } else if bin.ends_with("bin") && prefix.join("lib").is_dir() {
        vec![bin.into(), prefix.join("lib")]
    } else {
        Vec::new()
    }
}

/// The outermost `node_modules` that holds the path: Node.js finds dependencies anywhere in it.
pub(super) fn packages(path: &Path) -> Option<&Path> {
    let above = path.ancestors();
    above.filter(|it| it.ends_with("node_modules")).last()
}

pub(crate) fn is_project(folder: &Path) -> bool {
    PROJECT_FILES.iter().any(|name| folder.join(name).exists())
}

/// It is or holds a folder in which the agent works.
fn is_shared(folder: &Path) -> bool {
    let (folder, temporary) = (real(folder), [env::temp_dir(), "/tmp".into()]);
    let own = env::current_dir().ok().into_iter().chain(env::home_dir());
    (own.chain(temporary)).any(|own| real(&own).starts_with(&folder))
}

pub(super) fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder)) && packages(path).is_none()
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    (path.extension()).is_some_and(|end| endings.iter().any(|known| end == *known))
}

fn shebang(file: &Path) -> Option<String> {
    let start = start_of(file, 256)?;
    let line = start.strip_prefix(b"#!")?.split(|b| *b == b'\n').next()?;
    Some(String::from_utf8_lossy(line).into())
}

/// A server's program and arguments, with an empty one for each that holds a reference.
pub(crate) fn words_of(server: &Server) -> Vec<String> {
    let Transport::Stdio { command, args, .. } = &server.transport else {
        return Vec::new();
    };
    let args = args.iter().map(|arg| arg.plain().unwrap_or_default());
    [command.clone()].into_iter().chain(args).collect()
}

/// The Python environments that are activated. Conda's `base` always is, and so does not count.
pub(super) fn virtual_environments(variables: Variables) -> Vec<PathBuf> {
    let mut folders = variables.paths("$VIRTUAL_ENV $CONDA_PREFIX");
    folders.retain(|folder| {
        let is_condas = folder.join("conda-meta").is_dir() && !folder.join("condabin").exists();
        is_condas || folder.join("pyvenv.cfg").is_file()
    });
    folders
}
