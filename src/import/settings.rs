//! A drafted stdio server, and its variables and arguments as named values.

use std::env;

use toml::{Table, Value};

use crate::catalog::launcher::name_of;

/// A stdio server, with references in place of its secrets.
pub(crate) struct Launch {
    pub program: String,
    pub args: Vec<String>,
    pub env: Table,
    pub pass_env: Vec<String>,
    pub cwd: Option<String>,
}

impl Launch {
    pub(super) fn line(&self) -> Vec<&str> {
        let words = std::iter::once(&self.program).chain(&self.args);
        words.map(String::as_str).collect()
    }

    pub(super) fn runs(&self, program: &str) -> bool {
        name_of(&self.program) == program
    }

    pub(super) fn has(&self, variable: &str) -> bool {
        self.env.contains_key(variable) || self.pass_env.iter().any(|passed| passed == variable)
    }

    pub(super) fn has_secret(&self) -> bool {
        let values = self.env.values().filter_map(Value::as_str);
        values.chain(self.line()).flat_map(references).count() > 0
    }
}

pub(super) struct Setting {
    /// A variable or a flag. It is empty for a plain argument.
    pub name: String,
    pub value: String,
    /// The value is that of our own environment.
    pub is_inherited: bool,
}

impl Setting {
    /// The names of the secrets in its value.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        references(&self.value)
    }

    /// The secret that is all of its value, but for a scheme such as `Bearer`.
    pub(super) fn whole_secret(&self) -> Option<&str> {
        let (before, name) = self.value.strip_suffix('}')?.split_once("${secret:")?;
        ((before.is_empty() || before.ends_with("Bearer ")) && !name.contains('}')).then_some(name)
    }
}

pub(super) fn references(text: &str) -> impl Iterator<Item = &str> {
    let starts = text.split("${secret:").skip(1);
    starts.filter_map(|rest| Some(rest.split_once('}')?.0))
}

pub(super) fn strings<'a>(keys: &'a Table, key: &str) -> Vec<&'a str> {
    let items = keys.get(key).and_then(Value::as_array);
    Vec::from_iter(items.into_iter().flatten().filter_map(Value::as_str))
}

/// A word after a flag counts as its value, since only the server knows which flags take one.
pub(super) fn settings(env: &Table, pass_env: &[impl AsRef<str>], args: &[&str]) -> Vec<Setting> {
    let setting = |name: &str, value: &str, is_inherited| Setting {
        name: name.to_owned(),
        value: value.to_owned(),
        is_inherited,
    };
    let own = env
        .iter()
        .filter_map(|(name, value)| Some(setting(name, value.as_str()?, false)));
    let inherited = (pass_env.iter().map(AsRef::as_ref))
        .filter_map(|name| Some(setting(name, &env::var(name).ok()?, true)));
    let mut all = Vec::from_iter(own.chain(inherited));
    let mut flag = "";
    for arg in args {
        let previous = std::mem::take(&mut flag);
        match arg.split_once('=') {
            _ if !arg.starts_with('-') => all.push(setting(previous, arg, false)),
            Some((name, value)) => all.push(setting(name, value, false)),
            None => flag = arg,
        }
    }
    all.retain(|setting| !setting.value.is_empty());
    all
}
