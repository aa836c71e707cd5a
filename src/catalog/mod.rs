//! Facts about other people's programs: servers, launchers and the shapes of tokens.

#![forbid(unsafe_code)]

pub(crate) mod launcher;
pub(crate) mod logins;
pub(crate) mod providers;
pub(crate) mod sensitive;
pub(crate) mod servers;
pub(crate) mod tokens;
pub(crate) mod variables;
