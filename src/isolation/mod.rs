//! What each program may see and write. `process` enforces it.
//!
//! `confinement` is the way in. It has `layers` draw up a policy for each program, from what the
//! other files know of the host.

#![forbid(unsafe_code)]

pub(crate) mod cleanup;
pub(crate) mod code;
pub(crate) mod confinement;
mod credentials;
mod draft;
pub(crate) mod enforced;
pub(crate) mod environment;
pub(crate) mod exposure;
mod fetcher;
mod git_config;
mod git_global;
mod hidden;
pub(crate) mod hints;
mod homes;
mod layers;
mod open_sockets;
pub(crate) mod places;
pub(crate) mod project;
pub(crate) mod repository;
mod second_mounts;
mod servers;
mod session;
pub(crate) mod settings;
mod shortfall;
mod signing;
mod terms;
mod toolchains;
