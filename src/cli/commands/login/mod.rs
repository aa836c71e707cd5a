//! `login` and `logout`: a remote server's OAuth tokens.

mod redirect;

use std::env;
use std::ffi::OsString;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::process::Command;

use crate::cli::args::{ConfigArg, StateArg};
use crate::cli::runtime::block_on;
use crate::cli::{Failure, changes, output};
use crate::config::{Config, OAuth, OAuthGrant, Server};
use crate::isolation::environment::without_secrets;
use crate::process::Keeper;
use crate::scrub::Scrubber;
use crate::vault::oauth::{self, Authorizer, Login, Target};
use crate::vault::{Values, Vault};

const EXAMPLES: &str = "\
Examples:
  mcp-valet login notion
  mcp-valet login notion --no-browser     Over SSH: open the URL anywhere, paste the redirect
  BROWSER=firefox mcp-valet login notion";

const OPENER: &str = if cfg!(target_os = "macos") {
    "open"
} else {
    "xdg-open"
};
const REDIRECT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    account: Account,
    /// Print the URL, and read the address that it redirects to from stdin
    #[arg(long)]
    no_browser: bool,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Account {
    /// The server's name in valet.toml
    server: String,
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    state: StateArg,
}

impl Account {
    fn find<'a>(&self, config: &'a Config) -> Result<(&'a Server, &'a OAuth), Failure> {
        let slug = &self.server;
        let Some(server) = config.servers.iter().find(|server| server.slug == *slug) else {
            let with_oauth = config
                .servers
                .iter()
                .filter(|server| server.oauth.is_some());
            let slugs = Vec::from_iter(with_oauth.map(|server| server.slug.as_str()));
            let slugs = if slugs.is_empty() {
                "none".into()
            } else {
                slugs.join(", ")
            };
            let message =
                format!("the attempt file has no server {slug:?}; those with `oauth`: {slugs}");
            return Err(Failure::usage(message));
        };
        let oauth = server.oauth.as_ref().ok_or_else(|| {
            Failure::usage(format!(
                "the server {slug} does not use OAuth; set `oauth = true` beside its `url`"
            ))
        })?;
        Ok((server, oauth))
    }

    fn failure(&self, error: &oauth::Error, scrubber: &Scrubber) -> Failure {
        let message = format!("the server {} {error}", self.server);
        Failure::failed(scrubber.text(message.as_bytes()))
    }
}

pub(in crate::cli) fn login(
    Args {
        account,
        no_browser,
    }: Args,
) -> Result<(), Failure> {
    let (config, state_dir) = (Arc::new(account.config.load()?), account.state.dir()?);
    let ((server, oauth), slug) = (account.find(&config)?, &account.server);
    changes::refuse_if_changed(&config, &state_dir)?;
    changes::ask_if_new(&config, &state_dir)?;
    let vault = Vault {
        config: config.clone(),
        keeper: Keeper::current(),
        state_dir: state_dir.clone(),
        scrubber: Scrubber::default(),
        warn: Arc::new(output::warn),
    };
    let failed = |error| account.failure(&error, &vault.scrubber);
    block_on(async {
        let values = fetch(&vault, server).await?;
        let target = Target::new(server, &values, &config).ok_or_else(no_target)?;
        if oauth.grant == OAuthGrant::ClientCredentials {
            let authorizer = Authorizer::new(target, &vault);
            authorizer.token().await.map_err(failed)?;
            return output::say(&format!(
                "The client credentials of {slug} work. It needs no login."
            ));
        }
        let listener = redirect::Listener::bind(oauth.redirect_host, oauth.redirect_port).await.map_err(|error| {
            Failure::failed(format!("cannot listen for the redirect: {error}; free the port or change `oauth.redirect_port`"))
        })?;
        let login = Login::begin(&target, &state_dir, &listener.uri)
            .await
            .map_err(failed)?;
        if !login.scopes.is_empty() {
            tell(&format!(
                "Asking for the scopes: {}",
                login.scopes.join(" ")
            ));
        }
        // A provider shows these refusals on its own page, from where no redirect comes.
        tell(&format!(
            "If the provider refuses the redirect URI {}, set `oauth.redirect_host` or `oauth.redirect_port`. \
             If it refuses the resource, set `oauth.resource`.",
            listener.uri
        ));
        let by_hand = async {
            if !no_browser {
                let url = &login.url;
                tell(&format!(
                    "Sign in to {slug} in your browser. If none opens, go to\n{url}"
                ));
                let env = without_secrets(&config, &values, &vault.scrubber);
                tell(&browse(url.as_str(), env).await);
            }
            tell(
                "Open this URL. If it ends on a page that does not load, paste that page's address here.",
            );
            output::say(login.url.as_str())?;
            match redirect::pasted().await? {
                Some(query) => Ok(query),
                None if no_browser => Err(Failure::failed(
                    "stdin ended before the redirect's address was pasted",
                )),
                None => std::future::pending().await,
            }
        };
        let query = tokio::select! {
            query = listener.query(&login.state) => {
                query.map_err(|error| Failure::failed(format!("cannot take the redirect: {error}")))
            }
            query = by_hand => query,
            () = tokio::time::sleep(REDIRECT_TIMEOUT) => {
                let seconds = REDIRECT_TIMEOUT.as_secs();
                Err(Failure::failed(format!("no redirect came within {seconds} s; try again")))
            }
        };
        if !login
            .finish(&query?, &vault.scrubber)
            .await
            .map_err(failed)?
        {
            output::warn(&format!(
                "{slug} gave no refresh token, so this login ends when its token expires. If the provider wants a parameter for one, as Google wants access_type = \"offline\", add it to `oauth.parameters`"
            ));
        }
        output::say(&format!("Signed in to {slug}."))
    })
}

pub(in crate::cli) fn logout(account: Account) -> Result<(), Failure> {
    let (config, slug) = (account.config.load()?, &account.server);
    let target = Target::new(account.find(&config)?.0, &Values::new(), &config);
    let had_tokens = oauth::logout(&target.ok_or_else(no_target)?, &account.state.dir()?);
    match had_tokens.map_err(|error| account.failure(&error, &Scrubber::default()))? {
        true => output::say(&format!("Forgot the tokens of {slug}.")),
        false => output::say(&format!("Nobody was signed in to {slug}.")),
    }
}

fn no_target() -> Failure {
    Failure::usage("only a server with a `url` has a login")
}

/// Stdout is kept for the URL and the result.
fn tell(text: &str) {
    output::to_stderr(&(output::harmless_lines(text, "  ") + "\n"));
}

/// The secrets of this server, and of no other.
async fn fetch(vault: &Vault, server: &Server) -> Result<Values, Failure> {
    let names = std::collections::BTreeSet::from_iter(server.secrets());
    let sources = names.into_iter().map(|name| {
        Ok((
            name.to_owned(),
            vault.locate(name).map_err(Failure::failed)?,
        ))
    });
    let fetched = vault.fetch(sources.collect::<Result<_, Failure>>()?).await;
    fetched
        .into_iter()
        .collect::<Result<_, _>>()
        .map_err(Failure::failed)
}

/// Returns only if the browser fails, and says how. It may outlive us, and Ctrl-C does not reach it.
async fn browse(url: &str, env: Vec<(OsString, OsString)>) -> String {
    let program = env::var_os("BROWSER").filter(|program| !program.is_empty());
    let program = program.unwrap_or(OPENER.into());
    let mut command = Command::new(&program);
    command.arg(url).env_clear().envs(env).process_group(0);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let why = match command.status().await {
        Ok(status) if status.success() => return std::future::pending().await,
        Ok(status) => format!("ended with {status}"),
        Err(error) => format!("cannot be started: {error}"),
    };
    format!("The browser {program:?} {why}. BROWSER can name another.")
}

/// The process in which an attempt has a login refreshed.
pub(in crate::cli) fn refresh() -> Result<(), Failure> {
    block_on(async { oauth::refresh_main().await.map_err(Failure::failed) })
}
