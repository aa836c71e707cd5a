//! What a program needs of the owner's home in order to run the programs in its `PATH`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::code::{self, is_system};
use super::draft::Draft;
use super::places::{Variables, entries, links_in, real};

/// Where version managers keep what their shims and proxies run. Each download is named by itself,
/// so that the program can add others in its own home.
const INSTALLED: &str = "\
    ~/.rustup $RUSTUP_HOME ~/.local/share/uv/python/*-* $UV_PYTHON_INSTALL_DIR/*-* \
    ~/.nvm/nvm.sh ~/.nvm/nvm-exec ~/.nvm/alias ~/.nvm/versions ~/.tool-versions ~/.python-version \
    ~/.local/state/mise/trusted-configs \
    ~/.cache/ms-playwright/chromium* ~/.cache/ms-playwright/firefox-* \
    ~/.cache/ms-playwright/webkit-* ~/.cache/ms-playwright/ffmpeg-* \
    $PLAYWRIGHT_BROWSERS_PATH ~/.cache/puppeteer/*/* $JAVA_HOME $GOROOT $LD_LIBRARY_PATH";

/// A folder with one of these holds one installation and nothing else.
const MARKERS: [&str; 6] = [
    "pyvenv.cfg",
    "conda-meta",
    "pkg/tool",
    "lib/jvm.cfg",
    "tools/image",
    "bin/flutter",
];
/// What a program finds beside its `bin`. The rest of such a folder may hold a login.
const BESIDE_BIN: [&str; 6] = [
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "install/global",
];

pub(super) fn show(draft: &mut Draft, variables: Variables) {
    let home = variables.home().map(|it| real(&it)).unwrap_or_default();
    for folder in variables.folders("PATH") {
        if is_system(&real(&folder)) {
            continue;
        } else if !draft.is_owners(&folder) {
            show_base_python(draft, &folder, &home);
            continue;
        }
        let is_pnpms = folder.ends_with("pnpm") || variables.folders("PNPM_HOME").contains(&folder);
        match is_pnpms {
            // Its store is a cache, and so the program's own.
            true => (entries(&folder).filter(|it| !it.ends_with("store")))
                .for_each(|entry| draft.show(&entry)),
            false => draft.show(&folder),
        }
        let mut needed = around_bin(&real(&folder), &home);
        for link in links_in(&folder) {
            needed.extend(of_program(&link, &home));
        }
        needed.sort();
        needed.dedup();
        needed.iter().for_each(|path| draft.show(path));
    }
    show_base_python(draft, &draft.root.join(".venv/bin"), &home);
    for path in variables.paths(INSTALLED) {
        draft.show(&path);
    }
}

/// The Python that a virtual environment was made from. The agent writes this link, so it is
/// believed only if it leads to a Python.
fn show_base_python(draft: &mut Draft, bin: &Path, home: &Path) {
    let link = bin.join("python");
    let target = real(&link);
    let name = target.file_name().unwrap_or_default();
    if name.as_encoded_bytes().starts_with(b"python") && is_executable(&target) {
        let named = link.read_link().map(|it| bin.join(it));
        let named = named.into_iter().chain([target]);
        for path in named.flat_map(|it| of_program(&it, home)) {
            draft.show(&path);
        }
    }
}

/// The program, what it was installed with, and the same for a virtual environment's Python.
pub(super) fn of_program(program: &Path, home: &Path) -> Vec<PathBuf> {
    let target = real(program);
    if !is_executable(&target) {
        return Vec::new();
    }
    let folder = target.parent().unwrap_or(&target);
    let mut needed = match code::packages(&target) {
        Some(packages) => vec![packages.to_owned()],
        None => around_bin(folder, home),
    };
    let python = folder.join("python");
    if folder.with_file_name("pyvenv.cfg").exists() && python.is_symlink() {
        needed.extend(
            real(&python)
                .parent()
                .map(|bin| around_bin(bin, home))
                .unwrap_or_default(),
        );
        needed.push(python);
    }
    needed.push(program.to_owned());
    needed
}

fn around_bin(bin: &Path, home: &Path) -> Vec<PathBuf> {
    let Some(prefix) = bin.parent().filter(|it| !home.starts_with(it)) else {
        return Vec::new();
    };
    if bin.ends_with("shims") || MARKERS.iter().any(|name| prefix.join(name).exists()) {
        return vec![prefix.to_owned()];
    }
    let beside = match bin.ends_with("bin") {
        // `~/.local/share` is every application's data.
        true if prefix.ends_with(".local") => &BESIDE_BIN[..3],
        true => &BESIDE_BIN[..],
        false => return Vec::new(),
    };
    let beside = beside.iter().map(|name| prefix.join(name));
    beside.chain([bin.to_owned()]).collect()
}

fn is_executable(path: &Path) -> bool {
    let found = path.metadata();
    found.is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}
