//! A server with `oauth`, and all that it takes to sign in to it.

use std::path::{Path, PathBuf};

use hyper::Uri;
use serde::{Deserialize, Serialize};
use url::Url;

use super::error::Error;
use super::store::{Exposed, Store};
use super::urls;
use crate::config::{Config, OAuth, Part, Server, Template, Transport, covers_url};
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
    pub(super) headers: Vec<Header>,
    pub(super) ca_files: Vec<PathBuf>,
    url: Exposed,
    /// The URL, up to the query or the path segment that holds its first secret.
    base: String,
    /// The query, or the path from that segment on, with its first `?` or `/`. It has the names of
    /// its secrets in place of their values, which may rotate and which `logout` does not read.
    rest: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Header {
    pub name: String,
    pub value: Exposed,
    /// The `hosts` of each bound secret in the value.
    bound_to: Vec<Vec<String>>,
}

impl Header {
    pub(super) fn may_go_to(&self, url: &Uri) -> bool {
        self.bound_to.iter().all(|hosts| {
            let hosts = Vec::from_iter(hosts.iter().filter_map(|entry| entry.parse().ok()));
            covers_url(&hosts, url)
        })
    }
}

impl Target {
    /// `None` for a server without `oauth`.
    pub(crate) fn new(server: &Server, values: &Values, config: &Config) -> Option<Self> {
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
            let specs = value.secrets().filter_map(|name| config.secrets.get(name));
            let bound_to = specs
                .filter(|spec| spec.is_bound())
                .map(|spec| spec.hosts.iter().map(ToString::to_string).collect());
            Some(Header {
                name: name.clone(),
                value: Exposed(value.render(values, &config.caller)?),
                bound_to: bound_to.collect(),
            })
        };
        let rest = match query {
            Some(query) => {
                let parts = query.template.0.iter().map(|part| match part {
                    Part::Text(text) => text.clone(),
                    Part::Secret(name) | Part::SecretFile(name) | Part::Caller(name) => {
                        format!("${{{name}}}")
                    }
                });
                format!("{}{}", query.start, String::from_iter(parts))
            }
            None => url.find('?').map_or("", |at| &url[at..]).to_owned(),
        };
        Some(Self {
            base: url.clone(),
            rest,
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
        parse(self.url.0.expose())
    }

    /// What may be shown of the URL, to a browser or in the address of its metadata.
    pub(super) fn base(&self) -> Result<Url, Error> {
        parse(&self.base)
    }

    /// A token goes only to the address that it was issued for. Two slugs are two accounts, and so
    /// are two queries, such as `?tenant=a` and `?tenant=b`.
    pub(super) fn store(&self, state_dir: &Path) -> Result<Store, Error> {
        let client = self.oauth.client_id.as_deref().unwrap_or_default();
        let path = |address: &str| {
            let digest = sha256(format!("{address}\n{client}").as_bytes());
            state_dir.join(format!("oauth/{}-{}.json", self.slug, &digest[..32]))
        };
        let address = urls::canonical(&self.base()?);
        Ok(match self.rest.as_str() {
            "" | "?" => Store::at(path(&address), None),
            rest => {
                let without_query = rest.starts_with('?').then(|| path(&address));
                Store::at(path(&format!("{address}{rest}")), without_query)
            }
        })
    }
}

fn parse(url: &str) -> Result<Url, Error> {
    Url::parse(url).map_err(|_| Error::Server(net::Error::Url.into()))
}
