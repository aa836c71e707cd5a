//! Refreshes a login, in a process of its own.
//!
//! A refresh token is often good for one use. Whoever has sent it must therefore store the answer,
//! even if the attempt that wanted it is killed in between.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::error::Error;
use super::http::Http;
use super::store::Tokens;
use super::target::Target;
use super::token;
use crate::process::{Keeper, detached};

/// The hidden command that runs [`main`].
pub(crate) const COMMAND: &str = "refresh-login";
/// What `net` reads from the environment.
const VARIABLES: [&str; 6] = [
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub target: Target,
    pub state_dir: PathBuf,
    /// If the store has others by now, nothing is left to do.
    pub stale: Tokens,
}

/// The store then holds the outcome.
pub(super) async fn run(keeper: &Keeper, job: &Job) -> Result<(), Error> {
    let run = async {
        let mut input = Zeroizing::new(Vec::with_capacity(16 << 10));
        serde_json::to_writer(&mut *input, job)?;
        let output = detached::run(keeper, COMMAND, &VARIABLES, &input).await?;
        serde_json::from_slice(&output).map_err(|_| io::Error::other("it ended without an answer"))
    };
    let outcome: Result<(), String> = run
        .await
        .map_err(|error| Error::Refresher(Arc::new(error)))?;
    outcome.map_err(Error::Relayed)
}

/// Takes a job on stdin, and reports on stdout. It may block, as its process does nothing else.
pub(crate) async fn main() -> io::Result<()> {
    let mut input = Zeroizing::new(Vec::with_capacity(16 << 10));
    io::stdin().read_to_end(&mut input)?;
    let job = serde_json::from_slice(&input).map_err(|_| io::ErrorKind::InvalidInput)?;
    let outcome = refresh(job).await.map_err(|error| error.to_string());
    let mut stdout = io::stdout();
    serde_json::to_writer(&mut stdout, &outcome)?;
    io::Write::flush(&mut stdout)
}

async fn refresh(
    Job {
        target,
        state_dir,
        stale,
    }: Job,
) -> Result<(), Error> {
    let store = target.store(&state_dir)?;
    let locked = store.lock()?;
    let mut record = store.read()?;
    let session = record
        .session
        .clone()
        .filter(|session| session.tokens.are(&stale));
    let Some(mut session) = session else {
        return Ok(());
    };
    let Some(refresh) = session.tokens.refresh.take() else {
        return Ok(());
    };
    // A disk that is full or read-only must show before the refresh token is spent.
    locked.write(&mut record)?;
    let grant = [
        ("grant_type", "refresh_token"),
        ("refresh_token", refresh.0.expose()),
    ];
    let (http, endpoint) = (Http::new(&target)?, &session.token_endpoint);
    match token::request(&http, endpoint, &session.resource, &session.client, &grant).await {
        Ok(tokens) => {
            let refresh = tokens.refresh.or(Some(refresh));
            session.tokens = Tokens { refresh, ..tokens };
        }
        // Only a new login helps, so the refresh token is dropped and not sent again.
        Err(error) if error.code() == Some("invalid_grant") => {}
        Err(error)
            if error.code() == Some("invalid_client") && target.oauth.client_id.is_none() => {}
        Err(error) => return Err(error),
    }
    record.session = Some(session);
    locked.write(&mut record)
}
