//! A server with `oauth`, and all that it takes to sign in to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use url::Url;

use super::error::Error;
use super::store::{Exposed, Store};
use super::urls;
use crate::config::{OAuth, Part, Server, Template, Transport};
use crate::net;
use crate::secret::Secret;
use crate::text::sha256;
use crate::vault::secrets::Values;

/// It can be serialised only for the process that refreshes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(super) slug: String,
    pub(super) oauth: OAuth,
    pub(super) client_secret: Option<Exposed>,
    /// The owner's, which go to the server's own origin alone.
    pub(super) headers: Vec<(String, Exposed)>,
    pub(super) ca_files: Vec<PathBuf>,
    url: Exposed,
    /// The URL's query, with the names of its secrets in place of their values, which may rotate.
    query: String,
}

impl Target {
    /// `None` for a server without `oauth`.
    pub(crate) fn new(
        server: &Server,
        values: &Values,
        caller: &BTreeMap<String, String>,
    ) -> Option<Self> {
        let oauth = server.oauth.clone()?;
        let Transport::Remote {
            url,
            query,
            headers,
            ca_files,
            ..
        } = &server.transport
        else {
            return None;
        };
        let client_secret = oauth
            .client_secret
            .as_ref()
            .and_then(|name| values.get(name));
        let header = |(name, value): &(String, Template)| {
            Some((name.clone(), Exposed(value.render(values, caller)?)))
        };
        let query_text = match query {
            Some(query) => String::from_iter(query.template.0.iter().map(|part| match part {
                Part::Text(text) => text.clone(),
                Part::Secret(name) | Part::SecretFile(name) | Part::Caller(name) => {
                    format!("${{{name}}}")
                }
            })),
            None => url.split_once('?').unwrap_or_default().1.to_owned(),
        };
        Some(Self {
            query: query_text,
            slug: server.slug.clone(),
            client_secret: client_secret.cloned().map(Exposed),
            headers: headers.iter().filter_map(header).collect(),
            ca_files: ca_files.clone(),
            url: Exposed(Secret::new(
                match query.as_ref().and_then(|query| query.render(values)) {
                    Some(query) => [url, query.expose()].concat(),
                    None => url.clone(),
                },
            )),
            oauth,
        })
    }

    pub(super) fn url(&self) -> Result<Url, Error> {
        Url::parse(self.url.0.expose()).map_err(|_| Error::Server(net::Error::Url.into()))
    }

    /// A token goes only to the address that it was issued for. Two slugs are two accounts, and so
    /// are two queries, such as `?tenant=a` and `?tenant=b`.
    pub(super) fn store(&self, state_dir: &Path) -> Result<Store, Error> {
        let client = self.oauth.client_id.as_deref().unwrap_or_default();
        let path = |address: &str| {
            let digest = sha256(format!("{address}\n{client}").as_bytes());
            state_dir.join(format!("oauth/{}-{}.json", self.slug, &digest[..32]))
        };
        let address = urls::canonical(&self.url()?);
        Ok(match self.query.as_str() {
            "" => Store::at(path(&address), None),
            query => Store::at(path(&format!("{address}?{query}")), Some(path(&address))),
        })
    }
}
