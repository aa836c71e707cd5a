//! The seam on Linux.

mod capture;
mod disks;
mod file_rules;
mod mounts;
mod network;
mod peer;
mod pins;
mod privileges;
mod probe;
mod routes;
mod sandbox;
mod seccomp;
mod secret_files;
mod ssh;
mod stage;
mod this_process;
mod tree;
mod view;

pub(super) use capture::Capture;
pub(crate) use capture::{is_listening, landlock_network_lack, listener_lack};
pub(crate) use peer::TrustedPeer;
pub(super) use privileges::restrict;
pub(crate) use probe::{namespace_network_lack, support};
pub(super) use sandbox::Sandbox;
pub(super) use secret_files::secret_files;
pub(super) use this_process::{
    OWN_DESCRIPTORS, become_keeper, children, forbid_core_dumps, own_binary,
};
pub(crate) use this_process::{limit_name_lookups, protect_self};
pub(super) use view::View;
