//! What a binding knows of its database before any password is read.

use std::sync::atomic::AtomicBool;

use super::database_url::{DatabaseUrl, Security, SslMode, UrlError};
use crate::config::{SecretHost, SecretSpec};

pub(crate) struct Account {
    /// The user whom the placeholder is for. `None` is for any.
    user: Option<String>,
    /// The URL that the program gets, if the secret is one.
    pub url: Option<String>,
    /// For the connections that carry no password of ours.
    pub(super) security: Security,
    pub(super) offers_tls: AtomicBool,
}

/// None quotes a password. Each completes "The secret …".
#[derive(Debug, thiserror::Error)]
pub(crate) enum AccountError {
    #[error("has a URL that {0}")]
    Url(#[from] UrlError),
    #[error("is the URL of a database that its `hosts` do not name; write hosts = [\"{0}\"]")]
    NotCovered(String),
    #[error("is the URL of a database, for which `field` and `sign` mean nothing; remove them")]
    OtherWay,
    #[error(
        "is a {0} URL, and only PostgreSQL's can have a placeholder; remove its `hosts`, and limit \
         its server with `network` instead"
    )]
    OtherDatabase(String),
    #[error(
        "is a database's connection string, and only a postgres:// URL can have a placeholder; \
         write it as one, or remove its `hosts` and limit its server with `network` instead"
    )]
    ConnectionString,
}

impl Account {
    pub(crate) fn new(user: Option<String>, url: &DatabaseUrl) -> Self {
        Self {
            user,
            url: None,
            security: url.security.clone(),
            offers_tls: AtomicBool::new(url.security.mode >= SslMode::Require),
        }
    }

    /// With the one entry of `hosts` that the URL needs. `spec` must cover that, if it has any.
    pub(crate) fn of_url(
        url: &DatabaseUrl,
        placeholder: &str,
        spec: Option<&SecretSpec>,
    ) -> Result<(Self, SecretHost), AccountError> {
        let entry = SecretHost::whole(url.host.clone(), url.port);
        let covers = |it: &SecretHost| {
            let is_whole = it.method.is_none() && it.path.is_empty();
            is_whole && it.host.matches(&url.host) && it.port == url.port
        };
        if let Some(spec) = spec.filter(|spec| spec.is_bound()) {
            if spec.field.is_some() || spec.sign.is_some() {
                return Err(AccountError::OtherWay);
            }
            if !spec.ask && !spec.hosts.iter().any(covers) {
                let place = format!("{}:{}", url.host, url.port);
                return Err(AccountError::NotCovered(place));
            }
        }
        let account = Self {
            url: Some(url.with_password(placeholder)),
            ..Self::new(Some(url.user.clone()), url)
        };
        Ok((account, entry))
    }

    /// The value as PostgreSQL's URL, or `None` if it is no database's.
    pub(crate) fn url_in(value: &str) -> Result<Option<DatabaseUrl>, AccountError> {
        if DatabaseUrl::is_one(value) {
            return Ok(Some(DatabaseUrl::parse(value)?));
        }
        let is_scheme = |text: &str| {
            let is_letter =
                |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "+:_-".contains(c);
            (1..=24).contains(&text.len()) && text.chars().all(is_letter)
        };
        let has_key = |names: [&str; 2]| {
            let mut keys = value
                .split([' ', ';'])
                .filter_map(|pair| pair.split_once('='));
            keys.any(|(key, _)| names.iter().any(|name| key.eq_ignore_ascii_case(name)))
        };
        match value.split_once("://") {
            Some(("http" | "https" | "ws" | "wss", _)) => Ok(None),
            Some(("jdbc:postgresql", _)) => Err(AccountError::ConnectionString),
            None if has_key(["host", "server"]) && has_key(["password", "pwd"]) => {
                Err(AccountError::ConnectionString)
            }
            Some((scheme, _)) if is_scheme(scheme) => {
                Err(AccountError::OtherDatabase(format!("{scheme}://")))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn is_for(&self, user: &str) -> bool {
        self.user.as_ref().is_none_or(|it| it == user)
    }
}
