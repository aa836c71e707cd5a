//! Turns an attempt file, in either form, into one validated model.
//!
//! `load` hands the text to `syntax`, which reads it into the shapes of `file`. `resolve` checks
//! those and makes them into the `model`, which is all that the rest of the program sees.

#![forbid(unsafe_code)]

mod file;
pub(crate) mod flags;
mod handout;
mod load;
mod login_keys;
mod model;
mod names;
mod oauth_keys;
mod resolve;
mod restrict_keys;
pub(crate) mod scalars;
#[cfg(test)]
mod schema;
mod server_keys;
mod syntax;
#[cfg(test)]
mod tests;

pub(crate) use handout::{Handout, Placeholders, Unbound};
pub use model::Config;
pub(crate) use model::*;
pub(crate) use names::{is_loopback, is_own_header, is_slug, is_variable};
pub use syntax::ConfigError;
pub(crate) use syntax::syntax_hint;
