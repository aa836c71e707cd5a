//! How a remote server is reached.

use std::path::PathBuf;

use crate::vault::Live;

#[derive(Clone)]
pub(crate) struct Remote {
    pub url: String,
    /// Read for each request, so a rotation needs no new link.
    pub headers: Vec<(String, Live)>,
    /// Named when the server refuses the credentials.
    pub secret_names: Vec<String>,
    pub ca_file: Option<PathBuf>,
}
