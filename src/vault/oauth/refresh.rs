//! Refreshes a login, in a process of its own.
//!
//! A refresh token is often good for one use. Whoever has sent it must therefore store the answer,
//! even if the attempt that wanted it is killed in between.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::error::Error;
use super::http::{Http, POST_TIMEOUT};
use super::store::{Record, Session, Store, Tokens};
use super::target::Target;
use super::token;
use crate::catalog::providers::DEAD_REFRESH_TOKEN;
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
    pub login_command: String,
}

/// The store then holds the outcome.
pub(super) async fn run(keeper: &Keeper, job: &Job) -> Result<(), Error> {
    let run = async {
        let mut input = Zeroizing::new(Vec::with_capacity(16 << 10));
        serde_json::to_writer(&mut *input, job)?;
        let output = detached::run(keeper, COMMAND, &VARIABLES, &input).await?;
        serde_json::from_slice(&output).map_err(|_| io::Error::other("it ended without an answer"))
    };
    let outcome: Result<(), (String, Option<Duration>)> = run
        .await
        .map_err(|error| Error::Refresher(Arc::new(error)))?;
    outcome.map_err(|(text, retry_after)| Error::Relayed(text, retry_after))
}

/// Takes a job on stdin, and reports on stdout. It may block, as its process does nothing else.
pub(crate) async fn main() -> io::Result<()> {
    let mut input = Zeroizing::new(Vec::with_capacity(16 << 10));
    io::stdin().read_to_end(&mut input)?;
    let job = serde_json::from_slice(&input).map_err(|_| io::ErrorKind::InvalidInput)?;
    let outcome = refresh(&job)
        .await
        .map_err(|error| (error.to_string(), error.retry_after()));
    let mut stdout = io::stdout();
    serde_json::to_writer(&mut stdout, &outcome)?;
    io::Write::flush(&mut stdout)
}

async fn refresh(job: &Job) -> Result<(), Error> {
    let store = job.target.store(&job.state_dir)?;
    let _turn = store.refresh_lock(POST_TIMEOUT)?;
    // Writing first shows a full or read-only disk before the refresh token is spent.
    let Some(session) = update(&store, &job.stale, |_| {})? else {
        return Ok(());
    };
    let Some(refresh) = session.tokens.refresh else {
        return Ok(());
    };
    let grant = [
        ("grant_type", "refresh_token"),
        ("refresh_token", refresh.0.expose()),
    ];
    let http = Http::new(&job.target)?;
    let resource = session.resource.as_deref();
    let answer = token::request(
        &http,
        &session.token_endpoint,
        resource,
        &session.client,
        &grant,
    );
    let is_dead = |code: &str| {
        DEAD_REFRESH_TOKEN.contains(&code)
            || code == "invalid_client" && job.target.oauth.client_id.is_none()
    };
    let next = match answer.await {
        Ok(tokens) => Tokens {
            refresh: tokens.refresh.or(Some(refresh)),
            ..tokens
        },
        // Only a new login helps, so the refresh token is dropped and not sent again.
        Err(error) if error.code().is_some_and(is_dead) => Tokens {
            refresh: None,
            ..job.stale.clone()
        },
        Err(error @ Error::Refused { status, .. })
            if matches!(status.as_u16(), 200 | 400..=403) =>
        {
            let advice = format!(
                "If that goes on, its owner must run `{}`, outside the agent",
                job.login_command
            );
            return Err(Error::WithAdvice(error.into(), advice));
        }
        Err(error) => return Err(error),
    };
    update(&store, &job.stale, |tokens| *tokens = next).map(drop)
}

/// Changes the stored tokens and gives their session, unless a login, a logout or another refresh
/// has replaced the `stale` ones.
fn update(
    store: &Store,
    stale: &Tokens,
    change: impl FnOnce(&mut Tokens),
) -> Result<Option<Session>, Error> {
    let locked = store.lock()?;
    let mut record: Record = store.read()?;
    match &mut record.session {
        Some(session) if session.tokens.are(stale) => change(&mut session.tokens),
        _ => return Ok(None),
    }
    locked.write(&mut record)?;
    Ok(record.session)
}
