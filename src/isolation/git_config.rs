//! A repository's git config, which can name programs that the owner's git then runs.
//!
//! Were it simply read-only, `git push -u` and `git switch` could not note a branch's upstream. So
//! the agent's git works on a copy, from which only the keys that run nothing are carried back.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::places::text_of;
use crate::files;
use crate::process::{Access, Confinement, own_folder};

/// One line of a config. The section and the key are in lower case.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Setting {
    section: String,
    subsection: Option<String>,
    pub key: String,
    pub value: String,
    /// Its place among the file's lines.
    pub line: usize,
}

impl Setting {
    pub(super) fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.key == key
    }

    fn name(&self) -> String {
        let parts = [
            Some(&self.section),
            self.subsection.as_ref(),
            Some(&self.key),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().map(String::as_str).collect();
        parts.join(".")
    }

    fn same(&self, other: &Self) -> bool {
        self.name() == other.name() && self.value == other.value
    }

    /// It neither runs a program nor sends the owner's next push or login somewhere new.
    fn is_harmless(&self, known: &[Self]) -> bool {
        let is_plain = |text: &str| !text.contains(|c: char| c.is_control() || "\"\\".contains(c));
        let is_remote =
            |it: &Self| it.section == "remote" && it.subsection == Some(self.value.clone());
        is_plain(&self.value)
            && self.subsection.as_deref().is_none_or(is_plain)
            && match (&*self.section, &*self.key) {
                ("branch", "remote") => self.value == "." || known.iter().any(is_remote),
                ("branch", "merge" | "rebase" | "description") | ("user", "name" | "email") => true,
                _ => false,
            }
    }
}

/// Reads the settings as git writes them. A value that goes on in the next line is cut short.
pub(super) fn parse(text: &str) -> Vec<Setting> {
    let mut section = (String::new(), None);
    let mut settings = Vec::new();
    for (line, text) in text.lines().enumerate() {
        let mut text = text.trim();
        if let Some((header, rest)) = text.strip_prefix('[').and_then(|it| it.split_once(']')) {
            let (name, subsection) = header.split_once(' ').unzip();
            let subsection = subsection.map(|it| it.trim().trim_matches('"').to_owned());
            section = (name.unwrap_or(header).to_lowercase(), subsection);
            text = rest.trim();
        }
        if text.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let (key, value) = text.split_once('=').unwrap_or((text, "true"));
            settings.push(Setting {
                section: section.0.clone(),
                subsection: section.1.clone(),
                key: key.trim().to_lowercase(),
                value: unquote(value),
                line,
            });
        }
    }
    settings
}

fn unquote(value: &str) -> String {
    let mut plain = String::new();
    for (index, part) in value.trim().split('"').enumerate() {
        match part.split_once(['#', ';']) {
            Some((before, _)) if index % 2 == 0 => return plain + before.trim_end(),
            _ => plain += part,
        }
    }
    plain
}

/// A repository's config for as long as one agent runs.
pub(super) struct GitConfig {
    original: PathBuf,
    at_start: Vec<Setting>,
    /// The folder in the agent's home that holds the copy, and git's lock file for it.
    copy: Option<PathBuf>,
}

impl GitConfig {
    /// Leads the agent's git to a copy, if the config is read-only to it and it has a home.
    pub(super) fn lend(git_dir: &Path, confinement: &mut Confinement) -> Self {
        let original = git_dir.join("config");
        let text = text_of(&original);
        let is_locked = confinement.policy.rule(&original) == (&original, &Access::Read);
        let home = confinement.homes.first();
        let home = home.filter(|_| is_locked && confinement.level.hides_files());
        let name = format!(".git-config-{}", uuid::Uuid::new_v4().simple());
        let file = Path::new(&name).join("config");
        let home = home.filter(|it| own_folder::write(&it.folder, &file, text.as_bytes()).is_ok());
        let copy = home.map(|home| home.folder.join(&name));
        if let Some(home) = home {
            // Relative, since a sandbox inside ours resolves it while its root is elsewhere.
            let up: PathBuf = git_dir.iter().skip(1).map(|_| "..").collect();
            let down: PathBuf = home.path().join(file).iter().skip(1).collect();
            (confinement.policy).set(&original, Access::Redirect(up.join(down)));
        }
        Self {
            at_start: parse(&text),
            original,
            copy,
        }
    }

    /// Carries the harmless changes back, and says what became of any others.
    pub(super) fn finish(self) -> Option<String> {
        let Some(copy) = &self.copy else {
            return self.name_changes();
        };
        let file = Path::new(copy.file_name()?).join("config");
        let text = own_folder::read(copy.parent()?, &file);
        let _ = fs::remove_dir_all(copy);
        let now = parse(&String::from_utf8_lossy(&text.ok()?));
        let is_harmless = |it: &&Setting| it.is_harmless(&self.at_start);
        let (added, mut refused): (Vec<_>, Vec<_>) =
            missing_from(&self.at_start, &now).partition(is_harmless);
        let (removed, kept): (Vec<_>, Vec<_>) =
            missing_from(&now, &self.at_start).partition(is_harmless);
        refused.extend(kept);
        let path = &self.original;
        if !(added.is_empty() && removed.is_empty())
            && let Err(error) = self.apply(&added, &removed)
        {
            return Some(format!(
                "cannot save the agent's changes to branches' settings in {path:?}: {error}"
            ));
        }
        let names = names(refused.into_iter())?;
        Some(format!(
            "the agent's changes to {names} were not saved in {path:?}, since git's config can run \
             programs. Make them yourself, or add that file to agent.reveal"
        ))
    }

    /// For a config that the agent could write.
    fn name_changes(&self) -> Option<String> {
        let (path, now) = (&self.original, parse(&text_of(&self.original)));
        let added = missing_from(&self.at_start, &now);
        let names = names(added.filter(|it| !it.is_harmless(&self.at_start)))?;
        Some(format!(
            "{names} changed in {path:?} while the agent ran. Look at that file before you run \
             git, since its config can run programs"
        ))
    }

    fn apply(&self, added: &[&Setting], removed: &[&Setting]) -> io::Result<()> {
        let lock = files::with_suffix(&self.original, ".lock");
        File::create_new(&lock)?;
        let applied = self.rewrite(added, removed);
        fs::remove_file(&lock).and(applied)
    }

    fn rewrite(&self, added: &[&Setting], removed: &[&Setting]) -> io::Result<()> {
        let mut file = files::private()
            .read(true)
            .write(true)
            .open(&self.original)?;
        let before = io::read_to_string(&file)?;
        let quoted = |it: &Setting| format!("{} = \"{}\"", it.key, it.value);
        let text = edited(&before, added, removed, quoted);
        // In place: a new file would, for an instant, be writable to the agents of other runs.
        io::Seek::rewind(&mut file)?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)
    }
}

/// A config's text without the settings in `removed`, and with those in `added` at its end.
pub(super) fn edited(
    before: &str,
    added: &[&Setting],
    removed: &[&Setting],
    spell: impl Fn(&Setting) -> String,
) -> String {
    let settings = parse(before);
    let is_stale = |it: &&Setting| removed.iter().chain(added).any(|other| other.same(it));
    let stale: Vec<_> = settings.iter().filter(is_stale).map(|it| it.line).collect();
    let mut text = String::new();
    for (index, line) in before.lines().enumerate() {
        if !stale.contains(&index) || line.trim_start().starts_with('[') {
            text.extend([line, "\n"]);
        }
    }
    let mut last_header = String::new();
    for setting in added {
        let subsection = setting.subsection.iter().map(|it| format!(" \"{it}\""));
        let header = format!("[{}{}]\n", setting.section, String::from_iter(subsection));
        if header != last_header {
            text += &header;
        }
        text += &format!("\t{}\n", spell(setting));
        last_header = header;
    }
    text
}

pub(super) fn missing_from<'a>(
    these: &'a [Setting],
    all: &'a [Setting],
) -> impl Iterator<Item = &'a Setting> {
    (all.iter()).filter(|it| !these.iter().any(|other| other.same(it)))
}

fn names<'a>(settings: impl Iterator<Item = &'a Setting>) -> Option<String> {
    let names: BTreeSet<_> = settings.map(|it| format!("{:?}", it.name())).collect();
    (!names.is_empty()).then(|| Vec::from_iter(names).join(", "))
}
