//! How a remote server is reached.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::Uri;

use crate::config::{SecretHost, covers_url};
use crate::net;
use crate::vault::Live;
use crate::vault::oauth::Authorizer;

#[derive(Clone)]
pub(crate) struct Remote {
    pub url: String,
    /// What follows `url` after a `?`. Like `headers`, it is read for each request, so a rotation
    /// needs no new link.
    pub query: Option<Live>,
    pub headers: Vec<(String, Live)>,
    /// Named when the server refuses the credentials.
    pub secret_names: Vec<String>,
    /// The `hosts` of each of its bound secrets.
    pub bound_to: Vec<Vec<SecretHost>>,
    pub startup_timeout: Duration,
    pub call_timeout: Duration,
    pub oauth: Option<Arc<Authorizer>>,
    pub ca_files: Vec<PathBuf>,
}

impl Remote {
    /// Where the server sends us from `base`, if its secrets may go along.
    pub(super) fn next_url(&self, base: &Uri, reference: &str) -> Option<Uri> {
        let is_covered = |url: &Uri| self.bound_to.iter().all(|hosts| covers_url(hosts, url));
        net::within_origin(base, reference).filter(is_covered)
    }
}
