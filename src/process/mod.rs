//! Starts programs so that they cannot read what is not theirs, and do not outlive us.
//!
//! ```text
//! mcp-valet ── guard ── keeper ── program ── whatever it starts
//!     └──── socket ───────┘
//! ```
//!
//! The guard is our binary, executed again; the keeper is its fork. Whichever of the three above
//! the program dies, one of the others ends the tree.
//!
//! [`spawn`] takes a [`Spawn`], sends it to a new guard as `protocol` lays down, and returns a
//! [`Child`]. `keeper` is the code of the other two processes, and `system` confines the program.
#![allow(unsafe_code)]
// Parts of the policy and of the protocol serve only the confinement that Linux has.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod channel;
mod child;
pub(crate) mod detached;
mod error;
mod exit;
mod handover;
pub(crate) mod helper;
mod hidden_file;
mod job;
mod keeper;
mod limits;
pub(crate) mod mount_table;
mod network;
pub(crate) mod own_folder;
mod own_terminal;
mod policy;
mod protocol;
mod raw_path;
mod signals;
mod spec;
pub(crate) mod ssh_config;
mod user;
pub(crate) mod wildcard;

// The one seam between systems. Both modules offer the same names.
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod system;

pub(crate) use channel::{Captured, Channel};
pub(crate) use child::{AGENT_GRACE, Child, Keeper, spawn, spawn_on};
pub(crate) use error::SpawnError;
pub(crate) use exit::Exit;
pub(crate) use handover::{Handover, Request, spawn_through};
pub(crate) use hidden_file::{HiddenFile, unfollowed};
pub(crate) use keeper::keeper_main;
pub(crate) use limits::raise_descriptor_limit;
pub(crate) use network::{Diverted, Network, NetworkLimit, Relay};
pub(crate) use nix::sys::signal::Signal;
pub(crate) use policy::{Access, Policy};
pub(crate) use signals::{is_ignored, prepare_signals};
pub(crate) use spec::{Confinement, Cwd, Home, Io, IsolationLevel, Spawn, Value};
pub(crate) use system::{
    TrustedPeer, is_listening, landlock_network_lack, limit_name_lookups, listener_lack,
    namespace_network_lack, protect_self, support,
};
pub(crate) use user::User;
