//! Who a server is signed in as.

use std::collections::BTreeMap;

use super::oauth::LoginId;
use super::secrets::Values;
use crate::text::sha256;

/// A server's secrets and its OAuth login. What a server has given one identity, such as its lists
/// and its cookies, is never used for another.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    /// The digest of each value, by name. A weak value could be guessed from it, so it is not shown.
    secrets: BTreeMap<String, String>,
    login: Option<LoginId>,
}

impl Identity {
    /// With these secrets, and nobody signed in.
    pub(crate) fn of(values: &Values) -> Self {
        let digests = values
            .iter()
            .map(|(name, value)| (name.clone(), sha256(value.expose().as_bytes())));
        Self {
            secrets: digests.collect(),
            login: None,
        }
    }

    pub(crate) fn login(&self) -> Option<LoginId> {
        self.login
    }

    pub(crate) fn set_login(&mut self, login: Option<LoginId>) {
        self.login = login;
    }

    /// Takes the secrets of `rotated`, and keeps the login.
    pub(crate) fn set_secrets(&mut self, rotated: &Self) {
        self.secrets.clone_from(&rotated.secrets);
    }

    /// For the name of a file in the state folder.
    pub(crate) fn digest(&self) -> String {
        let Self { secrets, login } = self;
        sha256(format!("{secrets:?}{login:?}").as_bytes())
    }
}
