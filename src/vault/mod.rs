//! The values of an attempt's secrets.
//!
//! `source` reads one value from one place, and a new kind of source is one more arm there. The
//! [`Vault`] knows which source a name has, and gives the scrubber each value before anyone else
//! gets it. A [`Watch`] finds a source's next value, and a [`Live`] handle lets a reader follow
//! rotations. An [`Identity`] stands for a server's secrets and its login.

#![forbid(unsafe_code)]

pub(crate) mod dotenv;
mod error;
mod identity;
mod live;
pub(crate) mod oauth;
mod secrets;
mod source;
mod store;
mod watch;

pub(crate) use error::{Cause, Unavailable};
pub(crate) use identity::Identity;
pub(crate) use live::Live;
pub(crate) use secrets::{Values, Vault, random_bearer};
pub(crate) use source::{MOST_BYTES, accept_output};
pub(crate) use store::{Store, StoreError};
pub(crate) use watch::Watch;
