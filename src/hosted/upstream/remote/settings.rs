//! How a remote server is reached.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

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
    pub startup_timeout: Duration,
    pub call_timeout: Duration,
    pub oauth: Option<Arc<Authorizer>>,
    pub ca_file: Option<PathBuf>,
}
