//! A server with `oauth`, and all that it takes to sign in to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use url::Url;

use super::error::Error;
use super::store::{Exposed, Store};
use super::urls;
use crate::config::{OAuth, Server, Template, Transport};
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
    pub(super) ca_file: Option<PathBuf>,
    url: Exposed,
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
            ca_file,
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
        Some(Self {
            slug: server.slug.clone(),
            client_secret: client_secret.cloned().map(Exposed),
            headers: headers.iter().filter_map(header).collect(),
            ca_file: ca_file.clone(),
            url: Exposed(Secret::new(
                match query.as_ref().and_then(|query| query.render(values)) {
                    Some(query) => [url, "?", query.expose()].concat(),
                    None => url.clone(),
                },
            )),
            oauth,
        })
    }

    pub(super) fn url(&self) -> Result<Url, Error> {
        Url::parse(self.url.0.expose()).map_err(|_| Error::Server(net::Error::Url.into()))
    }

    /// A token goes only to the address that it was issued for, and two slugs are two accounts.
    pub(super) fn store(&self, state_dir: &Path) -> Result<Store, Error> {
        let client = self.oauth.client_id.as_deref().unwrap_or_default();
        let digest = sha256(format!("{}\n{client}", urls::canonical(&self.url()?)).as_bytes());
        let name = format!("{}-{}.json", self.slug, &digest[..32]);
        Ok(Store::at(state_dir.join("oauth").join(name)))
    }
}
