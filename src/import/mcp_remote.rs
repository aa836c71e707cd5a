//! `mcp-remote`, a stdio bridge to a remote server. Its tokens would not be scrubbed, and it opens a
//! browser at any time, so the server behind it is taken instead.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::converter::Converter;
use crate::catalog::launcher::{Invocation, name_of};

pub(crate) enum Unwrapped {
    NoBridge,
    /// The bridge has a setting that the attempt file has no key for.
    Kept,
    /// The entry that a client with its own OAuth would have.
    Remote(Map<String, Value>),
}

impl Converter<'_> {
    pub(crate) fn unwrap_bridge(&self) -> Unwrapped {
        let (words, _) = self.words();
        let line = Vec::from_iter(words.iter().map(String::as_str));
        let (name, args) = match Invocation::parse(&line) {
            Some(invocation) => (invocation.package().map(|(name, _)| name), invocation.args),
            None => (
                line.first().map(|it| name_of(it)),
                line.get(1..).unwrap_or_default(),
            ),
        };
        match name {
            Some("mcp-remote") => (self.behind_bridge(&words[words.len() - args.len()..]))
                .map_or(Unwrapped::Kept, Unwrapped::Remote),
            _ => Unwrapped::NoBridge,
        }
    }

    fn behind_bridge(&self, args: &[String]) -> Option<Map<String, Value>> {
        let env = BTreeMap::from_iter(self.pairs(&["env", "environment"]));
        let mut unused = env.clone();
        let (mut url, mut headers, mut oauth) = (None, Map::new(), Map::new());
        let (mut denied, mut args) = (
            self.list(&["disabled_tools", "excludeTools", "disabledTools"]),
            args.iter(),
        );
        while let Some(arg) = args.next() {
            match arg.as_str() {
                "--header" => {
                    let (name, value) = args.next()?.split_once(':')?;
                    let mut value = value.trim().to_owned();
                    // The bridge fills these in from its own environment.
                    for (variable, given) in &env {
                        let reference = format!("${{{variable}}}");
                        if value.contains(&reference) {
                            value = value.replace(&reference, given);
                            unused.remove(variable);
                        }
                    }
                    headers.insert(name.trim().into(), value.into());
                }
                "--static-oauth-client-info" | "--static-oauth-client-metadata" => {
                    oauth.extend(serde_json::from_str::<Map<_, _>>(args.next()?).ok()?);
                }
                "--ignore-tool" => denied.push(args.next()?.clone()),
                "--transport" | "--auth-timeout" => drop(args.next()?),
                "--allow-http" | "--debug" | "--silent" => {}
                _ if arg.starts_with('-') => return None,
                _ if url.is_none() => url = Some(arg.as_str()),
                port => drop(oauth.insert("callbackPort".into(), port.parse::<u16>().ok()?.into())),
            }
        }
        if !unused.is_empty() || self.get(&["envFile", "env_vars"]).is_some() {
            return None;
        }
        let mut entry = self.from.clone();
        let replaced = [
            "type",
            "transport",
            "command",
            "args",
            "env",
            "environment",
            "cwd",
        ];
        entry.retain(|key, _| !replaced.contains(&key.as_str()));
        entry.insert("url".into(), url?.into());
        if !oauth.is_empty() {
            entry.insert("oauth".into(), oauth.into());
        }
        entry.insert("headers".into(), headers.into());
        entry.insert("disabled_tools".into(), json!(denied));
        Some(entry)
    }
}
