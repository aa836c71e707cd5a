//! `~/.npmrc`, in which a line such as `//HOST/PATH/:_authToken=…` holds a registry's login.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{ToolFile, variable};
use crate::secret::Secret;

pub(crate) const FILE: ToolFile = ToolFile {
    variable: "NPM_CONFIG_USERCONFIG",
    in_home: ".npmrc",
};
pub(crate) const REGISTRY: &str = "registry.npmjs.org";
pub(crate) const TOKEN_FORM: &str = "npm_Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0";
/// The variables that a project's own `.npmrc` usually takes its token from.
pub(crate) const VARIABLES: [&str; 2] = ["NPM_TOKEN", "NODE_AUTH_TOKEN"];

/// One line that holds a login.
pub(crate) struct Entry<'a> {
    /// All before the `=`.
    pub key: &'a str,
    /// `HOST[:PORT]/PATH`, without a final `/`.
    pub registry: &'a str,
    value: &'a str,
}

pub(crate) fn entries(text: &str) -> impl Iterator<Item = Entry<'_>> {
    text.lines().filter_map(|line| {
        let (key, value) = line.split_once('=')?;
        let key = key.trim();
        let (registry, setting) = key.strip_prefix("//")?.rsplit_once(':')?;
        let entry = Entry {
            key,
            registry: registry.trim_end_matches('/'),
            value: value.trim().trim_matches(['"', '\'']),
        };
        let is_login = matches!(setting, "_authToken" | "_auth" | "_password");
        // A variable in an address is often a secret itself, so we do not fill it in.
        (is_login && !registry.contains("${")).then_some(entry)
    })
}

impl Entry<'_> {
    /// The variable that the line takes its value from.
    pub(crate) fn variable(&self) -> Option<&str> {
        let name = self.value.strip_prefix("${")?.strip_suffix('}')?;
        Some(name.trim_end_matches('?'))
    }

    /// npm decodes it, and sends it inside `Basic`.
    fn is_encoded(&self) -> bool {
        self.key.ends_with(":_password")
    }

    /// What npm would send.
    pub(crate) fn secret(&self) -> Option<Secret> {
        let written = match self.variable() {
            Some(name) => variable(name)?,
            None => self.value.to_owned(),
        };
        let sent = match self.is_encoded() {
            true => String::from_utf8(BASE64_STANDARD.decode(written).ok()?).ok()?,
            false => written,
        };
        (!sent.is_empty()).then(|| Secret::new(sent))
    }

    /// The value to write, for npm to send this.
    pub(crate) fn written(&self, sent: &str) -> String {
        match self.is_encoded() {
            true => BASE64_STANDARD.encode(sent),
            false => sent.into(),
        }
    }
}
