//! OAuth for remote servers, as the MCP specification's "Authorization" lays it down.
//!
//! `login` runs a [`Login`]: `discovery`, `registration`, then the code goes to the `token`
//! endpoint and the tokens into the `store`. In an attempt, an [`Authorizer`] gives each request
//! its token. `renewal` decides when to get the next one, which for a login `refresh` does.

mod authorizer;
mod challenge;
mod discovery;
mod error;
mod http;
mod login;
mod refresh;
mod registration;
mod renewal;
mod store;
mod target;
mod token;
mod urls;

pub(crate) use authorizer::{Authorizer, Token};
pub(crate) use challenge::Challenge;
pub(crate) use error::Error;
pub(crate) use login::{Login, logout};
pub(crate) use refresh::{COMMAND as REFRESH_COMMAND, main as refresh_main};
pub(crate) use store::LoginId;
pub(crate) use target::Target;
