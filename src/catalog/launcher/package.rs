//! The command line of a launcher that runs a registry's package.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Registry {
    Npm,
    PyPi,
}

/// The words that each such launcher starts with.
const LAUNCHERS: [(&[&str], Registry); 12] = [
    (&["npx"], Registry::Npm),
    (&["npm", "exec"], Registry::Npm),
    (&["npm", "x"], Registry::Npm),
    (&["bunx"], Registry::Npm),
    (&["bun", "x"], Registry::Npm),
    (&["bun", "exec"], Registry::Npm),
    (&["pnpx"], Registry::Npm),
    (&["pnpm", "dlx"], Registry::Npm),
    (&["yarn", "dlx"], Registry::Npm),
    (&["uvx"], Registry::PyPi),
    (&["uv", "tool", "run"], Registry::PyPi),
    (&["pipx", "run"], Registry::PyPi),
];

impl Registry {
    /// The flags that name the package, after which the command is one of its programs.
    pub(super) fn package_flags(self) -> &'static [&'static str] {
        match self {
            Self::Npm => &["-p", "--package"],
            Self::PyPi => &["--from", "--spec"],
        }
    }

    /// The other flags that take a value.
    fn value_flags(self) -> &'static str {
        match self {
            Self::Npm => {
                "--registry --cache --userconfig --loglevel --prefix -w --workspace \
                 --node-options -c --call"
            }
            Self::PyPi => {
                "-w --with --with-requirements --with-editable -p --python --python-preference \
                 --index -i --index-url --default-index --extra-index-url --index-strategy -f \
                 --find-links -c --constraints --overrides --env-file --cache-dir --config-file \
                 --directory --project --exclude-newer --prerelease --refresh-package \
                 --allow-insecure-host --pip-args"
            }
        }
    }
}

/// The name of a program that may be given by its path.
pub(crate) fn name_of(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

pub(crate) struct Invocation<'a> {
    /// Such as `["uv", "tool", "run"]`.
    pub launcher: &'static [&'static str],
    pub registry: Registry,
    /// The launcher's own arguments.
    pub flags: &'a [&'a str],
    /// The packages that `flags` name.
    pub named: Vec<&'a str>,
    /// A program of `named`, or if there is none, the package.
    pub command: &'a str,
    /// The arguments for the command.
    pub args: &'a [&'a str],
}

impl<'a> Invocation<'a> {
    pub(crate) fn parse(line: &'a [&'a str]) -> Option<Self> {
        let (program, after) = line.split_first()?;
        let program = name_of(program);
        let &(launcher, registry) = LAUNCHERS
            .iter()
            .find(|(words, _)| words[0] == program && after.starts_with(&words[1..]))?;
        let rest = &line[launcher.len()..];
        let mut named = Vec::new();
        let mut at = 0;
        while let Some(word) = rest.get(at).filter(|word| word.starts_with('-')) {
            let joined = word.split_once('=');
            let flag = joined.map_or(*word, |(flag, _)| flag);
            let names_package = registry.package_flags().contains(&flag);
            let takes_value = registry.value_flags().split(' ').any(|it| it == flag);
            at += usize::from(joined.is_none() && (names_package || takes_value));
            if names_package {
                named.push(joined.map_or(*rest.get(at)?, |(_, value)| value));
            }
            at += 1;
        }
        let flags = rest.get(..at)?;
        Some(Self {
            launcher,
            registry,
            flags: flags.strip_suffix(&["--"]).unwrap_or(flags),
            named,
            command: rest.get(at).copied().unwrap_or_default(),
            args: rest.get(at + 1..).unwrap_or_default(),
        })
    }

    /// The packages that it asks for, as they are written.
    pub(crate) fn specs(&self) -> Vec<&'a str> {
        match self.named.is_empty() {
            true => vec![self.command],
            false => self.named.clone(),
        }
    }

    /// The name and the version, which may be empty, of its one package. `None` for a path, a URL
    /// or an alias, which could be anybody's code.
    pub(crate) fn package(&self) -> Option<(&'a str, &'a str)> {
        let [spec] = self.specs()[..] else {
            return None;
        };
        let scope = match spec.starts_with('@') {
            true => spec.find('/')? + 1,
            false => 0,
        };
        let end = spec[scope..].find(['@', '=', '<', '>', '~', '[']);
        let (name, version) = spec.split_at(end.map_or(spec.len(), |end| scope + end));
        let is_registrys = !spec[scope..].contains([':', '/']) && !spec.starts_with(['.', '~']);
        (is_registrys && !name.is_empty()).then_some((name, version))
    }

    /// Whether the registry will always give the same package for it.
    pub(crate) fn is_pinned(&self) -> bool {
        let version = self.package().map_or("", |(_, version)| version);
        let exact = version.strip_prefix('@').or(version.strip_prefix("=="));
        exact.is_some_and(|exact| {
            let numbers = exact.split(['.', '-']).take(3);
            numbers.filter(|it| it.parse::<u32>().is_ok()).count() == 3
        })
    }
}
