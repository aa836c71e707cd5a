//! A client's stdio server: its command line and environment.

use super::converter::Converter;
use super::reference::{Piece, pieces};
use super::settings::Launch;
use super::value::Place;
use crate::catalog::launcher::{Invocation, is_container};
use crate::catalog::sensitive::{holds_secret, is_secret_name, is_secret_value, may_inherit};
use crate::catalog::servers::{KnownServer, recognise};
use crate::config::{is_slug, is_variable};
use crate::text::decode_lossy;
use crate::vault::dotenv;

impl Converter<'_> {
    pub(crate) fn stdio(&mut self) {
        let (mut words, was_wrapped) = self.words();
        if was_wrapped {
            self.note("Its `cmd /c`, which only Windows has, was taken off.");
        }
        self.refuse_windows(words.first().map_or("", String::as_str));
        let mut given = self.pairs(&["env", "environment"]);
        // Codex takes a name, or a table that also says where the variable is.
        let inherited = self
            .get(&["env_vars"])
            .and_then(serde_json::Value::as_array);
        for entry in inherited.into_iter().flatten() {
            match entry.as_str().or(entry["name"].as_str()) {
                Some(name) if entry["source"] != "remote" => {
                    given.push((name.to_owned(), format!("${{{name}}}")))
                }
                _ => self.refuse("its env_vars has a variable that is not on this machine"),
            }
        }
        let line = Vec::from_iter(words.iter().map(String::as_str));
        let (known, own_args) = recognise(&line);
        if let Some(known) = known {
            let own_args = words.split_off(words.len() - own_args.len());
            words.extend(flags_to_variables(known, own_args, &mut given));
        }
        let (program, args) = words
            .split_first()
            .map_or(("", &[][..]), |(program, args)| (program, args));
        let program = self.without_secrets(program, "its command");
        let args = self.args(&program, args, &mut given);

        let (mut env, mut pass_env) = (self.env_file(), Vec::new());
        for (name, value) in &given {
            let inherited = matches!(
                pieces(value, self.file).as_deref(),
                Ok([Piece::Variable { name: from, default: None }]) if from == name
            );
            if inherited && may_inherit(name) {
                pass_env.push(name.clone());
                continue;
            }
            let is_secret = |value: &str| is_secret_value(name, value);
            let place = Place {
                label: name,
                variable: name,
                is_secret: &is_secret,
            };
            env.insert(name.clone(), self.value(value, place).into());
        }

        let cwd = self
            .text(&["cwd"])
            .map(|cwd| self.without_secrets(cwd, "its cwd"));
        let start = self.file.workspace.join(cwd.as_deref().unwrap_or_default());
        let secret_args = args.iter().any(|arg| arg.contains("${secret:"));
        let mut launch = Launch {
            program,
            args,
            env,
            pass_env,
            cwd,
        };
        self.supply(&mut launch);
        let Launch {
            program,
            args,
            env,
            pass_env,
            cwd,
        } = launch;
        self.set(
            "command",
            if program.contains('/') {
                self.path(&start, &program)
            } else {
                program
            },
        );
        if !args.is_empty() {
            self.set("args", args);
        }
        if secret_args {
            self.set("secret_args", true);
        }
        if !env.is_empty() {
            self.set("env", env);
        }
        if !pass_env.is_empty() {
            self.set("pass_env", pass_env);
        }
        if let Some(cwd) = cwd {
            self.set("cwd", self.path(&self.file.workspace, &cwd));
        }
        if let Some(known) = known.filter(|known| !known.risk.is_empty()) {
            self.set("risk", known.risk.clone());
        }
    }

    /// The variables of an editor's `envFile`. Its secrets stay there, and it is hidden.
    fn env_file(&mut self) -> toml::Table {
        let mut env = toml::Table::new();
        let Some(path) = self.text(&["envFile"]) else {
            return env;
        };
        let path = self.without_secrets(path, "its envFile");
        let whole = self.file.workspace.join(&path);
        let bytes = whole
            .is_file()
            .then(|| std::fs::read(&whole).ok())
            .flatten();
        let Some(text) = bytes.and_then(|bytes| decode_lossy(&bytes).ok()) else {
            self.note("Its envFile cannot be read. Add what it needs to `env`, secrets through [secrets].");
            return env;
        };
        let path = self.path(&self.file.workspace, &path);
        for (key, value) in dotenv::parse(&text)
            .into_iter()
            .filter(|(key, _)| is_variable(key))
        {
            let value = match value.as_ref().map(|value| value.expose()) {
                Ok(value) if !is_secret_value(key, value) && !value.contains("${") => {
                    value.to_owned()
                }
                _ => self.secrets.dotenv(&path, key),
            };
            env.insert(key.to_owned(), value.into());
        }
        env
    }

    /// A container's `-e NAME=value` moves to `env`, so that `ps` does not show it.
    fn args(
        &mut self,
        program: &str,
        args: &[String],
        env: &mut Vec<(String, String)>,
    ) -> Vec<String> {
        let is_container = is_container(program);
        // To these, -p and -t are a package, a port or a terminal.
        let is_launcher = is_container || Invocation::parse(&[program]).is_some();
        let mut converted: Vec<String> = Vec::new();
        for arg in args {
            let flag = converted.last().map_or("", String::as_str);
            let defines = |name: &str| env.iter().any(|(known, _)| known == name);
            let (name, value) = arg
                .split_once('=')
                .map_or((arg.as_str(), None), |(name, value)| (name, Some(value)));
            let header = arg
                .split_once(':')
                .filter(|(name, _)| matches!(flag, "--header" | "-H") && is_slug(name));
            let next = if is_container && matches!(flag, "-e" | "--env") && is_variable(name) {
                if value.is_some() || !defines(name) {
                    env.push((
                        name.to_owned(),
                        value.map_or_else(|| format!("${{{name}}}"), str::to_owned),
                    ));
                }
                name.to_owned()
            } else if let Some((name, value)) = header {
                let token = value.trim_start().trim_start_matches("Bearer ");
                let own = token
                    .strip_prefix("${")
                    .and_then(|rest| rest.strip_suffix('}'));
                // A server such as mcp-remote fills this in itself, from its own environment.
                if own.is_some_and(defines) {
                    arg.clone()
                } else {
                    format!("{name}: {}", self.header(name, value.trim_start()))
                }
            } else {
                self.arg(flag, arg, is_launcher)
            };
            converted.push(next);
        }
        converted
    }

    /// One argument, judged by the name that it has in itself (`--key=x`) or in `previous`.
    fn arg(&mut self, previous: &str, arg: &str, is_launcher: bool) -> String {
        let takes_value =
            previous.starts_with('-') && is_slug(previous) && !previous.starts_with("--no-");
        let flag = if takes_value && !arg.starts_with("--") {
            previous
        } else {
            ""
        };
        let own_name = arg
            .split_once('=')
            .map(|(name, _)| name)
            .filter(|name| is_slug(name) && !holds_secret(name) && !is_secret_name(flag));
        let name = own_name.unwrap_or(flag);
        let (kept, value) = arg.split_at(own_name.map_or(0, |name| name.len() + 1));
        let is_secret = |value: &str| match name {
            "-p" | "-P" | "-k" | "-t" if !is_launcher && value != "stdio" => {
                is_secret_value("", value)
            }
            _ if is_secret_name(name) => is_secret_value(name, value),
            // An image's digest is random and no secret.
            _ => holds_secret(value.split("@sha256:").next().unwrap_or(value)),
        };
        let variable = format!(
            "{}_{}",
            self.slug,
            if name.len() > 2 { name } else { "secret" }
        );
        let place = Place {
            label: if name.is_empty() { "an argument" } else { name },
            variable: &variable,
            is_secret: &is_secret,
        };
        format!("{kept}{}", self.value(value, place))
    }
}

/// Moves each secret that the server also takes from a variable there, where `ps` does not show it.
fn flags_to_variables(
    known: &KnownServer,
    args: Vec<String>,
    env: &mut Vec<(String, String)>,
) -> Vec<String> {
    let mut kept = Vec::new();
    let mut args = args.into_iter();
    while let Some(arg) = args.next() {
        let joined = arg.split_once('=');
        let flag = joined.map_or(&*arg, |(flag, _)| flag);
        let secret = known.secret(flag).filter(|_| flag.starts_with('-'));
        let variable = secret.and_then(|secret| secret.variable.clone());
        let variable = variable.filter(|name| env.iter().all(|(known, _)| known != name));
        let mut value = || {
            joined
                .map(|(_, value)| value.into())
                .or_else(|| args.next())
        };
        match variable.clone().zip(variable.and_then(|_| value())) {
            Some(setting) => env.push(setting),
            None => kept.push(arg),
        }
    }
    kept
}
