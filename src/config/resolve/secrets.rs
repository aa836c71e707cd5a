//! Where each secret and the agent's bearer come from.

use std::collections::BTreeMap;

use super::scope::Scope;
use super::values;
use crate::config::file::SecretKeys;
use crate::config::syntax::{Key, Problem, Table, suggest};
use crate::config::{SecretSource, SecretSpec};

impl Scope {
    pub(super) fn secrets(
        &mut self,
        table: Table<SecretKeys>,
    ) -> Result<BTreeMap<String, SecretSpec>, Problem> {
        let mut secrets = BTreeMap::new();
        for (name, keys) in table.0 {
            let key = Key::top("secrets").child(&name);
            if name.is_empty()
                || name.trim() != name
                || name.contains(|c: char| c == '}' || c.is_control())
            {
                return key.refuse(
                "a secret's name cannot be empty or have a }, a control character or outer spaces",
            );
            }
            secrets.insert(name, self.secret(keys, &key)?);
        }
        Ok(secrets)
    }

    pub(super) fn known_secret(&self, name: &str, key: &Key) -> Result<(), Problem> {
        match &self.defined {
            Some(defined) if !defined.contains(name) => {
                let mut names: Vec<&str> = defined.iter().map(String::as_str).collect();
                names.sort_unstable();
                // Not named, in case the value was put where its name belongs.
                key.refuse(format!(
                    "this uses a secret that is not under `secrets`; {}",
                    suggest(name, names)
                ))
            }
            _ => Ok(()),
        }
    }

    fn secret(&mut self, keys: SecretKeys, key: &Key) -> Result<SecretSpec, Problem> {
        let mut sources = Vec::from_iter(keys.value.map(SecretSource::Value));
        if let Some(name) = keys.stored {
            values::slug(&name, &key.child("stored"))?;
            sources.push(SecretSource::Stored(name));
        }
        if let Some(name) = keys.env {
            values::variable(&name, &key.child("env"))?;
            sources.push(SecretSource::Env(name));
        }
        let file = self.optional_path(keys.file, &key.child("file"))?;
        sources.extend(file.map(SecretSource::File));
        let dotenv = self.optional_path(keys.dotenv, &key.child("dotenv"))?;
        match (dotenv, keys.key) {
            (Some(path), Some(name)) => {
                values::variable(&name, &key.child("key"))?;
                sources.push(SecretSource::Dotenv { path, key: name });
            }
            (None, None) => {}
            _ => return key.refuse("`dotenv` and `key` go together: the file, and the name in it"),
        }
        if let Some(argv) = keys.command {
            let words = self.argv(argv, &key.child("command"))?;
            sources.push(SecretSource::Command(words));
        }
        let Ok([source]) = <[_; 1]>::try_from(sources) else {
            return key.refuse(
                "give exactly one of `stored`, `env`, `file`, `dotenv`, `command` and `value`",
            );
        };
        for (name, is_set) in [
            ("field", keys.field.is_some()),
            ("sign", keys.sign.is_some()),
        ] {
            if is_set && keys.hosts.is_none() {
                let why = "this says how a bound secret travels; give the secret `hosts` too";
                return key.child(name).refuse(why);
            }
        }
        if keys
            .field
            .as_ref()
            .is_some_and(|name| name.is_empty() || name.contains(char::is_control))
        {
            let why = "name one query parameter or top-level field, such as \"api_key\"";
            return key.child("field").refuse(why);
        }
        if keys.field.is_some() && keys.sign.is_some() {
            let why = "a key that signs is never sent; remove `field` or `sign`";
            return key.child("field").refuse(why);
        }
        let (hosts, ask) = self.hosts(keys.hosts.map(|list| list.0), &key.child("hosts"))?;
        let key = key.child("refresh_seconds");
        let refresh = values::seconds(keys.refresh_seconds, &key)?;
        if refresh.is_some() && matches!(source, SecretSource::Env(_) | SecretSource::Value(_)) {
            self.warn(
                &key,
                "this source cannot change during an attempt; use `file` or `command`",
            );
        }
        Ok(SecretSpec {
            source,
            refresh,
            hosts,
            ask,
            field: keys.field,
            sign: keys.sign,
        })
    }

    pub(super) fn bearer(&mut self, keys: SecretKeys) -> Result<SecretSource, Problem> {
        let key = Key::top("bearer");
        if keys.refresh_seconds.is_some() {
            return key
                .child("refresh_seconds")
                .refuse("the bearer is fixed for the attempt; remove this");
        }
        if keys.hosts.is_some() {
            return key
                .child("hosts")
                .refuse("the bearer is the agent's to know; remove this");
        }
        Ok(self.secret(keys, &key)?.source)
    }
}
